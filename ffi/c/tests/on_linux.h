/* The part of check.h that asks Linux about this process, and makes others. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

typedef pid_t child_t;

static inline size_t process_status(const char *field) {
    char text[8192] = {0};
    int file = open("/proc/self/status", O_RDONLY);
    CHECK(file >= 0 && read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    const char *line = strstr(text, field);
    CHECK(line);
    return strtoul(line + strlen(field), NULL, 10);
}

static inline size_t resident_bytes(void) { return process_status("\nVmRSS:") * KIB; }
static inline size_t thread_count(void) { return process_status("\nThreads:"); }

static inline void *forbidden_pages(size_t size) { return mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

/* A child is a copy, and does not begin at main. */
static inline void work_if_child(void) {}

static inline pid_t start_child(void (*work)(void)) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        work();
        exit(0);
    }
    return child;
}

/* The wait status. A child that has not ended after 30 s is deadlocked, and is killed. */
static inline int finish_child(pid_t child) {
    int status = -1;
    for (int naps = 0; waitpid(child, &status, WNOHANG) == 0; usleep(2000))
        if (++naps == 15000) kill(child, SIGKILL);
    return status;
}

static inline void prepare_for_abort(int ends[2]) {
    struct rlimit no_core = {0, 0};
    CHECK(setrlimit(RLIMIT_CORE, &no_core) == 0 && pipe(ends) == 0);
}

static inline bool was_skipped(int status) { return WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED; }

static inline bool was_aborted(int status) { return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT; }
