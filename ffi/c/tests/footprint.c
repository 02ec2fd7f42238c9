/* Ordinary programs stay about as small as on glibc. tests/memory has many more such cases. Built
 * with -DLINKED it tests the C library. Otherwise it tests malloc, and passes on glibc's too. */
#include "check.h"
#include <sys/mman.h>
#ifdef LINKED
#include <ndalloc.h>
#define malloc ndalloc_malloc
#define calloc ndalloc_calloc
#define realloc ndalloc_realloc
#define aligned_alloc ndalloc_aligned_alloc
#define free ndalloc_free
#endif

static char *filled(size_t size) { return memset(malloc(size), 1, size); }
static size_t peak_bytes(void) { return process_status("\nVmHWM:") * KIB; }

static size_t page_faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt;
}

static void barely_used_buffers_and_stacks_stay_small(void) {
    size_t before = resident_bytes(), page = getpagesize();
    for (int i = 0; i < 100; i++) {
        memset(malloc(3 * MIB), 1, page);
        memset((char *)malloc(MIB) + MIB - page, 1, page);
    }
    /* glibc touches at most three pages for each block. */
    CHECK(peak_bytes() <= before + 2 * 200 * 3 * page + 32 * MIB);
}

static void sparse_zeroed_blocks_take_few_faults(void) {
    for (size_t size = 96 * KIB; size < 100 * MIB; size *= 4) {
        free(filled(size));
        size_t before = 0;
        for (int round = -10; round < 20; round++) {
            if (round == 0) before = page_faults();
            char *block = calloc(size, 1);
            CHECK(block[size / 3]++ == 0);
            free(block);
        }
        CHECK(page_faults() - before <= 20 * 4);
    }
}

static void a_huge_block_grows_without_a_copy(void) {
    size_t before = resident_bytes();
    free(filled(150 * MIB));
    char *table = filled(110 * MIB);
    filled(33 * MIB);
    for (size_t size = 200 * MIB; size <= 800 * MIB; size *= 2) CHECK(table = realloc(table, size));
    CHECK(is_filled(table, 1, 110 * MIB) && peak_bytes() <= before + (150 + 32) * MIB);
}

static void locked_memory_is_not_multiplied_and_goes_back(void) {
    skip_unless(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 &&
                    mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED,
                "this user may not lock 1 GiB");
    size_t before = resident_bytes();
    char *block = filled(100 * MIB);
    CHECK(resident_bytes() <= before + 120 * MIB);
    free(block);
    EVENTUALLY(resident_bytes() <= before + 4 * MIB);
}

static char *reusers[4000];

static void read_reusers(void) {
    for (size_t i = 0; i < COUNT(reusers); i++) CHECK(is_filled(reusers[i], 1, 5000));
}

static void check_advice_ends_with_the_block(int advice) {
    void *block = aligned_alloc(64 * KIB, 12 * MIB);
    CHECK(madvise(memset(block, 2, 12 * MIB), 12 * MIB, advice) == 0);
    free(block);
    for (size_t i = 0; i < COUNT(reusers); i++) reusers[i] = filled(5000);
    CHECK(finish_child(start_child(read_reusers)) == 0);
}

static void dontfork_ends_with_the_block(void) { check_advice_ends_with_the_block(MADV_DONTFORK); }
static void wipeonfork_ends_with_the_block(void) { check_advice_ends_with_the_block(MADV_WIPEONFORK); }

RUN_TESTS(TEST(barely_used_buffers_and_stacks_stay_small), TEST(sparse_zeroed_blocks_take_few_faults),
          TEST(a_huge_block_grows_without_a_copy), TEST(locked_memory_is_not_multiplied_and_goes_back),
          TEST(dontfork_ends_with_the_block), TEST(wipeonfork_ends_with_the_block))
