/* Here a purge reports success and does nothing, as under qemu-user before 7.1. */
#include "check.h"
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { DONTNEED_LOCKED = 24 };
static volatile bool ignored_one;

int madvise(void *start, size_t size, int advice) {
    if (advice != MADV_DONTNEED && advice != MADV_FREE && advice != DONTNEED_LOCKED)
        return syscall(SYS_madvise, start, size, advice);
    ignored_one = true;
    return 0;
}

static void calloc_still_gives_zeros(void) {
    uint64_t random = 1;
    char *blocks[32] = {0};
    for (int round = 0; round < 1500; round++) {
        size_t size = random_size(&random, 23);
        char **block = &blocks[next_random(&random) % COUNT(blocks)];
        free(*block);
        if (round % 20 == 0) malloc_trim(0);
        CHECK(is_filled(*block = calloc(size, 1), 0, size));
        memset(*block, 1, size);
    }
    CHECK(ignored_one);
}

RUN_TESTS(TEST(calloc_still_gives_zeros))
