/* A library whose constructor runs before the preloaded one's. So it allocates first, and its fork
 * handlers run while the heap's locks are held. */
#include "check.h"

void *__libc_malloc(size_t size);

int early_handler_calls;

static void allocate_every_size(void) {
    for (size_t size = 1; size < MIB; size *= 3) free(memset(malloc(size), 1, size));
    early_handler_calls++;
}

__attribute__((constructor)) static void on_load(void) {
    CHECK(pthread_atfork(allocate_every_size, allocate_every_size, allocate_every_size) == 0);
    free(malloc(100));
    free(__libc_malloc(100));
}
