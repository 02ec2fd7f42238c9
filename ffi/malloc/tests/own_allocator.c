/* A program that defines the least that glibc's manual asks of an allocator. Under the preload, the rest of
 * the family must keep using it. */
#include "check.h"
#include <dlfcn.h>

/* Each block has its size in the 16 bytes before it. */
static char pool[1 << 20] __attribute__((aligned(16)));
static size_t used, frees;

static size_t *header(void *block) {
    CHECK((char *)block > pool && (char *)block < pool + sizeof pool);
    return (size_t *)((char *)block - 16);
}

void *malloc(size_t size) {
    char *block = pool + used + 16;
    used += 16 + (size + 15) / 16 * 16;
    *header(block) = size;
    return block;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void free(void *block) { frees += block && header(block); }

void *realloc(void *block, size_t size) {
    size_t old = block ? *header(block) : 0;
    return old ? memcpy(malloc(size), block, old < size ? old : size) : malloc(size);
}

int main(void) {
    char *block = reallocarray(NULL, 10, 8);
    CHECK(*header(block) == 80 && *header(reallocarray(block, 20, 8)) == 160);

    __extension__ void (*old_free)(void *) = dlsym(RTLD_DEFAULT, "cfree");
    __extension__ void (*sized)(void *, size_t) = dlsym(RTLD_DEFAULT, "free_sized");
    __extension__ void (*aligned)(void *, size_t, size_t) = dlsym(RTLD_DEFAULT, "free_aligned_sized");
    frees = 0;
    old_free(malloc(8));
    sized(malloc(8), 8);
    aligned(malloc(16), 16, 16);
    CHECK(frees == 3);
}
