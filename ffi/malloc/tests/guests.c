/* The C library as a guest of the preloaded one. */
#include "check.h"
#include <ndalloc.h>

static void both_use_the_threads_one_cache(void) {
    for (int i = 0; i < 100; i++) ndalloc_free(ndalloc_malloc(200));
    void *block = malloc(200);
    ndalloc_free(block);
    CHECK(malloc(200) == block);
    free(block);
    CHECK(ndalloc_malloc(200) == block);
}

static pthread_key_t late_key;

/* It runs after both copies' exit handlers, and in every later round. */
static void allocate_late(void *value) {
    for (int i = 0; i < 50; i++) {
        free(ndalloc_malloc(64));
        ndalloc_free(malloc(64));
    }
    pthread_setspecific(late_key, value);
}

static void *pass_blocks_between_copies(void *unused) {
    uint64_t *blocks[200];
    pthread_setspecific(late_key, &late_key);
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = i % 3 ? ndalloc_malloc(64) : malloc(64);
    for (size_t i = 0; i < COUNT(blocks); i++) *blocks[i] = (uintptr_t)&blocks[i];
    sched_yield();
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(*blocks[i] == (uintptr_t)&blocks[i]);
        (i % 2 ? ndalloc_free : free)(blocks[i]);
    }
    return unused;
}

static void exiting_threads_give_their_caches_back(void) {
    ndalloc_stats stats;
    ndalloc_free(ndalloc_malloc(1));
    CHECK(pthread_key_create(&late_key, allocate_late) == 0);
    for (int round = 0; round < 100; round++) {
        pthread_t threads[4];
        for (size_t i = 0; i < COUNT(threads); i++) threads[i] = start_thread(pass_blocks_between_copies, NULL);
        for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    }
    ndalloc_get_stats(&stats, sizeof stats);
    CHECK(stats.live_bytes < MIB && stats.metadata_bytes < 4 * MIB);
}

RUN_TESTS(TEST(both_use_the_threads_one_cache), TEST(exiting_threads_give_their_caches_back))
