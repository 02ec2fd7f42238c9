/* When the background thread starts, and what it takes from the thread that starts it. */
#include "guest.h"
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>

/* glibc takes these out of every thread's stack, ours too. */
__thread volatile char thread_local_data[THREAD_LOCAL_BYTES];

static void memory_returns_beside_large_thread_local_data(void) {
    thread_local_data[0] = 1;
    free_much();
    EVENTUALLY(background_thread());
    EVENTUALLY(resident_bytes() < 16 * MIB + 2 * THREAD_LOCAL_BYTES);
}

static void program_with_little_to_give_back_stays_single_threaded(void) {
    static void *blocks[20000];
    CHECK(filled(200 * MIB));
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = filled(1000);
        for (size_t i = 0; i < COUNT(blocks); i++) release(blocks[i]);
    }
    CHECK(__libc_single_threaded && thread_count() == 1);
}

static void *open_library(void *unused) {
    CHECK(dlopen("./deep.so", RTLD_NOW));
    return unused;
}

/* The opener comes to hold the loader's locks, and to wait for this callback. */
static int free_while_listing(struct dl_phdr_info *library, size_t size, void *opener) {
    (void)library, (void)size;
    *(pthread_t *)opener = start_thread(open_library, NULL);
    usleep(300000);
    free_much();
    release(allocate(MIB));
    return 1;
}

static void freeing_in_a_listing_of_libraries_does_not_wait_for_dlopen(void) {
    pthread_t opener;
    dl_iterate_phdr(free_while_listing, &opener);
    join_thread(opener);
    EVENTUALLY(resident_bytes() < 16 * MIB + 3 * THREAD_LOCAL_BYTES);
}

static pthread_mutex_t programs_lock = PTHREAD_MUTEX_INITIALIZER;

static int lock_while_listing(struct dl_phdr_info *library, size_t size, void *opener) {
    (void)library, (void)size;
    *(pthread_t *)opener = start_thread(open_library, NULL);
    CHECK(pthread_mutex_lock(&programs_lock) == 0);
    return 1;
}

static void *list_libraries(void *opener) {
    dl_iterate_phdr(lock_while_listing, opener);
    return NULL;
}

static void freeing_under_a_lock_that_a_listing_wants_does_not_wait_for_dlopen(void) {
    pthread_t opener;
    CHECK(pthread_mutex_lock(&programs_lock) == 0);
    pthread_t lister = start_thread(list_libraries, &opener);
    usleep(300000);
    free_much();
    release(allocate(MIB));
    CHECK(pthread_mutex_unlock(&programs_lock) == 0);
    join_thread(lister);
    join_thread(opener);
}

static void memory_returns_after_a_vfork_child_has_freed_much(void) {
    pid_t child = vfork();
    if (child == 0) {
        free_much();
        _exit(0);
    }
    CHECK(finish_child(child) == 0);
    EVENTUALLY(resident_bytes() < 16 * MIB + 2 * THREAD_LOCAL_BYTES);
    free_much();
    free_much();
    EVENTUALLY(background_thread());
}

/* How often the background thread has gone to sleep, or -1 if it is not asleep now. */
static long background_naps(void) {
    char text[4096];
    if (!read_status(background_thread(), text) || !strstr(text, "State:\tS")) return -1;
    return atol(strchr(strstr(text, "voluntary_ctxt_switches"), ':') + 1);
}

/* A raw clone runs no fork handler. If it catches the background thread in the heap, the child gives that
 * heap up. So this waits for a clone that the thread sleeps through. */
static void memory_returns_in_a_child_of_a_raw_clone(void) {
    free_much();
    for (;;) {
        long before;
        EVENTUALLY((before = background_naps()) >= 0);
        pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (child == 0) {
            free_much();
            EVENTUALLY(resident_bytes() < 16 * MIB + 3 * THREAD_LOCAL_BYTES);
            _exit(0);
        }
        if (background_naps() == before) {
            CHECK(finish_child(child) == 0);
            return;
        }
        kill(child, SIGKILL);
        finish_child(child);
        free_much();
    }
}

static void check_nothing_is_inherited(int policy, int priority, const char *test) {
    cpu_set_t all, one, cores;
    int nice_at_start = getpriority(PRIO_PROCESS, 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_getaffinity(0, sizeof all, &all) == 0 && sched_setaffinity(0, sizeof one, &one) == 0);
    /* Whether priorities can be raised at all. */
    skip_unless(setpriority(PRIO_PROCESS, 0, nice_at_start - 1) == 0, test);
    skip_unless(sched_setscheduler(0, policy, &(struct sched_param){priority}) == 0, test);
    release(allocate(96 * MIB));
    /* Reading it back is not left to a real-time thread, or to one that a busy machine would starve. */
    CHECK(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) == 0);
    pid_t thread;
    EVENTUALLY((thread = background_thread()));
    CHECK(sched_getscheduler(thread) == SCHED_OTHER && getpriority(PRIO_PROCESS, thread) == nice_at_start);
    CHECK(sched_getaffinity(thread, sizeof cores, &cores) == 0 && CPU_EQUAL(&cores, &all));
}

static void thread_takes_no_core_or_nice_value(void) { check_nothing_is_inherited(SCHED_OTHER, 0, __func__); }
static void thread_takes_no_real_time_priority(void) { check_nothing_is_inherited(SCHED_FIFO, 1, __func__); }
static void thread_takes_no_idle_priority(void) { check_nothing_is_inherited(SCHED_IDLE, 0, __func__); }

/* Without privileges, a thread cannot leave the idle policy, nor start one that has another. */
static void memory_returns_without_a_thread_that_would_be_idle(void) {
    CHECK(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}) == 0 && (getuid() != 0 || setuid(65534) == 0));
    CHECK(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) == 0);
    size_t resident = resident_bytes();
    char *block = allocate(96 * MIB);
    release(memset(block, 1, 12 * MIB));
    CHECK(resident_bytes() < resident + 4 * MIB + THREAD_LOCAL_BYTES);
    EVENTUALLY(thread_count() == 1);
}

RUN_TESTS(TEST(memory_returns_beside_large_thread_local_data),
          TEST(program_with_little_to_give_back_stays_single_threaded),
          TEST(freeing_in_a_listing_of_libraries_does_not_wait_for_dlopen),
          TEST(freeing_under_a_lock_that_a_listing_wants_does_not_wait_for_dlopen),
          TEST(memory_returns_after_a_vfork_child_has_freed_much), TEST(memory_returns_in_a_child_of_a_raw_clone),
          TEST(thread_takes_no_core_or_nice_value), TEST(thread_takes_no_real_time_priority),
          TEST(thread_takes_no_idle_priority), TEST(memory_returns_without_a_thread_that_would_be_idle))
