/* A library whose constructor runs before the preloaded one's. So it registers its fork handlers first,
 * and allocates first. Like OpenBLAS, it ends its worker before a fork. */
#include "check.h"

void *__libc_malloc(size_t size);

int early_handler_calls;
pthread_t early_worker;
bool early_worker_must_end;

static void allocate_every_size(void) {
    for (size_t size = 1; size < MIB; size *= 3) free(memset(malloc(size), 1, size));
    early_handler_calls++;
}

static void before_fork(void) {
    allocate_every_size();
    __atomic_store_n(&early_worker_must_end, early_worker != 0, __ATOMIC_RELAXED);
    if (early_worker) join_thread(early_worker);
}

__attribute__((constructor)) static void on_load(void) {
    CHECK(pthread_atfork(before_fork, allocate_every_size, allocate_every_size) == 0);
    free(malloc(100));
    free(__libc_malloc(100));
}
