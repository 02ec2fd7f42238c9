/* Counts calls to __tls_get_addr, by standing in for it. Runs preloaded; ./tls-big.so is tls.c. */
#include "check.h"
#include <dlfcn.h>

static void *(*real_tls_get_addr)(void *);
static size_t calls;

void *__tls_get_addr(void *index) {
    if (!real_tls_get_addr) *(void **)&real_tls_get_addr = dlsym(RTLD_NEXT, "__tls_get_addr");
    calls++;
    return real_tls_get_addr(index);
}

static void *allocate_in_every_way(void *unused) {
    static void *blocks[3000];
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = i % 3 == 0 ? malloc(i) : i % 3 == 1 ? calloc(i, 1) : aligned_alloc(64, i);
    for (size_t i = 0; i < COUNT(blocks); i++) free(realloc(blocks[i], i * 20));
    return unused;
}

static void neither_fast_nor_slow_paths_call_it(void) {
    allocate_in_every_way(NULL);
    join_thread(start_thread(allocate_in_every_way, NULL));
    CHECK(calls == 0);
}

static void an_ordinary_library_is_counted(void) {
    (__extension__(char *(*)(void)) dlsym(dlopen("./tls-big.so", RTLD_NOW), "tls_bytes"))();
    CHECK(calls == 1);
}

RUN_TESTS(TEST(neither_fast_nor_slow_paths_call_it), TEST(an_ordinary_library_is_counted))
