/* Prints what the malloc family does at its edges. The output must be the same as glibc's. */
#include "check.h"
#include <malloc.h>

static const size_t sizes[] = {0, 1, 10, 24, 4096, 4097, 100000, 40 * MIB,
                               (size_t)1 << 46, PTRDIFF_MAX, (size_t)PTRDIFF_MAX + 1, SIZE_MAX - 4096, SIZE_MAX};
static const size_t aligns[] = {0, 1, 3, 4, 8, 16, 24, 64, 100, 4096, 65537, 4 * MIB,
                                (size_t)1 << 62, (size_t)1 << 63, ((size_t)1 << 63) + 1, SIZE_MAX};

/* No call sets this, so it shows that errno was left alone. */
#define UNTOUCHED EDOM

static void show(const char *call, size_t first, size_t second, void *block, size_t size, size_t align) {
    int error = errno;
    printf("%s [%zu, %zu]: ", call, first, second);
    if (!block) {
        printf("NULL, errno %d\n", error);
        return;
    }
    size_t power = 16;
    while (power < align) power *= 2;
    printf("aligned %d, large enough %d, errno %d", is_aligned(block, power), malloc_usable_size(block) >= size, error);
    errno = UNTOUCHED;
    free(block);
    error = errno;
    printf(", after free %d\n", error);
}
#define SHOW(call, first, size, align) (errno = UNTOUCHED, show(#call, first, size, call, size, align))

static void show_resizing(size_t from, size_t to, size_t count) {
    void *block = memset(malloc(from), 7, from);
    errno = UNTOUCHED;
    void *moved = count == 1 ? realloc(block, to) : reallocarray(block, count, to);
    bool kept = !moved && to != 0 && count != 0;
    if (moved) CHECK(is_filled(moved, 7, from < count * to ? from : count * to));
    show(count == 1 ? "realloc" : "reallocarray", from, to, moved, count * to, 16);
    if (kept) {
        CHECK(is_filled(block, 7, from));
        free(block);
    }
}

int main(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (const size_t *size = sizes; size < sizes + COUNT(sizes); size++) {
        SHOW(malloc(*size), 0, *size, 16);
        SHOW(realloc(NULL, *size), 0, *size, 16);
        SHOW(valloc(*size), 0, *size, page);
        errno = UNTOUCHED;
        show("pvalloc", 0, *size, pvalloc(*size), (*size + page - 1) / page * page, page);
        for (size_t count = 0; count < 3; count++) {
            SHOW(calloc(count, *size), count, count * *size, 16);
            for (size_t from = 8; from < MIB; from *= 40) show_resizing(from, *size, count);
        }
        for (const size_t *align = aligns; align < aligns + COUNT(aligns); align++) {
            SHOW(memalign(*align, *size), *align, *size, *align);
            SHOW(aligned_alloc(*align, *size), *align, *size, *align);
            void *block = &page;
            errno = UNTOUCHED;
            int result = posix_memalign(&block, *align, *size);
            show("posix_memalign", *align, *size, result ? NULL : block, *size, *align);
            printf("returned %d, wrote %d\n", result, block != &page);
        }
    }
    free(NULL);
    printf("malloc_usable_size(NULL): %zu\n", malloc_usable_size(NULL));
    printf("malloc_info(1): %d\n", malloc_info(1, stdout));
    printf("mallopt: %d\n", mallopt(M_ARENA_MAX, 2));
    return 0;
}
