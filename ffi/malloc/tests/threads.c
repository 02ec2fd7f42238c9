/* Threads and the background thread, when the heap is also glibc's own malloc. Runs preloaded.
 * ./tls-big.so is tls.c with 16 MiB. */
#include "check.h"
#include <dlfcn.h>

static void *blocks[20000];

static size_t fill_heap(void) {
    uint64_t state = 1;
    size_t count = 0;
    for (size_t total = 0; total < 100 * MIB; count++) {
        size_t size = random_size(&state, 20);
        blocks[count] = memset(malloc(size), 1, size);
        total += size;
    }
    return count;
}

static void *fill_and_empty_heap(void *unused) {
    for (size_t count = fill_heap(); count > 0;) free(blocks[--count]);
    return unused;
}

static void memory_returns_at_rest_and_the_background_thread_ends(void) {
    size_t resident = resident_bytes();
    fill_and_empty_heap(NULL);
    EVENTUALLY(resident_bytes() < resident + 6 * MIB && thread_count() == 1);
}

static void memory_returns_when_freed_long_after_the_last_allocation(void) {
    size_t resident = resident_bytes(), count = fill_heap();
    sleep(3);
    CHECK(thread_count() == 1);
    while (count > 0) free(blocks[--count]);
    EVENTUALLY(resident_bytes() < resident + 6 * MIB);
}

static void memory_returns_on_both_sides_of_a_fork(void) {
    size_t resident = resident_bytes();
    fill_and_empty_heap(NULL);
    pid_t child = fork();
    free(malloc(MIB));
    EVENTUALLY(resident_bytes() < resident + 6 * MIB);
    CHECK(child == 0 || finish_child(child) == 0);
}

static void *nap(void *unused) {
    usleep(200000);
    return unused;
}

static void exit_main_thread_with_a_large_heap(void) {
    fill_and_empty_heap(NULL);
    CHECK(thread_count() == 2);
    pthread_exit(NULL);
}

static void leave_last_a_thread_that_never_allocated(void) {
    fill_and_empty_heap(NULL);
    CHECK(thread_count() == 2);
    start_thread(nap, NULL);
    pthread_exit(NULL);
}

static void background_thread_keeps_no_process_alive(void) {
    CHECK(finish_child(start_child(exit_main_thread_with_a_large_heap)) == 0);
    CHECK(finish_child(start_child(leave_last_a_thread_that_never_allocated)) == 0);
}

static int pipe_ends[2];

static void write_and_exit_main_thread(void) {
    CHECK(fputs("buffered", fdopen(pipe_ends[1], "w")) >= 0);
    fill_and_empty_heap(NULL);
    nap(NULL);
    CHECK(thread_count() == 2);
    pthread_exit(NULL);
}

/* glibc calls `exit` on whichever thread ends last. */
static void streams_are_flushed_when_the_last_thread_ends(void) {
    char text[16] = {0};
    CHECK(pipe(pipe_ends) == 0 && finish_child(start_child(write_and_exit_main_thread)) == 0);
    CHECK(close(pipe_ends[1]) == 0 && read(pipe_ends[0], text, sizeof text) == 8 && !strcmp(text, "buffered"));
}

/* glibc does this by a signal to every thread, and waits for each to answer. */
static void background_thread_does_not_hold_up_a_change_of_group(void) {
    fill_and_empty_heap(NULL);
    CHECK(thread_count() == 2 && setgid(getgid()) == 0);
}

static void *use_big_tls(void *library) {
    return memset((__extension__(char *(*)(void)) dlsym(library, "tls_bytes"))(), 1, 16 * MIB);
}

static void do_nothing(void) {}

/* A stack too large for glibc's cache is released inside pthread_join, under the lock that
 * pthread_create needs, and with it the thread's TLS: a free of 16 MiB, which calls for the background thread. */
static void free_inside_pthread_join_does_not_deadlock(void) {
    void *library = dlopen("./tls-big.so", RTLD_NOW);
    pthread_attr_t large;
    CHECK(library && pthread_attr_init(&large) == 0 && pthread_attr_setstacksize(&large, 64 * MIB) == 0);
    for (int round = 0; round < 4; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, &large, use_big_tls, library) == 0);
        /* A fork stops the background thread, which the thread's allocation may have started. */
        nap(NULL);
        CHECK(finish_child(start_child(do_nothing)) == 0);
        join_thread(thread);
    }
}

static void *allocate_with_a_cancellation_pending(void *unused) {
    CHECK(pthread_cancel(pthread_self()) == 0);
    return fill_and_empty_heap(unused);
}

static void allocating_is_no_cancellation_point(void) {
    CHECK(join_thread(start_thread(allocate_with_a_cancellation_pending, NULL)) != PTHREAD_CANCELED);
}

static void allocate_in_destructor(void *block) { free(realloc(block, 5000)); }

static void *allocate_until_the_end(void *key) {
    CHECK(pthread_setspecific(*(pthread_key_t *)key, malloc(100)) == 0);
    /* glibc frees this message after the last destructor has run. */
    return strerror(-1);
}

static void short_threads_leave_nothing_behind(void) {
    /* glibc allocates for keys past the first 32. */
    pthread_key_t key;
    for (int i = 0; i < 40; i++) CHECK(pthread_key_create(&key, allocate_in_destructor) == 0);
    size_t resident = resident_bytes();
    for (int i = 0; i < 2000; i++) join_thread(start_thread(allocate_until_the_end, &key));
    CHECK(resident_bytes() < resident + 4 * MIB);
}

static void *wait_at(void *barrier) {
    pthread_barrier_wait(barrier);
    return NULL;
}

static void *allocate_once(void *unused) {
    free(malloc(40));
    return unused;
}

/* Such a thread's first call is glibc's, as it trims its cache of stacks, and comes after the keys
 * were cleared. The next thread on that stack finds our key set. */
static void thread_ends_on_the_stack_of_one_that_only_freed_as_it_ended(void) {
    pthread_barrier_t barrier;
    CHECK(pthread_barrier_init(&barrier, NULL, 11) == 0);
    for (int i = 0; i < 10; i++) CHECK(pthread_detach(start_thread(wait_at, &barrier)) == 0);
    wait_at(&barrier);
    EVENTUALLY(thread_count() == 1);
    join_thread(start_thread(allocate_once, NULL));
}

RUN_TESTS(TEST(memory_returns_at_rest_and_the_background_thread_ends),
          TEST(memory_returns_when_freed_long_after_the_last_allocation),
          TEST(memory_returns_on_both_sides_of_a_fork), TEST(background_thread_keeps_no_process_alive),
          TEST(background_thread_does_not_hold_up_a_change_of_group), TEST(free_inside_pthread_join_does_not_deadlock),
          TEST(streams_are_flushed_when_the_last_thread_ends), TEST(allocating_is_no_cancellation_point),
          TEST(short_threads_leave_nothing_behind),
          TEST(thread_ends_on_the_stack_of_one_that_only_freed_as_it_ended))
