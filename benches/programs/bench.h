/* What the C and C++ benchmarks share. Without -fno-builtin, the compiler may remove their calls. */
#ifndef BENCH_H
#define BENCH_H

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition) ((condition) ? (void)0 : failed(#condition))

__attribute__((noreturn, cold)) static inline void failed(const char *what) {
    fprintf(stderr, "%s: expected %s (errno: %s)\n", program_invocation_short_name, what, strerror(errno));
    _Exit(1);
}

/* Seconds that this thread has run, in the kernel too. Time spent waiting for a core is left out. */
static inline double cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* A bound of up to 2^32. It multiplies, since a division would cost as much as a call of malloc. */
static inline size_t random_below(uint64_t *state, size_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 32) * bound >> 32;
}

/* Reads a size such as 40000, 256K or 1GiB, and moves `text` past it. Gives 0 if there is none. */
static inline size_t parse_size(char **text) {
    static const char units[] = "kKmMgG";
    if (**text < '0' || **text > '9') return 0;
    size_t size = strtoul(*text, text, 10);
    const char *unit = **text ? strchr(units, **text) : NULL;
    if (size > UINT32_MAX) return 0;
    if (!unit) return size;
    *text += 1 + strspn(*text + 1, "iIbB");
    return size << 10 * (1 + (unit - units) / 2);
}

#endif
