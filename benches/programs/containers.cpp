// Everyday templates for the compiler to instantiate and optimise.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

template <class Key, class Value>
std::vector<Value> in_key_order(const std::vector<std::pair<Key, Value>> &rows) {
    std::map<Key, std::vector<Value>> groups;
    for (const auto &[key, value] : rows) groups[key].push_back(value);
    std::vector<Value> values;
    for (auto &[key, group] : groups) {
        std::sort(group.begin(), group.end());
        values.insert(values.end(), group.begin(), group.end());
    }
    return values;
}

auto *names = in_key_order<int, std::string>;
auto *prices = in_key_order<std::string, double>;
