/* The heap is called from inside itself, or from under a lock of libc's or libgcc's. Runs preloaded, with
 * and without checked mode. ./registers.so is registers.c. */
#include "guest.h"
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unwind.h>

static void churn(uint64_t *state, int calls) {
    static __thread void *blocks[256];
    while (calls--) {
        void **block = &blocks[next_random(state) % COUNT(blocks)];
        free(*block);
        *block = filled(random_size(state, 18));
    }
}

static void *churn_for_ever(void *unused) {
    for (uint64_t state = 2;; malloc_trim(0)) churn(&state, 100);
    return unused;
}

/* MPI libraries wrap these calls, to keep a table of the process's memory. */
static bool is_wrapping;
static long wrapped_calls;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static void note_in_table(void) {
    static __thread volatile bool is_inside;
    if (!is_wrapping || is_inside) return;
    is_inside = true;
    pthread_mutex_lock(&table_lock);
    wrapped_calls++;
    pthread_mutex_unlock(&table_lock);
    for (size_t size = 8; size < MIB; size *= 5) free(filled(size));
    is_inside = false;
}

int madvise(void *start, size_t bytes, int advice) {
    /* From the process's first allocation, and with nothing to keep it from being called again meanwhile. */
    if (advice == MADV_DONTNEED && getenv("CARELESS_WRAPPER"))
        for (size_t size = 16; size < 300; size += 64) free(filled(size));
    note_in_table();
    return (int)syscall(SYS_madvise, start, bytes, advice);
}

void *mmap(void *start, size_t bytes, int access, int flags, int file, off_t offset) {
    note_in_table();
    return (void *)syscall(SYS_mmap, start, bytes, access, flags, file, offset);
}

int munmap(void *start, size_t bytes) {
    note_in_table();
    return (int)syscall(SYS_munmap, start, bytes);
}

static void wrapped_system_calls_may_allocate(void) {
    uint64_t state = 1;
    is_wrapping = true;
    start_thread(churn_for_ever, NULL);
    for (int round = 0; round < 10; round++) {
        churn(&state, 500);
        free(malloc(96 * MIB));
        malloc_trim(0);
    }
    _exit(wrapped_calls < 10);
}

static void allocate_and_leave(void) {
    uint64_t state = 3;
    churn(&state, 50);
    _exit(0);
}

static volatile sig_atomic_t handler_forks, is_child;

static void fork_and_go_on_in_both(int signal) {
    int status, saved = errno;
    (void)signal;
    if (is_child) return;
    pid_t child = fork();
    is_child = child == 0;
    CHECK(is_child || (waitpid(child, &status, 0) == child && status == 0));
    handler_forks++;
    errno = saved;
}

/* The heap is large enough for the background thread, which the program knows nothing of. */
static void signal_handler_may_fork_at_any_moment(void) {
    uint64_t state = 4;
    CHECK(signal(SIGPROF, fork_and_go_on_in_both) != SIG_ERR);
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL) == 0);
    while (handler_forks < 60 && !is_child) {
        for (int i = 0; i < 200; i++) free(malloc(random_size(&state, 17)));
        if (!getenv("NDALLOC_CHECK")) free(malloc(40 * MIB));
    }
    signal(SIGPROF, SIG_IGN);
    allocate_and_leave();
}

/* A crash reporter's child never returns to the call that the signal interrupted. */
static void fork_and_stay_in_the_handler(int signal) {
    int saved = errno;
    (void)signal;
    pid_t child = handler_forks % 2 ? fork() : (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        static char *blocks[600];
        for (size_t i = 0; i < COUNT(blocks); i++) *(size_t *)(blocks[i] = malloc(8 << i % 16)) = i;
        malloc_trim(0);
        for (size_t i = 0; i < COUNT(blocks); i++) CHECK(*(size_t *)blocks[i] == i);
        for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
        _exit(!malloc_trim(0) && !getenv("NDALLOC_CHECK"));
    }
    CHECK(finish_child(child) == 0);
    handler_forks++;
    errno = saved;
}

static void child_may_allocate_inside_the_signal_handler_that_forked(void) {
    uint64_t state = 5;
    CHECK(signal(SIGPROF, fork_and_stay_in_the_handler) != SIG_ERR);
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL) == 0);
    for (void *blocks[500]; handler_forks < 60;) {
        for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = malloc(random_size(&state, 17));
        for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    }
    _exit(0);
}

static void report_a_crash(int signal) {
    (void)signal;
    free(filled(MIB));
    free(filled(100));
    _exit(finish_child(start_child(allocate_and_leave)) != 0);
}

static void abort_for_a_bad_pointer_leaves_no_lock_held(void) {
    CHECK(signal(SIGABRT, report_a_crash) != SIG_ERR && dup2(open("/dev/null", O_WRONLY), 2) == 2);
    char *volatile block = malloc(200 * MIB);
    char *volatile inside = block + 8192;
    free(inside);
    _exit(1);
}

static void nothing(void) {}

static void registering_fork_handlers_leaves_the_loader_alone(void) {
    CHECK(!dlopen("./absent.so", RTLD_NOW) && pthread_atfork(nothing, NULL, NULL) == 0 && dlerror());
    CHECK(dlopen("./registers.so", RTLD_NOW));
}

/* glibc grows its list of handlers under the lock that a fork holds. */
static void *register_many(void *done) {
    for (int i = 0; i < 20000; i++) {
        CHECK(pthread_atfork(NULL, NULL, nothing) == 0);
        if (i % 100 == 0) usleep(1000);
    }
    __atomic_store_n((bool *)done, true, __ATOMIC_RELAXED);
    return NULL;
}

static void fork_does_not_wait_for_a_thread_that_registers_handlers(void) {
    bool done = false;
    start_thread(register_many, &done);
    while (!__atomic_load_n(&done, __ATOMIC_RELAXED)) CHECK(finish_child(start_child(allocate_and_leave)) == 0);
}

void __register_frame(void *tables);
void __deregister_frame(void *tables);

static _Unwind_Reason_Code count_frame(struct _Unwind_Context *context, void *count) {
    (void)context;
    ++*(int *)count;
    return _URC_NO_REASON;
}

/* libgcc allocates and frees under its lock as it sorts and drops such tables. */
static void compiler_may_register_unwind_tables(void) {
    struct {
        uint32_t length, id;
        uint8_t version, augmentation, code_align, data_align, return_register, padding[7];
        uint32_t entry_length, back_to_start, start[2], bytes[2], end;
    } tables = {16, 0, 1, 0, 1, 0x78, 16, {0}, 20, 24, {4096, 0}, {64, 0}, 0};
    for (int round = 0, frames = 0; round < 3; round++) {
        __register_frame(&tables);
        if (round == 1) free(malloc(100));
        _Unwind_Backtrace(count_frame, &frames);
        __deregister_frame(&tables);
        CHECK(frames > 0);
    }
}

RUN_TESTS(TEST(wrapped_system_calls_may_allocate), TEST(signal_handler_may_fork_at_any_moment),
          TEST(child_may_allocate_inside_the_signal_handler_that_forked),
          TEST(abort_for_a_bad_pointer_leaves_no_lock_held), TEST(registering_fork_handlers_leaves_the_loader_alone),
          TEST(fork_does_not_wait_for_a_thread_that_registers_handlers), TEST(compiler_may_register_unwind_tables))
