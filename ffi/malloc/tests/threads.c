/* Threads, forks and the helper, when the heap is also glibc's own malloc. Runs preloaded, linked with
 * early.c. ./tls-big.so is tls.c with 16 MiB. */
#include "check.h"
#include <dlfcn.h>

extern int early_handler_calls;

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

static void memory_returns_at_rest_and_the_helper_ends(void) {
    size_t resident = resident_bytes();
    fill_and_empty_heap(NULL);
    EVENTUALLY(resident_bytes() < resident + 6 * MIB && thread_count() == 1);
}

/* `free` may not start the helper, so it must still be there after the pause. */
static void memory_returns_when_freed_long_after_the_last_allocation(void) {
    size_t resident = resident_bytes(), count = fill_heap();
    sleep(3);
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
    fill_heap();
    CHECK(thread_count() == 2);
    pthread_exit(NULL);
}

static void leave_last_a_thread_that_never_allocated(void) {
    fill_heap();
    CHECK(thread_count() == 2);
    start_thread(nap, NULL);
    pthread_exit(NULL);
}

static void helper_keeps_no_process_alive(void) {
    CHECK(finish_child(start_child(exit_main_thread_with_a_large_heap)) == 0);
    CHECK(finish_child(start_child(leave_last_a_thread_that_never_allocated)) == 0);
}

/* glibc does this by a signal to every thread, and waits for each to answer. */
static void helper_does_not_hold_up_a_change_of_group(void) {
    fill_heap();
    CHECK(thread_count() == 2 && setgid(getgid()) == 0);
}

static void *use_big_tls(void *library) {
    return memset((__extension__(char *(*)(void)) dlsym(library, "tls_bytes"))(), 1, 16 * MIB);
}

static void do_nothing(void) {}

/* A stack too large for glibc's cache is released inside pthread_join, under the lock that
 * pthread_create needs, and with it the thread's TLS: a free of 16 MiB, which calls for the helper. */
static void free_inside_pthread_join_does_not_deadlock(void) {
    void *library = dlopen("./tls-big.so", RTLD_NOW);
    pthread_attr_t large;
    CHECK(library && pthread_attr_init(&large) == 0 && pthread_attr_setstacksize(&large, 64 * MIB) == 0);
    for (int round = 0; round < 4; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, &large, use_big_tls, library) == 0);
        /* A fork stops the helper, which the thread's allocation may have started. */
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

/* glibc allocates under its locks on streams and on the loader; fork takes the former after ours. */
static void *allocate_under_glibcs_locks(void *stop) {
    while (!__atomic_load_n((bool *)stop, __ATOMIC_RELAXED)) {
        char *text;
        size_t size;
        FILE *stream = open_memstream(&text, &size);
        CHECK(fprintf(stream, "%100000d", 1) == 100000 && fflush(NULL) == 0 && fclose(stream) == 0);
        free(text);
        CHECK(dlclose(dlopen("./deep.so", RTLD_NOW)) == 0);
    }
    return NULL;
}

static void allocate_and_leave(void) {
    for (size_t size = 1; size < 4 * MIB; size *= 2) free(memset(malloc(size), 1, size));
    /* `exit` would run the loader's clean-up, on lists that another thread may have left half changed. */
    _exit(0);
}

static void forks_while_threads_and_other_handlers_allocate(void) {
    bool stop = false;
    int calls = early_handler_calls;
    pthread_t threads[] = {start_thread(allocate_under_glibcs_locks, &stop),
                           start_thread(allocate_under_glibcs_locks, &stop)};
    for (int i = 0; i < 50; i++) CHECK(finish_child(start_child(allocate_and_leave)) == 0);
    __atomic_store_n(&stop, true, __ATOMIC_RELAXED);
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    CHECK(early_handler_calls == calls + 100);
}

RUN_TESTS(TEST(memory_returns_at_rest_and_the_helper_ends),
          TEST(memory_returns_when_freed_long_after_the_last_allocation),
          TEST(memory_returns_on_both_sides_of_a_fork), TEST(helper_keeps_no_process_alive),
          TEST(helper_does_not_hold_up_a_change_of_group), TEST(free_inside_pthread_join_does_not_deadlock),
          TEST(allocating_is_no_cancellation_point),
          TEST(short_threads_leave_nothing_behind), TEST(forks_while_threads_and_other_handlers_allocate))
