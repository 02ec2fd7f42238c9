// ndalloc::allocator in the standard containers.
#include "check.h"
#include <list>
#include <map>
#include <memory>
#include <ndalloc.hpp>
#include <string>
#include <vector>

template <class T> using Vector = std::vector<T, ndalloc::allocator<T>>;
using String = std::basic_string<char, std::char_traits<char>, ndalloc::allocator<char>>;

struct Tree {
    Vector<Tree> children;
};

struct alignas(256) Wide {
    char byte;
};

static size_t live_bytes() {
    ndalloc_stats stats;
    ndalloc_get_stats(&stats, sizeof stats);
    return stats.live_bytes;
}

static void containers_live_in_the_heap_and_leave_nothing() {
    {
        std::map<int, String, std::less<int>, ndalloc::allocator<std::pair<const int, String>>> map;
        std::list<int, ndalloc::allocator<int>> list;
        for (int i = 0; i < 50000; i++) {
            map[i % 100] += 'x';
            list.push_back(i);
        }
        Vector<int> numbers(list.begin(), list.end()), moved = std::move(numbers);
        auto tree = std::allocate_shared<Tree>(ndalloc::allocator<Tree>());
        tree->children.resize(3);
        CHECK(map[7] == String(500, 'x') && moved[49999] == 49999);
        CHECK(ndalloc_owns(&map[7]) && ndalloc_owns(map[7].data()) && ndalloc_owns(&list.back()));
        CHECK(ndalloc_owns(moved.data()) && ndalloc_owns(tree.get()));
    }
    CHECK(live_bytes() == 0);
}

static void over_aligned_elements_are_aligned() {
    for (Vector<Wide> wide(1); wide.size() < 1000; wide.emplace_back())
        CHECK(is_aligned(wide.data(), alignof(Wide)));
    CHECK(live_bytes() == 0);
}

template <class Error> static bool allocating_throws(size_t count) {
    try {
        ndalloc::allocator<double>().allocate(count);
    } catch (const Error &) {
        return true;
    }
    return false;
}

static void failure_throws() {
    CHECK(allocating_throws<std::bad_array_new_length>(SIZE_MAX / 8 + 2));
    ndalloc_set_limit(MIB);
    CHECK(allocating_throws<std::bad_alloc>(MIB));
}

RUN_TESTS(TEST(containers_live_in_the_heap_and_leave_nothing), TEST(over_aligned_elements_are_aligned),
          TEST(failure_throws))
