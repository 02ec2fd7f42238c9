/* Separate heaps and the counters. It also runs with ndalloc as malloc, whose heap is then the parent. */
#include "check.h"
#include <ndalloc.h>
#include <sys/mman.h>

static ndalloc_stats stats_of(const ndalloc_heap *heap) {
    ndalloc_stats now;
    if (heap) ndalloc_heap_get_stats(heap, &now, sizeof now);
    else ndalloc_get_stats(&now, sizeof now);
    return now;
}

static ndalloc_heap *new_heap(size_t limit) {
    ndalloc_heap *heap = ndalloc_heap_new(limit);
    CHECK(heap);
    return heap;
}

static void *filled(ndalloc_heap *heap, int byte, size_t size) {
    void *block = ndalloc_heap_malloc(heap, size);
    CHECK(is_aligned(block, 16) && ndalloc_heap_usable_size(heap, block) >= size);
    return memset(block, byte, size);
}

static void *random_calls(void *heap) {
    struct { void *start; size_t size; } blocks[200] = {{0}};
    uint64_t state = 1;
    for (int step = 0; step < 10000; step++) {
        int i = (int)(next_random(&state) % COUNT(blocks));
        size_t size = random_size(&state, 18), align = (size_t)1 << next_random(&state) % 15;
        size_t kept = size < blocks[i].size ? size : blocks[i].size;
        void *block = blocks[i].start;
        CHECK(is_filled(block, i, blocks[i].size));
        if (step % 3 == 0) {
            block = ndalloc_heap_aligned_realloc(heap, block, align, size);
            CHECK(is_aligned(block, align) && is_filled(block, i, kept));
        } else {
            ndalloc_heap_free(heap, block);
            block = step % 3 == 1 ? ndalloc_heap_calloc(heap, 1, size) : filled(heap, 0, size);
            CHECK(is_aligned(block, 16) && is_filled(block, 0, size));
        }
        blocks[i].start = memset(block, i, blocks[i].size = size);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) ndalloc_heap_free(heap, blocks[i].start);
    return NULL;
}

static void two_threads_keep_their_blocks_whole(void) {
    ndalloc_heap *heaps[] = {new_heap(SIZE_MAX), ndalloc_heap_new_in(malloc(64 * MIB), 64 * MIB)};
    for (size_t i = 0; i < COUNT(heaps); i++) {
        pthread_t other = start_thread(random_calls, heaps[i]);
        random_calls(heaps[i]);
        join_thread(other);
        ndalloc_heap_trim(heaps[i]);
        CHECK(stats_of(heaps[i]).live_bytes == 0 && stats_of(heaps[i]).cached_bytes == 0);
        ndalloc_heap_destroy(heaps[i]);
    }
}

static void refusals_set_errno_and_lose_nothing(void) {
    ndalloc_heap *heap = new_heap(MIB), *other = new_heap(MIB);
    void *block = filled(heap, 1, 600 * KIB);
    REFUSED(ndalloc_heap_malloc(heap, 600 * KIB), ENOMEM);
    REFUSED(ndalloc_heap_realloc(heap, block, 2 * MIB), ENOMEM);
    REFUSED(ndalloc_heap_calloc(heap, SIZE_MAX / 2, 4), ENOMEM);
    REFUSED(ndalloc_heap_aligned_alloc(heap, 24, 8), EINVAL);
    REFUSED(ndalloc_heap_aligned_realloc(heap, block, 0, 8), EINVAL);
    CHECK(filled(other, 2, MIB) && ndalloc_heap_usable_size(other, block) == 0);
    ndalloc_heap_set_limit(heap, SIZE_MAX);
    REFUSED(ndalloc_heap_malloc(heap, SIZE_MAX), ENOMEM);
    REFUSED(ndalloc_heap_realloc(heap, block, SIZE_MAX - 8), ENOMEM);
    REFUSED(ndalloc_heap_aligned_alloc(heap, (size_t)1 << 63, 8), ENOMEM);
    block = ndalloc_heap_realloc(heap, block, 2 * MIB);
    CHECK(block && is_filled(block, 1, 600 * KIB));
    ndalloc_heap_free(heap, block);
    CHECK(stats_of(heap).peak_live_bytes == 2 * MIB);
    ndalloc_heap_reset_peak(heap);
    CHECK(stats_of(heap).peak_live_bytes == 0);

    CHECK(!ndalloc_heap_new_in(NULL, MIB) && ndalloc_error_code() == NDALLOC_ERROR_INVALID);
    CHECK(!ndalloc_heap_new_in(&block, sizeof block) && strstr(ndalloc_error_message(), "at least 65536"));
    ndalloc_heap_destroy(NULL);
}

static void destroying_frees_every_block(void) {
    ndalloc_set_helper_thread(false);
    size_t before = stats_of(NULL).live_bytes;
    ndalloc_heap *heap = new_heap(SIZE_MAX);
    uint64_t state = 1;
    for (int i = 0; i < 20000; i++) filled(heap, 1, random_size(&state, i % 100 ? 10 : 20));
    CHECK(stats_of(NULL).live_bytes >= before + stats_of(heap).live_bytes);
    ndalloc_heap_destroy(heap);
    CHECK(stats_of(NULL).live_bytes == before);
}

static void free_pages_go_back_at_rest(void) {
    static void *blocks[8192];
    ndalloc_heap *heap = new_heap(SIZE_MAX);
    size_t resident = resident_bytes(), threads = thread_count();
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = filled(heap, 1, 4 * KIB);
    for (size_t i = 0; i < COUNT(blocks); i++)
        if (i % 8) ndalloc_heap_free(heap, blocks[i]);
    EVENTUALLY(resident_bytes() < resident + 12 * MIB && thread_count() == threads);
}

static void blocks_lie_in_shared_memory_and_a_child_gets_none(void) {
    char *memory = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ndalloc_heap *heap = ndalloc_heap_new_in(memory, MIB);
    char *block = filled(heap, 1, 100);
    CHECK(memory <= block && block < memory + MIB);
    pid_t child = fork();
    if (child == 0) _exit(memset(block, 2, 100) && ndalloc_heap_malloc(heap, 100));
    CHECK(finish_child(child) == 0 && is_filled(block, 2, 100));
    REFUSED(ndalloc_heap_malloc(heap, MIB), ENOMEM);
    ndalloc_heap_destroy(heap);
    CHECK(is_filled(block, 2, 100));
}

static void destroy(void *heap) { ndalloc_heap_destroy(heap); }

static void the_last_buffer_can_end_its_heap(void) {
    size_t before = stats_of(NULL).live_bytes;
    ndalloc_heap *heap = new_heap(MIB);
    ndalloc_handler_ref *handler = ndalloc_handler_new(ndalloc_heap_handler(heap), destroy);
    ndalloc_handler_ref *outer = ndalloc_handler_enter(handler);
    ndalloc_buffer *buffer = ndalloc_buffer_zeros(NDALLOC_FLOAT64, 1, (size_t[]){100000});
    CHECK(buffer && is_aligned(ndalloc_buffer_data(buffer), 64) && stats_of(heap).live_bytes >= 800000);
    CHECK(!ndalloc_buffer_copy(buffer) && ndalloc_error_code() == NDALLOC_ERROR_NO_MEMORY);
    ndalloc_handler_leave(outer);
    ndalloc_handler_release(handler);
    CHECK(is_filled(ndalloc_buffer_data(buffer), 0, 800000));
    ndalloc_buffer_release(buffer);
    CHECK(stats_of(NULL).live_bytes < before + 4 * KIB);
}

/* A null heap stands for the process's. */
static ndalloc_heap *giver, *taker;
static size_t misused_size;

static void *misused(void) { return giver ? filled(giver, 1, misused_size) : ndalloc_malloc(misused_size); }
static void free_wrongly(void) { taker ? ndalloc_heap_free(taker, misused()) : ndalloc_free(misused()); }
static void resize_wrongly(void) {
    taker ? ndalloc_heap_realloc(taker, misused(), misused_size) : ndalloc_realloc(misused(), misused_size);
}

/* A forked child gets no block of the caller's memory, so each makes its own heaps. */
static int giver_kind, taker_kind;
static void (*misuse)(void);

static ndalloc_heap *of_kind(int kind) {
    if (kind == 0) return NULL;
    ndalloc_heap *heap = kind == 1 ? new_heap(SIZE_MAX) : ndalloc_heap_new_in(ndalloc_malloc(4 * MIB), 4 * MIB);
    /* This gives the thread a cache with room, so that the fast path is tried. */
    for (int i = 0; i < 50; i++) ndalloc_heap_free(heap, filled(heap, 1, misused_size));
    return heap;
}

static void misuse_new_heaps(void) {
    giver = of_kind(giver_kind), taker = of_kind(taker_kind);
    misuse();
}

static void a_block_given_to_the_wrong_heap_stops_the_program(void) {
    for (misused_size = 64; misused_size <= MIB; misused_size *= 128)
        for (giver_kind = 0; giver_kind < 3; giver_kind++)
            for (taker_kind = !giver_kind; taker_kind < 3; taker_kind++) {
                misuse = free_wrongly;
                check_aborts(misuse_new_heaps, "invalid");
                misuse = resize_wrongly;
                check_aborts(misuse_new_heaps, "invalid");
            }
}

static ndalloc_thread_stats thread_stats(void) {
    ndalloc_thread_stats now;
    ndalloc_get_thread_stats(&now, sizeof now);
    return now;
}

static void *use_a_mib(void *unused) {
    ndalloc_free(ndalloc_malloc(MIB));
    return unused;
}

static void a_thread_is_charged_for_each_of_its_own_blocks(void) {
    ndalloc_set_helper_thread(false);
    ndalloc_thread_stats before = thread_stats();
    for (int i = 0; i < 10000; i++) ndalloc_free(ndalloc_malloc(64));
    CHECK(ndalloc_malloc(MIB));
    CHECK(thread_stats().allocated_bytes - before.allocated_bytes == 640000 + MIB);
    CHECK(thread_stats().freed_bytes - before.freed_bytes == 640000);
    before = thread_stats();
    join_thread(start_thread(use_a_mib, NULL));
    CHECK(thread_stats().allocated_bytes - before.allocated_bytes < 4 * KIB);
    ndalloc_get_thread_stats(NULL, sizeof before);
}

static void sizes_fill_only_the_rows_that_there_is_room_for(void) {
    ndalloc_size_stats rows[160];
    ndalloc_set_helper_thread(false);
    CHECK(ndalloc_malloc(48) && ndalloc_malloc(3 * MIB));
    memset(rows, 0xff, sizeof rows);
    size_t count = ndalloc_get_stats_by_size(rows, 1, sizeof *rows), live = 0, large = 0;
    CHECK(count >= 2 && rows[0].size <= 48 && rows[1].size == SIZE_MAX);
    CHECK(ndalloc_get_stats_by_size(NULL, 0, sizeof *rows) == count);
    CHECK(ndalloc_get_stats_by_size(rows, COUNT(rows), sizeof *rows) == count);
    for (size_t i = 0; i < count; i++) {
        live += rows[i].live_bytes;
        if (rows[i].size == 4 * MIB) large = rows[i].live_bytes;
    }
    CHECK(live == stats_of(NULL).live_bytes && large == 3 * MIB);
}

RUN_TESTS(TEST(two_threads_keep_their_blocks_whole), TEST(refusals_set_errno_and_lose_nothing),
          TEST(destroying_frees_every_block), TEST(free_pages_go_back_at_rest),
          TEST(blocks_lie_in_shared_memory_and_a_child_gets_none), TEST(the_last_buffer_can_end_its_heap),
          TEST(a_block_given_to_the_wrong_heap_stops_the_program),
          TEST(a_thread_is_charged_for_each_of_its_own_blocks),
          TEST(sizes_fill_only_the_rows_that_there_is_room_for))
