/* Links a released C library (the guest), and runs with today's library preloaded (the host). */
#include "check.h"
#include <malloc.h>
#include <ndalloc.h>

static ndalloc_stats stats(void) {
    ndalloc_stats figures;
    ndalloc_get_stats(&figures, sizeof figures);
    return figures;
}

/* Steps through every size class, of the guest and of the host, and on to blocks of their own. */
#define FOR_EACH_SIZE(size) for (size_t size = 1; size < 80 * MIB; size += 1 + size / 17)

static void each_knows_the_blocks_of_the_other(void) {
    FOR_EACH_SIZE(size) {
        char *hosts = malloc(size), *guests = ndalloc_malloc(size);
        CHECK(ndalloc_owns(hosts) && ndalloc_owns(hosts + size - 1) && ndalloc_owns(guests + size - 1));
        CHECK(ndalloc_usable_size(hosts) >= size && ndalloc_usable_size(hosts) == malloc_usable_size(hosts));
        CHECK(malloc_usable_size(guests) >= size && malloc_usable_size(guests) == ndalloc_usable_size(guests));
        ndalloc_free(hosts);
        free(guests);
    }
    int local = 0;
    CHECK(!ndalloc_owns(&local) && ndalloc_usable_size(&local) == 0);
}

static void aligned_and_zeroed_blocks_are_so(void) {
    FOR_EACH_SIZE(size) {
        size_t align = (size_t)16 << size % 18;
        char *block = ndalloc_aligned_alloc(align, size);
        CHECK(is_aligned(block, align) && malloc_usable_size(block) >= size);
        free(block);
        if (size > 4 * MIB) continue;
        free(memset(malloc(size), 1, size));
        CHECK(is_filled(block = ndalloc_calloc(1, size), 0, size));
        free(block);
    }
}

/* A guest that chose a class by its own table would put the block on the wrong list. */
static void sized_frees_return_blocks_to_the_right_place(void) {
    ndalloc_set_helper_thread(false); /* Starting a thread allocates. */
    size_t before = stats().live_bytes;
    FOR_EACH_SIZE(size) {
        ndalloc_free_sized(ndalloc_malloc(size), size);
        ndalloc_free_sized(malloc(size), size);
        ndalloc_free_sized(ndalloc_realloc(malloc(2 * size), size), size);
        char *larger = malloc(size + size / 4);
        CHECK(malloc_usable_size(larger) >= size + size / 4);
        free(larger);
    }
    CHECK(stats().live_bytes == before);
}

static void the_figures_cover_both(void) {
    ndalloc_set_helper_thread(false); /* Starting a thread allocates. */
    ndalloc_stats before = stats();
    size_t in_use = mallinfo2().uordblks;
    void *hosts = malloc(30 * MIB), *guests = ndalloc_malloc(50 * MIB);
    ndalloc_stats during = stats();
    CHECK(during.live_bytes >= before.live_bytes + 80 * MIB && during.live_bytes < before.live_bytes + 100 * MIB);
    CHECK(during.mapped_bytes >= during.live_bytes && during.metadata_bytes > 0 && during.metadata_bytes < 10 * MIB);
    CHECK(mallinfo2().uordblks >= in_use + 80 * MIB);
    ndalloc_free(hosts);
    free(guests);
    CHECK(stats().live_bytes == before.live_bytes && stats().peak_live_bytes >= 80 * MIB);
    ndalloc_reset_peak();
    CHECK(stats().peak_live_bytes < 30 * MIB);
}

static void the_guests_limit_binds_both(void) {
    ndalloc_set_limit(64 * MIB);
    void *hosts = malloc(40 * MIB);
    CHECK(hosts);
    REFUSED(ndalloc_malloc(40 * MIB), ENOMEM);
    REFUSED(malloc(40 * MIB), ENOMEM);
    free(hosts);
    CHECK(ndalloc_malloc(40 * MIB));
    ndalloc_set_limit(SIZE_MAX);
    CHECK(malloc(400 * MIB));
}

static void use_and_free(void *(*allocate)(size_t)) {
    void *blocks[400];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = memset(allocate(100 * KIB), 1, 100 * KIB);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
}

static void each_trims_what_the_other_left(void) {
    ndalloc_set_idle_ms(UINT64_MAX);
    size_t before = resident_bytes();
    use_and_free(malloc);
    CHECK(stats().cached_bytes > 30 * MIB && ndalloc_trim() > 30 * MIB && resident_bytes() < before + 8 * MIB);
    use_and_free(ndalloc_malloc);
    CHECK(resident_bytes() > before + 30 * MIB && malloc_trim(0) == 1 && resident_bytes() < before + 8 * MIB);
}

static void the_guests_cache_limit_reaches_the_host(void) {
    ndalloc_set_idle_ms(UINT64_MAX);
    ndalloc_set_cache_limit(4 * MIB);
    use_and_free(malloc);
    CHECK(stats().peak_live_bytes > 30 * MIB && stats().cached_bytes < 8 * MIB);
}

/* Any thread may take a block from here. It starts with its size, and one byte fills the rest. */
static size_t *shared[256];

static void *trade_blocks(void *seed) {
    uint64_t random = (uintptr_t)seed;
    for (int i = 0; i < 20000; i++) {
        size_t size = sizeof(size_t) + random_size(&random, i % 50 ? 17 : 22);
        uint32_t choice = next_random(&random);
        size_t **slot = &shared[next_random(&random) % COUNT(shared)];
        size_t *block = __atomic_exchange_n(slot, NULL, __ATOMIC_ACQ_REL);
        if (block) {
            size_t old = *block;
            block = (choice & 1 ? realloc : ndalloc_realloc)(block, size);
            CHECK(block && *block == old && is_filled(block + 1, (int)old, (old < size ? old : size) - sizeof old));
            if (choice & 2) {
                if (choice & 4) ndalloc_free_sized(block, size);
                else (choice & 8 ? free : ndalloc_free)(block);
                continue;
            }
        } else {
            CHECK(block = (choice & 1 ? malloc : ndalloc_malloc)(size));
        }
        *(size_t *)memset(block, (int)size, size) = size;
        ndalloc_free(__atomic_exchange_n(slot, block, __ATOMIC_ACQ_REL));
        if (i % 5000 == 0) ndalloc_trim();
    }
    return NULL;
}

static void threads_trade_blocks_between_the_two(void) {
    size_t before = stats().live_bytes;
    pthread_t threads[6];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = start_thread(trade_blocks, (void *)(i + 1));
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    for (size_t i = 0; i < COUNT(shared); i++) free(shared[i]);
    /* glibc keeps a small block for each thread stack that it caches. */
    CHECK(stats().live_bytes < before + 16 * KIB);
}

RUN_TESTS(TEST(each_knows_the_blocks_of_the_other), TEST(aligned_and_zeroed_blocks_are_so),
          TEST(sized_frees_return_blocks_to_the_right_place), TEST(the_figures_cover_both),
          TEST(the_guests_limit_binds_both), TEST(each_trims_what_the_other_left),
          TEST(the_guests_cache_limit_reaches_the_host), TEST(threads_trade_blocks_between_the_two))
