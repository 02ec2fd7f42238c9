/* Threads, forks, dlopen, signals and unwinding, all at once, for as many seconds as the argument says.
 * Runs preloaded. It fails if a block changes, a child fails, an activity stops, or memory stays at the end. */
#include "guest.h"
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/time.h>
#include <unwind.h>

/* Blocks pass between threads through these. Each starts with its size, and is full of that size's low byte. */
static size_t *shared[512];

static void replace(size_t **place, size_t *block) {
    size_t *old = __atomic_exchange_n(place, block, __ATOMIC_ACQ_REL);
    CHECK(!old || is_filled(old + 1, (int)*old, *old));
    free(old);
}

static void churn(uint64_t *state) {
    for (int i = 0; i < 20; i++) {
        size_t size = random_size(state, 18), first = random_size(state, 12);
        size_t *block = calloc(1, first + 1);
        CHECK(block && is_filled(block, 0, first));
        CHECK((block = realloc(block, sizeof size + size)));
        *block = size;
        memset(block + 1, (int)size, size);
        replace(&shared[next_random(state) % COUNT(shared)], block);
    }
}

static void *churn_briefly(void *seed) {
    uint64_t state = (uintptr_t)seed;
    churn(&state);
    return NULL;
}

static void come_and_go(uint64_t *state) {
    join_thread(start_thread(churn_briefly, (void *)(uintptr_t)next_random(state)));
}

/* Starts the background thread, and leaves it time to end. */
static void free_much_and_rest(uint64_t *state) {
    free(malloc(64 * MIB));
    usleep(next_random(state) % 30000);
}

static void fork_and_allocate(uint64_t *state) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        churn(state);
        free(malloc(64 * MIB));
        _exit(0);
    }
    CHECK(finish_child(child) == 0);
}

/* From glibc 2.41, fork takes the lock under which popen allocates. A new thread's cache is empty. */
static void *open_pipe(void *unused) {
    FILE *pipes[4];
    for (size_t i = 0; i < COUNT(pipes); i++) CHECK((pipes[i] = popen("exit 0", "r")));
    for (size_t i = 0; i < COUNT(pipes); i++) CHECK(pclose(pipes[i]) == 0);
    return unused;
}

static void run_commands(uint64_t *state) { join_thread(start_thread(open_pipe, state)); }

static void load_library(uint64_t *state) {
    void *library = dlopen("./tls-small.so", RTLD_NOW);
    CHECK(library);
    *(__extension__(char *(*)(void)) dlsym(library, "tls_bytes"))() = 1;
    CHECK(dlclose(library) == 0);
    usleep(next_random(state) % 1000);
}

static int allocate_in_listing(struct dl_phdr_info *library, size_t size, void *state) {
    (void)size;
    free(strdup(library->dlpi_name));
    free(malloc(random_size(state, 26)));
    return 0;
}

static _Unwind_Reason_Code allocate_in_unwinding(struct _Unwind_Context *frame, void *state) {
    (void)frame;
    free(malloc(random_size(state, 26)));
    return _URC_NO_REASON;
}

static void unwind(uint64_t *state) {
    dl_iterate_phdr(allocate_in_listing, state);
    _Unwind_Backtrace(allocate_in_unwinding, state);
    usleep(next_random(state) % 1000);
}

static void nothing(void) {}

/* The first signals every thread, and the others take locks that a fork takes. */
static void use_glibcs_locks(uint64_t *state) {
    CHECK(setgid(getgid()) == 0 && pthread_atfork(nothing, nothing, nothing) == 0 && fflush(NULL) == 0);
    usleep(next_random(state) % 100000);
}

static struct activity {
    const char *name;
    void (*step)(uint64_t *state);
    long steps;
    pthread_t thread;
} activities[] = {
#define ACTIVITY(function) {#function, function, 0, 0}
    ACTIVITY(churn),        ACTIVITY(churn),        ACTIVITY(come_and_go),       ACTIVITY(free_much_and_rest),
    ACTIVITY(run_commands), ACTIVITY(load_library), ACTIVITY(fork_and_allocate), ACTIVITY(fork_and_allocate),
    ACTIVITY(unwind),       ACTIVITY(use_glibcs_locks)};

static bool is_over;
static long signals;

static void count_signal(int signal) { __atomic_fetch_add(&signals, signal == SIGPROF, __ATOMIC_RELAXED); }

static void *repeat(void *argument) {
    struct activity *activity = argument;
    for (uint64_t state = (uint64_t)(activity - activities); !__atomic_load_n(&is_over, __ATOMIC_RELAXED);) {
        activity->step(&state);
        __atomic_fetch_add(&activity->steps, 1, __ATOMIC_RELAXED);
    }
    return NULL;
}

static void check_that_each_goes_on(void) {
    for (size_t i = 0; i < COUNT(activities); i++) {
        long steps = __atomic_load_n(&activities[i].steps, __ATOMIC_RELAXED);
        for (int naps = 0; __atomic_load_n(&activities[i].steps, __ATOMIC_RELAXED) == steps; usleep(50000))
            if (++naps > 1200) failed(activities[i].name, 0, "to go on");
    }
}

int main(int count, char **arguments) {
    sigset_t profiling;
    CHECK(count == 2 && signal(SIGPROF, count_signal) != SIG_ERR && unsetenv("LD_PRELOAD") == 0);
    for (size_t i = 0; i < COUNT(activities); i++) activities[i].thread = start_thread(repeat, &activities[i]);
    CHECK(sigemptyset(&profiling) == 0 && sigaddset(&profiling, SIGPROF) == 0);
    CHECK(pthread_sigmask(SIG_BLOCK, &profiling, NULL) == 0);
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);

    for (time_t end = time(NULL) + atoi(arguments[1]); time(NULL) < end;) check_that_each_goes_on();
    __atomic_store_n(&is_over, true, __ATOMIC_RELAXED);
    alarm(120);
    for (size_t i = 0; i < COUNT(activities); i++) join_thread(activities[i].thread);
    printf("glibc %s: %ld signals", gnu_get_libc_version(), signals);
    for (size_t i = 0; i < COUNT(activities); i++) printf(", %ld %s", activities[i].steps, activities[i].name);
    puts("");

    for (size_t i = 0; i < COUNT(shared); i++) replace(&shared[i], NULL);
    free_much();
    /* Checked mode keeps freed blocks in quarantine. */
    if (!getenv("NDALLOC_CHECK")) EVENTUALLY(resident_bytes() < 32 * MIB && thread_count() == 1);
    return signals == 0;
}
