/* What the C tests share. None of it allocates, so it does not disturb the heap under test. */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))

/* The call gives NULL, and this errno. */
#define REFUSED(call, code) (errno = 0, CHECK((call) == NULL), CHECK(errno == (code)))

/* Counts its sleeps, not the clock, so a machine that stalls does not fail the test. */
#define EVENTUALLY(condition)                                                                      \
    for (int naps = 0; !(condition); usleep(50000))                                                \
        if (++naps > 200) failed(__FILE__, __LINE__, "within 10 s: " #condition)

__attribute__((noreturn)) static inline void failed(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
    _exit(1);
}

/* Ends a test that the machine does not allow, as without root. */
#define SKIPPED 77
static inline void skip_unless(bool allowed, const char *test) {
    if (!allowed) {
        printf("skipped: %s\n", test);
        exit(SKIPPED);
    }
}

static inline bool is_aligned(const void *address, size_t align) {
    return address && (uintptr_t)address % align == 0;
}

static inline bool is_filled(const void *block, int byte, size_t size) {
    const unsigned char *bytes = (const unsigned char *)block;
    return size == 0 || (bytes[0] == (unsigned char)byte && !memcmp(bytes, bytes + 1, size - 1));
}

static inline uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 33);
}

/* Below 2^bits, each doubling equally likely. */
static inline size_t random_size(uint64_t *state, unsigned bits) {
    size_t bound = (size_t)2 << next_random(state) % bits;
    return next_random(state) % bound;
}

#ifdef _WIN32
#include "on_windows.h"
#else
#include "on_linux.h"
#endif

static inline pthread_t start_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0);
    return thread;
}

static inline void *join_thread(pthread_t thread) {
    void *result;
#ifdef _WIN32
    /* So that the thread's destructors have surely run. */
    WaitForSingleObject(pthread_gethandle(thread), INFINITE);
#endif
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

/* Checks that `misuse` aborts a child process, whose first line on stderr is ours and has `words`. */
static inline void check_aborts(void (*misuse)(void), const char *words) {
    int ends[2], saved = dup(2);
    prepare_for_abort(ends);
    CHECK(dup2(ends[1], 2) != -1);
    int status = finish_child(start_child(misuse));
    CHECK(dup2(saved, 2) != -1 && close(ends[1]) == 0);
    CHECK(was_aborted(status));

    char text[1024] = {0};
    CHECK(read(ends[0], text, sizeof text - 1) > 0);
    char *end = strchr(text, '\n');
    CHECK(end && !strstr(end, "ndalloc"));
    *end = 0;
    if (strncmp(text, "ndalloc: ", 9) || !strstr(text, words)) failed(text, 0, words);
}

struct test {
    const char *name;
    void (*run)(void);
};
#define TEST(function) {#function, function}

/* Runs each test in a process of its own, all at once, since many of them mostly sleep. */
static inline int run_tests(const char *file, const struct test *tests, size_t count) {
    child_t children[64];
    int passed = 0, failures = 0;
    work_if_child();
    CHECK(count <= COUNT(children));
    for (size_t i = 0; i < count; i++) children[i] = start_child(tests[i].run);
    for (size_t i = 0; i < count; i++) {
        int status = finish_child(children[i]);
        passed += status == 0;
        if (status == 0 || was_skipped(status)) continue;
        fprintf(stderr, "FAILED %s (wait status %#x)\n", tests[i].name, status);
        failures++;
    }
    printf("%s: %d of %zu passed\n", strrchr(file, '/') ? strrchr(file, '/') + 1 : file, passed, count);
    return failures != 0;
}

#define RUN_TESTS(...)                                                                             \
    int main(void) {                                                                               \
        static const struct test tests[] = {__VA_ARGS__};                                          \
        return run_tests(__FILE__, tests, COUNT(tests));                                           \
    }

#endif
