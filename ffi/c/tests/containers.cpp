// ndalloc.hpp: its allocators in the standard containers, and its handles.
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

template <class Error, class Call> static bool throws(Call call) {
    try {
        call();
    } catch (const Error &) {
        return true;
    }
    return false;
}

static void failure_throws() {
    CHECK(throws<std::bad_array_new_length>([] { ndalloc::allocator<double>().allocate(SIZE_MAX / 8 + 2); }));
    ndalloc_set_limit(MIB);
    CHECK(throws<std::bad_alloc>([] { ndalloc::allocator<double>().allocate(MIB); }));
}

static bool is_in(const ndalloc::heap &heap, const void *block) {
    return ndalloc_heap_usable_size(heap.get(), block) > 0;
}

static void containers_stay_in_their_heaps_at_their_alignment() {
    using Aligned = std::vector<float, ndalloc::heap_allocator<float, 256>>;
    {
        ndalloc::heap one(ndalloc_heap_new(MIB)), other(ndalloc_heap_new(MIB));
        Aligned first(3, 1.f, one.get()), second(other.get()), in_main_heap(3);
        second = std::move(first);
        CHECK(is_in(other, second.data()) && is_aligned(second.data(), 256) && second[2] == 1.f);
        second.swap(in_main_heap);
        CHECK(is_in(other, in_main_heap.data()) && is_aligned(second.data(), 256));

        std::list<Wide, ndalloc::heap_allocator<Wide>> list(2, Wide(), one.get());
        CHECK(is_aligned(&list.back(), alignof(Wide)) && list.get_allocator().source() == one.get());
        CHECK(throws<std::bad_alloc>([&] { in_main_heap.resize(MIB); }) && in_main_heap.size() == 3);
    }
    CHECK(live_bytes() == 0);
}

static void pmr_containers_pass_their_heap_to_their_elements() {
#if __cplusplus >= 201703L
    {
        ndalloc::heap heap(ndalloc_heap_new(MIB));
        ndalloc::memory_resource in_heap(heap.get()), in_main_heap;
        std::pmr::vector<std::pmr::string> names(&in_heap);
        names.emplace_back(500, 'x');
        CHECK(is_in(heap, names.data()) && is_in(heap, names[0].data()));
        CHECK(throws<std::bad_alloc>([&] { names[0].resize(2 * MIB); }));
        std::pmr::vector<Wide> wide(3, &in_main_heap);
        CHECK(ndalloc_owns(wide.data()) && is_aligned(wide.data(), alignof(Wide)) && in_heap != in_main_heap);
    }
    CHECK(live_bytes() == 0);
#else
    exit(SKIPPED);
#endif
}

static void handles_release_what_they_hold() {
    {
        const size_t length = 1000;
        ndalloc::heap heap(ndalloc_heap_new(MIB));
        ndalloc::handler handler(ndalloc_handler_new(ndalloc_heap_handler(heap.get()), nullptr));
        ndalloc::buffer kept;
        {
            ndalloc::handler_scope scope(handler.get());
            ndalloc::buffer made(ndalloc_buffer_zeros(NDALLOC_BFLOAT16, 1, &length));
            kept = made;
            CHECK(ndalloc_buffer_flags(kept.get()) & NDALLOC_BUFFER_SHARED);
        }
        ndalloc::buffer moved = std::move(kept), copy(ndalloc_buffer_copy(moved.get()));
        CHECK(!kept && !(ndalloc_buffer_flags(moved.get()) & NDALLOC_BUFFER_SHARED));
        CHECK(is_in(heap, ndalloc_buffer_data(moved.get())) && !is_in(heap, ndalloc_buffer_data(copy.get())));
    }
    CHECK(live_bytes() == 0);
}

RUN_TESTS(TEST(containers_live_in_the_heap_and_leave_nothing), TEST(over_aligned_elements_are_aligned),
          TEST(failure_throws), TEST(containers_stay_in_their_heaps_at_their_alignment),
          TEST(pmr_containers_pass_their_heap_to_their_elements), TEST(handles_release_what_they_hold))
