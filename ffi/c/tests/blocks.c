/* The block functions: their edges, random use, and misuse. */
#include "check.h"
#include <ndalloc.h>

static void library_has_all_of_the_header(void) {
    CHECK(ndalloc_abi_version() == NDALLOC_ABI_VERSION);
}

static void size_zero_gives_distinct_blocks(void) {
    void *blocks[] = {ndalloc_malloc(0), ndalloc_calloc(0, 8), ndalloc_realloc(NULL, 0),
                      ndalloc_realloc(ndalloc_malloc(MIB), 0), ndalloc_aligned_alloc(64, 0)};
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(is_aligned(blocks[i], 16) && ndalloc_owns(blocks[i]));
        for (size_t j = 0; j < i; j++) CHECK(blocks[i] != blocks[j]);
    }
    for (size_t i = 0; i < 4; i++) ndalloc_free_sized(blocks[i], 0);
    ndalloc_free(blocks[4]);
}

static void null_is_no_block(void) {
    ndalloc_free(NULL);
    ndalloc_free_sized(NULL, 16);
    CHECK(ndalloc_malloc(16) && ndalloc_usable_size(NULL) == 0 && !ndalloc_owns(NULL));
}

static void impossible_requests_fail_and_keep_the_block(void) {
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 15, SIZE_MAX - 4096, PTRDIFF_MAX, (size_t)1 << 56};
    for (size_t size = 100; size < 20 * MIB; size *= 100) {
        void *block = memset(ndalloc_malloc(size), 7, size);
        for (size_t i = 0; i < COUNT(sizes); i++) {
            REFUSED(ndalloc_malloc(sizes[i]), ENOMEM);
            REFUSED(ndalloc_calloc(1, sizes[i]), ENOMEM);
            REFUSED(ndalloc_aligned_alloc(MIB, sizes[i]), ENOMEM);
            REFUSED(ndalloc_realloc(block, sizes[i]), ENOMEM);
            REFUSED(ndalloc_aligned_realloc(block, 4096, sizes[i]), ENOMEM);
        }
        REFUSED(ndalloc_calloc(SIZE_MAX / 2 + 2, 2), ENOMEM);
        REFUSED(ndalloc_aligned_alloc((size_t)1 << 63, 1), ENOMEM);
        REFUSED(ndalloc_aligned_alloc(0, 8), EINVAL);
        REFUSED(ndalloc_aligned_alloc(24, 8), EINVAL);
        REFUSED(ndalloc_aligned_realloc(block, 24, 8), EINVAL);
        CHECK(is_filled(block, 7, size));
        ndalloc_free_sized(block, size);
    }
}

static void ownership_is_known_for_any_address(void) {
    char local = 0, *block = ndalloc_malloc(3 * MIB);
    CHECK(ndalloc_owns(block) && ndalloc_owns(block + MIB + 1) && ndalloc_owns(block + 3 * MIB - 1));
    const void *foreign[] = {&local, malloc(8), (void *)1, (void *)UINTPTR_MAX,
                             (void *)((uintptr_t)block | (uintptr_t)1 << 60),
                             forbidden_pages(4096)};
    for (size_t i = 0; i < COUNT(foreign); i++)
        CHECK(!ndalloc_owns(foreign[i]) && ndalloc_usable_size(foreign[i]) == 0);
}

/* Each live block is filled, to its usable size, with a byte of its own. */
static void *use_at_random(void *seed) {
    struct slot {
        void *block;
        size_t size;
        bool plain;
    } slots[255] = {{0}};
    uint64_t state = (uintptr_t)seed;
    errno = EDOM;
    for (int step = 0; step < 20000; step++) {
        size_t index = next_random(&state) % COUNT(slots), align = 16;
        size_t size = random_size(&state, step % 64 ? 16 : 22);
        struct slot *slot = &slots[index];
        int mark = (int)index + 1, choice = (int)(next_random(&state) % 6);
        CHECK(is_filled(slot->block, mark, ndalloc_usable_size(slot->block)));

        bool resizes = choice < 3, plain = choice % 3 != 0;
        if (!plain) align = (size_t)1 << next_random(&state) % 18;
        if (resizes) {
            slot->block = plain ? ndalloc_realloc(slot->block, size)
                                : ndalloc_aligned_realloc(slot->block, align, size);
            CHECK(is_filled(slot->block, mark, size < slot->size ? size : slot->size));
        } else {
            slot->plain && step % 2 ? ndalloc_free_sized(slot->block, slot->size) : ndalloc_free(slot->block);
            slot->block = !plain ? ndalloc_aligned_alloc(align, size)
                          : choice == 4 ? ndalloc_malloc(size) : ndalloc_calloc(size, 1);
            CHECK(choice != 5 || is_filled(slot->block, 0, size));
        }
        CHECK(is_aligned(slot->block, align) && is_aligned(slot->block, 16));
        CHECK(ndalloc_usable_size(slot->block) >= size && errno == EDOM);
        memset(slot->block, mark, ndalloc_usable_size(slot->block));
        slot->size = size;
        slot->plain = plain;
    }
    for (size_t i = 0; i < COUNT(slots); i++) ndalloc_free(slots[i].block);
    return NULL;
}

static void allocate_every_size(void) {
    for (size_t size = 1; size < 4 * MIB; size += size / 4 + 1) {
        char *block = ndalloc_malloc(size);
        CHECK(block);
        block[size - 1] = 1;
        ndalloc_free(block);
    }
}

static void random_use_on_threads_survives_forks_and_loses_nothing(void) {
    pthread_t threads[3];
    for (uintptr_t i = 0; i < COUNT(threads); i++) threads[i] = start_thread(use_at_random, (void *)i);
    for (int i = 0; i < 20; i++) CHECK(finish_child(start_child(allocate_every_size)) == 0);
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    ndalloc_stats stats;
    ndalloc_get_stats(&stats, sizeof stats);
    CHECK(stats.live_bytes == 0);
}

static void *allocate_with_a_cancellation_pending(void *unused) {
    CHECK(pthread_cancel(pthread_self()) == 0);
    allocate_every_size();
    ndalloc_trim();
    return unused;
}

/* These are the heap's first calls, in which it reads files. */
static void no_call_is_a_cancellation_point(void) {
    CHECK(join_thread(start_thread(allocate_with_a_cancellation_pending, NULL)) != PTHREAD_CANCELED);
}

static void default_handler_keeps_numpys_rules(void) {
    const ndalloc_handler *handler = ndalloc_default_handler();
    CHECK(sizeof *handler == 168 && handler->version == 1 && !strcmp(handler->name, "ndalloc"));
    void *ctx = handler->allocator.ctx, *grown = NULL;
    for (size_t size = 0, last = 0; size < MIB; last = size, size += size / 8 + 1) {
        size_t align = size < 64 ? 16 : 64;
        void *plain = handler->allocator.malloc(ctx, size), *zeroed = handler->allocator.calloc(ctx, size, 1);
        grown = handler->allocator.realloc(ctx, grown, size);
        CHECK(is_aligned(plain, align) && is_aligned(zeroed, align) && is_aligned(grown, align));
        CHECK(is_filled(zeroed, 0, size) && is_filled(grown, 9, last));
        memset(grown, 9, size);
        handler->allocator.free(ctx, memset(plain, 1, size), 1);
        handler->allocator.free(ctx, memset(zeroed, 1, size), MIB);
    }
    handler->allocator.free(ctx, NULL, 8);
    CHECK(!handler->allocator.calloc(ctx, SIZE_MAX / 2 + 2, 2));
}

static void free_from_libc(void) { ndalloc_free(malloc(100)); }
static void realloc_from_libc(void) { ndalloc_realloc(malloc(100), 200); }
static void free_inside_a_large_block(void) { ndalloc_free((char *)ndalloc_malloc(MIB) + 64); }

static void foreign_pointer_stops_the_program(void) {
    check_aborts(free_from_libc, "not allocated by ndalloc");
    check_aborts(realloc_from_libc, "not allocated by ndalloc");
    check_aborts(free_inside_a_large_block, "not the start of a block");
}

/* The neighbours keep the block's memory in the heap, so that it cannot pass for a foreign one. */
static void free_twice(size_t size) {
    CHECK(ndalloc_malloc(size));
    void *block = ndalloc_malloc(size);
    CHECK(ndalloc_malloc(size));
    ndalloc_free(block);
    ndalloc_free(block);
}
static void free_small_twice(void) { free_twice(100); }
static void free_large_twice(void) { free_twice(100 * KIB); }

static void double_free_stops_the_program(void) {
    check_aborts(free_small_twice, "double free");
    check_aborts(free_large_twice, "double free");
}

RUN_TESTS(TEST(library_has_all_of_the_header), TEST(size_zero_gives_distinct_blocks),
          TEST(null_is_no_block), TEST(impossible_requests_fail_and_keep_the_block),
          TEST(ownership_is_known_for_any_address),
          TEST(random_use_on_threads_survives_forks_and_loses_nothing),
          TEST(no_call_is_a_cancellation_point),
          TEST(default_handler_keeps_numpys_rules), TEST(foreign_pointer_stops_the_program),
          TEST(double_free_stops_the_program))
