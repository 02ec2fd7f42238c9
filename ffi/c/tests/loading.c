/* The library loaded by dlopen into a running program. $LIBRARY is its path, and ./tls-N.so is
 * tls.c with N bytes of static TLS, for each power of two up to 4096. */
#include "check.h"
#include <dlfcn.h>
#include <ndalloc.h>

static void *library;
static __typeof__(ndalloc_malloc) *allocate;
static __typeof__(ndalloc_free) *release;
static __typeof__(ndalloc_get_stats) *get_stats;

static void load(void) {
    library = dlopen(getenv("LIBRARY"), RTLD_NOW | RTLD_LOCAL);
    if (!library) failed(__FILE__, __LINE__, dlerror());
    *(void **)&allocate = dlsym(library, "ndalloc_malloc");
    *(void **)&release = dlsym(library, "ndalloc_free");
    *(void **)&get_stats = dlsym(library, "ndalloc_get_stats");
}

static size_t live_bytes(void) {
    ndalloc_stats stats;
    get_stats(&stats, sizeof stats);
    return stats.live_bytes;
}

static void *churn(void *unused) {
    void *blocks[2000];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = memset(allocate(i), (int)i, i);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(is_filled(blocks[i], (int)i, i));
        release(blocks[i]);
    }
    return unused;
}

static pthread_barrier_t step;

static void *churn_once_loaded(void *unused) {
    pthread_barrier_wait(&step);
    return churn(unused);
}

static void serves_threads_older_and_newer_than_itself(void) {
    pthread_barrier_init(&step, NULL, 2);
    pthread_t older = start_thread(churn_once_loaded, NULL);
    load();
    pthread_barrier_wait(&step);
    pthread_t newer = start_thread(churn, NULL);
    churn(NULL);
    join_thread(older);
    join_thread(newer);
    CHECK(live_bytes() == 0);
}

static void loads_when_static_tls_is_used_up(void) {
    /* Largest first, each if it fits, which leaves no room at all. */
    for (int size = 4096; size > 0; size /= 2) {
        char path[32];
        snprintf(path, sizeof path, "./tls-%d.so", size);
        CHECK(dlopen(path, RTLD_NOW) || strstr(dlerror(), "static TLS"));
    }
    CHECK(!dlopen("./tls-probe.so", RTLD_NOW) && strstr(dlerror(), "static TLS"));
    serves_threads_older_and_newer_than_itself();
}

static void *churn_and_outlive_the_library(void *unused) {
    churn(unused);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    return unused;
}

static void do_nothing(void) {}

static void survives_dlclose(void) {
    size_t resident = resident_bytes();
    load();
    void *kept = memset(allocate(100), 5, 100);
    pthread_barrier_init(&step, NULL, 2);
    pthread_t thread = start_thread(churn_and_outlive_the_library, NULL);
    pthread_barrier_wait(&step);
    release(memset(allocate(32 * MIB), 1, 32 * MIB));
    CHECK(dlclose(library) == 0);

    /* The thread's destructor, the helper and the fork handlers all still run the library's code. */
    pthread_barrier_wait(&step);
    join_thread(thread);
    EVENTUALLY(resident_bytes() < resident + 8 * MIB);
    CHECK(finish_child(start_child(do_nothing)) == 0);

    load();
    CHECK(is_filled(kept, 5, 100) && live_bytes() >= 100);
    release(kept);
    CHECK(live_bytes() == 0);
}

static void *load_and_allocate(void *unused) {
    load();
    churn(unused);
    return memset(allocate(100), 5, 100);
}

static void outlives_the_thread_that_loaded_it(void) {
    size_t resident = resident_bytes();
    void *kept = join_thread(start_thread(load_and_allocate, NULL));
    /* glibc gives the next thread the same stack, and so the same TLS addresses. */
    join_thread(start_thread(churn, NULL));
    churn(NULL);
    CHECK(is_filled(kept, 5, 100));
    release(kept);
    release(memset(allocate(32 * MIB), 1, 32 * MIB));
    CHECK(live_bytes() == 0);
    EVENTUALLY(resident_bytes() < resident + 8 * MIB);
}

RUN_TESTS(TEST(serves_threads_older_and_newer_than_itself), TEST(loads_when_static_tls_is_used_up),
          TEST(survives_dlclose), TEST(outlives_the_thread_that_loaded_it))
