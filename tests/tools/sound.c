/* Uses the C library in ways that a tool could mistake for bugs, and checks what it answers under one. */
#include <errno.h>
#include <ndalloc.h>
#include <ndalloc_track.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "FAILED, line %d: %s\n", __LINE__, #condition), exit(1)))
#define MIB ((size_t)1 << 20)

static ndalloc_stats stats(void) {
    ndalloc_stats now;
    ndalloc_get_stats(&now, sizeof now);
    return now;
}

static void sizes_and_ownership_are_exact(void) {
    static const size_t sizes[] = {1, 20, 4096, 100000, 64 * MIB};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        size_t size = sizes[i];
        char *block = ndalloc_aligned_alloc(64 << i, size), *foreign = malloc(size);
        CHECK((uintptr_t)block % (64 << i) == 0 && ndalloc_usable_size(block) == size);
        CHECK(ndalloc_owns(block) && ndalloc_owns(block + size / 2) && ndalloc_owns(block + size - 1));
        CHECK(!ndalloc_owns(foreign) && !ndalloc_owns(&size) && !ndalloc_owns((void *)-1) && !ndalloc_owns(NULL));
        CHECK(ndalloc_usable_size(foreign) == 0 && ndalloc_usable_size(&size) == 0);
        CHECK(stats().live_bytes == size && stats().peak_live_bytes == size && stats().cached_bytes == 0);
        errno = EDOM;
        ndalloc_free(block);
        CHECK(errno == EDOM && stats().live_bytes == 0 && ndalloc_trim() == 0);
        free(foreign);
    }
}

static void a_block_grows_by_bytes_and_is_kept_at_the_limit(void) {
    char *block = ndalloc_malloc(0);
    CHECK(ndalloc_owns(block));
    for (size_t size = 1; size <= 100; size++) {
        block = ndalloc_aligned_realloc(block, 128, size);
        block[size - 1] = (char)size;
        CHECK((uintptr_t)block % 128 == 0 && block[size / 2] == (char)(size / 2 + 1));
    }
    ndalloc_set_limit(MIB);
    CHECK(!ndalloc_realloc(block, 2 * MIB) && errno == ENOMEM && block[99] == 100);
    ndalloc_set_limit(SIZE_MAX);
    CHECK((block = ndalloc_realloc(block, 0)) != NULL);
    ndalloc_free_sized(block, 0);
}

static void zeros_count_as_initialised(void) {
    for (size_t length = 1; length <= MIB; length *= 16) {
        for (int round = 0; round < 2; round++) {
            ndalloc_buffer *buffer = ndalloc_buffer_zeros(NDALLOC_INT64, 1, &length);
            int64_t *elements = ndalloc_buffer_data(buffer);
            for (size_t i = 0; i < length; i += 1 + length / 1000) CHECK(elements[i] == 0);
            CHECK(elements[length - 1] == 0);
            memset(elements, 1, length * sizeof *elements);
            ndalloc_buffer_release(buffer);
        }
    }
}

static void *reuse_blocks(void *unused) {
    for (int i = 0; i < 50; i++) {
        volatile long *block = ndalloc_malloc(i % 2 ? 100000 : 40);
        block[0] = i;
        ndalloc_free((void *)block);
        usleep(100);
    }
    return unused;
}

static void *write_and_release(void *view) {
    *(volatile double *)ndalloc_buffer_data(view) = 1;
    ndalloc_buffer_release(view);
    return NULL;
}

static void *counted_malloc(void *calls, size_t size) { return ++*(int *)calls, malloc(size); }
static void *counted_calloc(void *calls, size_t count, size_t size) { return ++*(int *)calls, calloc(count, size); }
static void counted_free(void *calls, void *block, size_t size) { (void)size, ++*(int *)calls, free(block); }

static ndalloc_handler_ref *counting_handler(void) {
    ndalloc_handler handler = {"counting", 1, {calloc(1, sizeof(int)), counted_malloc, counted_calloc, NULL, counted_free}};
    return ndalloc_handler_new(&handler, free);
}

/* Only the counts order the threads' writes before the free. */
static void threads_share_a_buffer(ndalloc_handler_ref *handler, bool keep_a_reference) {
    size_t length = 2;
    pthread_t threads[2];
    ndalloc_buffer *buffer = ndalloc_buffer_new(NDALLOC_FLOAT64, 1, &length, handler, 1, 0);
    for (int i = 0; i < 2; i++) {
        ndalloc_slice one = {i, 0, NDALLOC_INDEX};
        pthread_create(&threads[i], NULL, write_and_release, ndalloc_buffer_slice(buffer, 1, &one));
    }
    if (keep_a_reference) {
        while (ndalloc_buffer_flags(buffer) & NDALLOC_BUFFER_SHARED) usleep(1000);
        CHECK(((double *)ndalloc_buffer_data(buffer))[1] == 1);
    }
    ndalloc_buffer_release(buffer);
    usleep(50000);
    ndalloc_handler_release(handler);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

static void count_bytes(void *total, const ndalloc_allocation *block) { *(size_t *)total += block->usable_size; }

static void hooks_are_called(void) {
    size_t total = 0;
    ndalloc_hook_functions functions = {.ctx = &total, .allocated = count_bytes};
    ndalloc_hook *hook = ndalloc_hook_add(&functions, sizeof functions);
    ndalloc_free(ndalloc_malloc(1001));
    ndalloc_hook_remove(hook);
    CHECK(total == 1001);
}

static void counters_follow_a_block(void) {
    ndalloc_thread_stats before, after;
    ndalloc_size_stats row;
    ndalloc_get_thread_stats(&before, sizeof before);
    void *block = ndalloc_malloc(1001);
    CHECK(ndalloc_get_stats_by_size(&row, 1, sizeof row) == 1 && row.size == 1024 && row.live_bytes == 1001);
    ndalloc_free(block);
    ndalloc_get_thread_stats(&after, sizeof after);
    CHECK(after.allocated_bytes - before.allocated_bytes == 1001 && after.freed_bytes - before.freed_bytes == 1001);
    CHECK(ndalloc_get_stats_by_size(NULL, 0, 0) == 0);
}

/* It leaves every other block to the heap's end. */
static void *use_heap(void *heap) {
    for (int i = 0; i < 200; i++) {
        volatile long *block = ndalloc_heap_calloc(heap, 1, 40);
        block[0]++;
        if (i % 2) ndalloc_heap_free(heap, ndalloc_heap_realloc(heap, (void *)block, 5000));
        usleep(100);
    }
    CHECK(!ndalloc_heap_malloc(heap, MIB) && errno == ENOMEM);
    return NULL;
}

static void threads_share_a_heap(ndalloc_heap *heap) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, use_heap, heap);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    ndalloc_heap_destroy(heap);
}

/* All that this leads to is still in use at exit. */
void *kept[8];

static void keep_everything(void) {
    char **names = kept[0] = ndalloc_malloc(100 * sizeof *names);
    for (int i = 0; i < 100; i++) names[i] = strdup("a name");
    size_t few = 3, many = 3000;
    kept[1] = ndalloc_buffer_zeros(NDALLOC_FLOAT64, 1, &few);
    ndalloc_buffer *viewed = ndalloc_buffer_zeros(NDALLOC_FLOAT64, 1, &many);
    kept[2] = ndalloc_buffer_transpose(viewed);
    kept[3] = ndalloc_buffer_to_dlpack(viewed);
    ndalloc_buffer_release(viewed);
    kept[4] = counting_handler();
    kept[5] = ndalloc_buffer_new(NDALLOC_FLOAT64, 1, &few, kept[4], 1, 0);
    void *data = calloc(few, 8);
    kept[6] = ndalloc_buffer_wrap(data, NDALLOC_FLOAT64, 1, &few, NULL, 0, free, data);
    CHECK(ndalloc_heap_malloc(kept[7] = ndalloc_heap_new(MIB), 100));
}

int main(void) {
    sizes_and_ownership_are_exact();
    a_block_grows_by_bytes_and_is_kept_at_the_limit();
    zeros_count_as_initialised();
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, reuse_blocks, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (int keep = 0; keep < 2; keep++) {
        threads_share_a_buffer(NULL, keep);
        threads_share_a_buffer(counting_handler(), keep);
    }
    hooks_are_called();
    counters_follow_a_block();
    static char memory[MIB];
    threads_share_a_heap(ndalloc_heap_new(MIB));
    threads_share_a_heap(ndalloc_heap_new_in(memory, sizeof memory));
    CHECK(stats().live_bytes == 0);
    keep_everything();
    puts("sound");
}
