/* Runs `checked FAULT` in checked mode. With -DPLAIN it uses malloc, and is to be run preloaded. */
#include "check.h"

#ifdef PLAIN
#include <malloc.h>
#define ndalloc_malloc malloc
#define ndalloc_realloc realloc
#define ndalloc_free free
#define ndalloc_usable_size malloc_usable_size
#else
#include <ndalloc_track.h>
#endif

__attribute__((noinline)) static char *maker(size_t size) {
    char *block = ndalloc_malloc(size);
    CHECK(block);
    return block;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    const char *fault = arguments[1];
    char *volatile block = maker(100);
    CHECK(ndalloc_usable_size(block) == 100 && is_filled(block, 0xFF, 100));

    if (!strcmp(fault, "overrun")) {
        block[100] = 0;
        ndalloc_free(block);
    } else if (!strcmp(fault, "overrun-never-freed")) {
        block[107] = 0;
    } else if (!strcmp(fault, "write-after-free")) {
        ndalloc_free(block);
        block[3] = 0;
    } else if (!strcmp(fault, "double-free")) {
        ndalloc_free(block);
        ndalloc_free(block);
    } else if (!strcmp(fault, "realloc-after-free")) {
        ndalloc_free(block);
        block = ndalloc_realloc(block, 200);
    } else if (!strcmp(fault, "interior-free")) {
        ndalloc_free(block + count * 8);
    } else {
        /* Every size, so that some stay within the class of the heap's own block. */
        for (size_t size = 101; size < 400; size++) memset(block = ndalloc_realloc(block, size), 1, size);
        ndalloc_free(block);
        errno = EDOM;
        ndalloc_free(ndalloc_malloc(0));
        CHECK(errno == EDOM);
#ifndef PLAIN
        CHECK(ndalloc_is_checked() && ndalloc_owns(maker(1)));
        /* With a preloaded heap, a block of malloc's is one of ours, as NumPy's older arrays are. */
        char *other = malloc(10);
        if (ndalloc_owns(other)) ndalloc_free(ndalloc_realloc(other, 20));
        ndalloc_check();
#endif
    }
    return 0;
}
