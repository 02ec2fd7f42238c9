// A C++ program that links the C library, and runs preloaded.
#include "check.h"
#include <ndalloc.h>
#include <new>

static void *const from_a_constructor = ndalloc_malloc(8 * MIB);

static void linked_library_shares_the_heap_from_the_start() {
    ndalloc_stats before, after;
    ndalloc_get_stats(&before, sizeof before);
    free(from_a_constructor);
    ndalloc_get_stats(&after, sizeof after);
    CHECK(before.live_bytes >= after.live_bytes + 8 * MIB && ndalloc_owns(strdup("from glibc")));
}

struct alignas(256) Wide {
    char byte;
};

static void new_follows_malloc_and_still_throws() {
    Wide *wide = new Wide;
    CHECK(ndalloc_owns(wide) && is_aligned(wide, 256) && ndalloc_owns(new int[5]));
    delete wide;

    ndalloc_set_limit(32 * MIB);
    try {
        CHECK(!::operator new(64 * MIB));
    } catch (const std::bad_alloc &) {
        std::set_new_handler([] { ndalloc_set_limit(SIZE_MAX); });
    }
    CHECK(ndalloc_owns(::operator new(64 * MIB)));
}

// The first entry has glibc allocate 32 bytes for a destructor, and glibc aborts if it cannot.
static void a_thread_can_enter_its_first_handler_while_the_limit_is_full() {
    ndalloc_set_limit(1);
    while (calloc(1, 32)) {
    }
    ndalloc_handler_leave(ndalloc_handler_enter(nullptr));
    CHECK(!malloc(8 * MIB));
    ndalloc_set_limit(SIZE_MAX);
}

RUN_TESTS(TEST(linked_library_shares_the_heap_from_the_start), TEST(new_follows_malloc_and_still_throws),
          TEST(a_thread_can_enter_its_first_handler_while_the_limit_is_full))
