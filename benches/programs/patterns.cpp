/* The patterns on which C and C++ allocators are usually compared. Each is named for its kind of work,
 * and its comment names the well-known benchmark that works alike.
 *
 *     LD_PRELOAD=target/release/libndalloc_malloc.so target/bench/patterns server
 *
 * It prints the time, the peak, the page faults and a digest of the work, as JSON. */
#include "bench.h"
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <sys/resource.h>
#include <thread>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

struct Random {
    uint64_t state;
    size_t below(size_t bound) { return random_below(&state, bound); }
    size_t between(size_t low, size_t high) { return low + below(high - low + 1); }
    /* Each doubling from `low` is half as likely as the one before. */
    size_t mostly_small(size_t low, unsigned doublings) {
        size_t floor = low << __builtin_ctzl(below(UINT32_MAX) | 1ul << (doublings - 1));
        return floor + below(floor);
    }
};

/* A block whose first and last bytes are written. */
char *marked(void *block, size_t size) {
    CHECK(block);
    char *bytes = static_cast<char *>(block);
    bytes[size - 1] = 1;
    bytes[0] = static_cast<char>(size % 100);
    return bytes;
}

char *make(size_t size) { return marked(malloc(size), size); }

uint64_t consume(char *block) {
    uint64_t mark = block ? *block : 0;
    free(block);
    return mark;
}

template <typename Work> uint64_t on_threads(size_t count, Work work) {
    std::vector<uint64_t> sums(count);
    std::vector<std::thread> threads;
    for (size_t i = 0; i < count; i++) threads.emplace_back([&, i] { sums[i] = work(i); });
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) threads[i].join(), total += sums[i];
    return total;
}

/* Batches of one size, freed half in order and half in reverse (glibc's bench-malloc-simple). */
uint64_t one_size() {
    static char *blocks[1600];
    uint64_t sum = 0;
    for (size_t size : {16, 32, 64})
        for (size_t count : {25, 100, 400, 1600})
            for (size_t done = 0; done < 2000000; done += count) {
                for (size_t i = 0; i < count; i++) blocks[i] = make(size);
                for (size_t i = 0; i < count / 2; i++) sum += consume(blocks[i]);
                for (size_t i = count; i-- > count / 2;) sum += consume(blocks[i]);
            }
    return sum;
}

/* Large batches of each size in turn, of which a fifth lives on for a while (sh6bench). */
uint64_t batches() {
    return on_threads(2, [](size_t) {
        std::vector<char *> batch, survivors;
        uint64_t sum = 0;
        for (int round = 0; round < 200; round++) {
            for (size_t size = 1000; size > 0; size = size * 2 / 3)
                for (size_t i = 0; i < (size < 100 ? 5000 : 500); i++) batch.push_back(make(size));
            if (round % 4 == 0)
                for (; !survivors.empty(); survivors.pop_back()) sum += consume(survivors.back());
            size_t first = batch.size() * 2 / 5, last = batch.size() * 3 / 5;
            for (size_t i = 0; i < first; i++) sum += consume(batch[i]);
            for (size_t i = batch.size(); i-- > last;) sum += consume(batch[i]);
            survivors.insert(survivors.end(), &batch[first], &batch[last]);
            batch.clear();
        }
        for (char *block : survivors) sum += consume(block);
        return sum;
    });
}

/* Threads replace random blocks among `count` each, of mostly small sizes. */
uint64_t replace(size_t count, size_t steps, unsigned doublings) {
    return on_threads(2, [=](size_t number) {
        Random random{number + 1};
        std::vector<char *> blocks(count);
        uint64_t sum = 0;
        for (size_t step = 0; step < steps; step++) {
            char *&block = blocks[random.below(count)];
            sum += consume(block);
            block = make(random.mostly_small(8, doublings));
        }
        for (char *block : blocks) sum += consume(block);
        return sum;
    });
}

/* glibc's bench-malloc-thread, and alloc-test. */
uint64_t few_live() { return replace(1024, 12000000, 12); }
uint64_t many_live() { return replace(250000, 4000000, 7); }

/* Each worker replaces random blocks, and then leaves them all to a new thread (larson). */
uint64_t server() {
    return on_threads(2, [](size_t number) {
        Random random{number + 1};
        std::vector<char *> blocks(5000);
        uint64_t sum = 0;
        for (int generation = 0; generation < 20; generation++)
            sum += on_threads(1, [&](size_t) {
                uint64_t marks = 0;
                for (int step = 0; step < 400000; step++) {
                    char *&block = blocks[random.below(blocks.size())];
                    marks += block ? *block : 0;
                    delete[] block;
                    size_t size = random.between(8, 1000);
                    block = marked(new char[size], size);
                }
                return marks;
            });
        for (char *block : blocks) delete[] block;
        return sum;
    });
}

/* One thread allocates batches and another frees them (xmalloc-test). */
uint64_t pipeline() {
    std::deque<std::vector<char *>> queue;
    std::mutex mutex;
    std::condition_variable changed;
    return on_threads(2, [&](size_t number) {
        uint64_t sum = 0;
        for (int round = 0; round < 3000; round++) {
            std::vector<char *> batch(number == 0 ? 4096 : 0);
            for (char *&block : batch) block = make(64);
            {
                std::unique_lock lock(mutex);
                changed.wait(lock, [&] { return number == 0 ? queue.size() < 100 : !queue.empty(); });
                if (number == 0) queue.push_back(std::move(batch));
                else batch = std::move(queue.front()), queue.pop_front();
            }
            changed.notify_one();
            for (char *block : batch) sum += consume(block);
        }
        return sum;
    });
}

/* Short-lived threads fill blocks of mixed sizes, and swap some through shared slots (mstress). */
uint64_t migrating() {
    static char *slots[1000];
    uint64_t sum = 0;
    for (size_t round = 0; round < 150; round++)
        sum += on_threads(4, [round](size_t number) {
            Random random{4 * round + number + 1};
            std::vector<char *> blocks;
            uint64_t marks = 0;
            for (int step = 0; step < 5000; step++) {
                size_t size = (8 << random.below(5)) * (random.below(100) ? 1 : random.below(10) ? 100 : 1000);
                blocks.push_back(marked(memset(make(size), 1, size), size));
                char *&other = blocks[random.below(blocks.size())];
                if (random.below(3) == 0) marks += consume(std::exchange(other, nullptr));
                else if (random.below(4) == 0)
                    other = __atomic_exchange_n(&slots[random.below(COUNT(slots))], other, __ATOMIC_ACQ_REL);
            }
            for (char *block : blocks) marks += consume(block);
            return marks;
        });
    for (char *block : slots) sum += consume(block);
    return sum;
}

/* Threads replace blocks of up to 16,000 bytes, and hand every other batch to a neighbour (rptest). */
uint64_t exchange() {
    static struct {
        std::mutex mutex;
        std::vector<char *> blocks;
    } inboxes[2];
    uint64_t sum = on_threads(2, [](size_t number) {
        Random random{number + 1};
        std::vector<char *> blocks(5000), old;
        uint64_t marks = 0;
        for (int round = 0; round < 20000; round++) {
            for (int step = 0; step < 100; step++)
                old.push_back(std::exchange(blocks[random.below(blocks.size())], make(random.between(8, 16000))));
            if (round % 2) {
                std::lock_guard lock(inboxes[1 - number].mutex);
                old.swap(inboxes[1 - number].blocks);
            } else {
                std::lock_guard lock(inboxes[number].mutex);
                old.insert(old.end(), inboxes[number].blocks.begin(), inboxes[number].blocks.end());
                inboxes[number].blocks.clear();
            }
            for (; !old.empty(); old.pop_back()) marks += consume(old.back());
        }
        for (char *block : blocks) marks += consume(block);
        return marks;
    });
    for (auto &inbox : inboxes)
        for (char *block : inbox.blocks) sum += consume(block);
    return sum;
}

/* Threads free neighbouring blocks and then write to new ones, which must not share a cache line
 * (cache-scratch). */
uint64_t false_sharing() {
    char *given[] = {new char[8], new char[8]};
    return on_threads(COUNT(given), [&](size_t number) {
        delete[] given[number];
        uint64_t sum = 0;
        for (int round = 0; round < 1000; round++) {
            volatile char *block = new char[8]();
            for (int i = 0; i < 100000; i++) block[i % 8] = block[i % 8] + 1;
            sum += block[0];
            delete[] block;
        }
        return sum;
    });
}

/* Replaces filled buffers of 5 to 25 MiB among 20 (malloc-large). */
uint64_t large() {
    Random random{1};
    std::unique_ptr<char[]> buffers[20];
    uint64_t sum = 0;
    for (int step = 0; step < 300; step++) {
        size_t size = random.between(5 * MIB, 25 * MIB);
        sum += size + (buffers[random.below(COUNT(buffers))] = std::make_unique<char[]>(size))[size / 2];
    }
    return sum;
}

/* Fills temporaries of 64 KiB to 64 MiB, each doubling equally likely, of which four are live. */
uint64_t temporaries() {
    Random random{1};
    char *blocks[4] = {};
    uint64_t sum = 0;
    for (int step = 0; step < 600; step++) {
        size_t floor = 64 * KIB << random.below(10), size = floor + random.below(floor);
        char *filled = marked(memset(make(size), 1, size), size);
        sum += consume(std::exchange(blocks[random.below(COUNT(blocks))], filled));
    }
    for (char *block : blocks) sum += consume(block);
    return sum;
}

/* Arithmetic in which each result is a new, short array of digits (cfrac). */
uint64_t numbers() {
    struct Number {
        uint32_t length, digits[];
    };
    auto plus = [](const Number *a, const Number *b) {
        uint32_t length = std::max(a->length, b->length) % 12 + 1;
        auto *sum = reinterpret_cast<Number *>(make(4 + 4 * length));
        sum->length = length;
        for (uint32_t i = 0; i < length; i++)
            sum->digits[i] = (i < a->length ? a->digits[i] : 1) + (i < b->length ? b->digits[i] : 0);
        return sum;
    };
    Number zero{}, *terms[3] = {plus(&zero, &zero), plus(&zero, &zero), plus(&zero, &zero)};
    for (int step = 0; step < 6000000; step++) {
        Number *partial = plus(terms[step % 3], terms[(step + 1) % 3]);
        free(std::exchange(terms[step % 3], plus(partial, terms[(step + 2) % 3])));
        free(partial);
    }
    return terms[0]->digits[0];
}

/* Fills and drops the standard containers. */
uint64_t containers() {
    Random random{1};
    uint64_t sum = 0;
    for (int round = 0; round < 30; round++) {
        std::map<size_t, std::vector<std::string>> lines;
        std::unordered_map<size_t, std::shared_ptr<std::string>> latest;
        for (int step = 0; step < 30000; step++) {
            std::string line(random.mostly_small(16, 5), 'x');
            lines[random.below(4000)].push_back(line + line);
            latest[random.below(10000)] = std::make_shared<std::string>(line);
        }
        sum += decltype(lines)(lines).size() + latest.size();
    }
    return sum;
}

/* In the first group each thread frees its own blocks. In the second, blocks pass between threads. */
const std::tuple<const char *, const char *, uint64_t (*)()> workloads[] = {
    {"own", "one-size", one_size},
    {"own", "batches", batches},
    {"own", "few-live", few_live},
    {"own", "many-live", many_live},
    {"own", "large", large},
    {"own", "temporaries", temporaries},
    {"own", "numbers", numbers},
    {"own", "containers", containers},
    {"passed", "server", server},
    {"passed", "pipeline", pipeline},
    {"passed", "migrating", migrating},
    {"passed", "exchange", exchange},
    {"passed", "false-sharing", false_sharing},
};

/* Unlike `ru_maxrss`, this does not carry over from the parent. */
size_t peak() {
    std::ifstream status("/proc/self/status");
    size_t kib = 0;
    for (std::string word; status >> word;)
        if (word == "VmHWM:") status >> kib;
    return kib * KIB;
}

} // namespace

int main(int argc, char **argv) {
    for (auto [group, name, run] : workloads) {
        if (argc == 1) printf("%s %s\n", group, name);
        if (argc != 2 || strcmp(argv[1], name)) continue;
        auto start = std::chrono::steady_clock::now();
        uint64_t result = run();
        std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        rusage usage;
        CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
        printf("{\"time\": %.6f, \"peak\": %zu, \"faults\": %ld, \"result\": %lu}\n", time.count(), peak(),
               usage.ru_minflt + usage.ru_majflt, result);
        return 0;
    }
    if (argc == 1) return 0;
    fprintf(stderr, "usage: patterns WORKLOAD; run it with no argument for the list\n");
    return 2;
}
