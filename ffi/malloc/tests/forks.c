/* Forks, against the locks and threads of glibc and other libraries. Runs preloaded, linked with early.c. */
#include "check.h"
#include <dlfcn.h>
#include <sys/syscall.h>

extern int early_handler_calls;
extern pthread_t early_worker;
extern bool early_worker_must_end;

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

static void *allocate_on_the_way_out(void *unused) {
    while (!__atomic_load_n(&early_worker_must_end, __ATOMIC_RELAXED)) usleep(1000);
    free(malloc(MIB));
    return unused;
}

static void earlier_handler_may_wait_for_a_thread_that_allocates(void) {
    early_worker = start_thread(allocate_on_the_way_out, NULL);
    CHECK(finish_child(start_child(allocate_and_leave)) == 0);
}

static void *allocate_late_in_a_stream(void *stream) {
    flockfile(stream);
    usleep(300000);
    free(malloc(MIB));
    funlockfile(stream);
    return NULL;
}

static void *flush_all(void *unused) {
    usleep(100000);
    fflush(NULL);
    return unused;
}

/* The flusher holds the list of streams, which fork takes, and waits for the thread that allocates. */
static void fork_waits_for_a_thread_that_allocates_in_a_stream(void) {
    start_thread(allocate_late_in_a_stream, fopen("/dev/null", "r"));
    start_thread(flush_all, NULL);
    usleep(200000);
    CHECK(finish_child(start_child(allocate_and_leave)) == 0);
}

static void *free_and_stay(void *place) {
    void *block = malloc(200);
    free(block);
    __atomic_store_n((void **)place, block, __ATOMIC_RELEASE);
    pause();
    return NULL;
}

static void use_a_cache_on_each_of_two_threads(void) {
    static void *theirs;
    start_thread(free_and_stay, &theirs);
    EVENTUALLY(__atomic_load_n(&theirs, __ATOMIC_ACQUIRE));
    CHECK(malloc(200) != theirs);
}

/* As a sandbox's launcher does. The child inherits word of a background thread, and its thread has new numbers. */
static void fork_works_after_one_that_skipped_the_handlers(void) {
    free(memset(malloc(64 * MIB), 1, 64 * MIB));
    CHECK(thread_count() == 2);
    usleep(300000);
    pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) _exit(finish_child(start_child(use_a_cache_on_each_of_two_threads)) != 0);
    CHECK(finish_child(child) == 0);
}

RUN_TESTS(TEST(forks_while_threads_and_other_handlers_allocate),
          TEST(earlier_handler_may_wait_for_a_thread_that_allocates),
          TEST(fork_waits_for_a_thread_that_allocates_in_a_stream),
          TEST(fork_works_after_one_that_skipped_the_handlers))
