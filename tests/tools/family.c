/* Every function of the malloc family, with threads and dlopen. Valgrind replaces only some of the preloaded
 * library's, and blocks must pass between those and the rest. */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *work(void *unused) {
    void *aligned = NULL;
    if (posix_memalign(&aligned, 256, 100)) abort();
    void *blocks[] = {malloc(100),       calloc(10, 10),          realloc(NULL, 100), reallocarray(NULL, 10, 10),
                      memalign(64, 100), aligned_alloc(64, 128), valloc(100),        aligned};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) {
        if (malloc_usable_size(blocks[i]) < 100) abort();
        char *block = reallocarray(memset(blocks[i], 7, 100), 100, 100);
        if (block[99] != 7) abort();
        free(block);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    if (dlopen("no such library", RTLD_NOW) || dlclose(dlopen("libresolv.so.2", RTLD_NOW))) abort();
    pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    pthread_join(thread, NULL);
    puts("sound");
}
