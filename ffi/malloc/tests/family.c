/* What edges.c cannot compare with glibc: whose blocks are whose, the reports, and the newer functions.
 * Runs preloaded. $LIBRARY is libndalloc.so, and ./deep.so is deep.c. */
#include "check.h"
#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>

void *__libc_malloc(size_t size);
__attribute__((weak)) void cfree(void *block), free_sized(void *block, size_t size),
    free_aligned_sized(void *block, size_t align, size_t size);

#define FIND(library, name, type) (__extension__(type) dlsym(library, name))

static size_t our_bytes(void) { return mallinfo2().uordblks; }

static size_t glibc_bytes(void) {
    struct mallinfo2 info = FIND(dlopen("libc.so.6", RTLD_NOW), "mallinfo2", struct mallinfo2 (*)(void))();
    return info.uordblks + info.hblkhd;
}

static void every_function_uses_our_heap_and_not_glibcs(void) {
    size_t glibc = glibc_bytes(), ours = our_bytes();
    void *blocks[] = {malloc(MIB), calloc(1, MIB), realloc(NULL, MIB), reallocarray(NULL, 1, MIB),
                      aligned_alloc(64, MIB), memalign(64, MIB), valloc(MIB), pvalloc(MIB), NULL};
    CHECK(posix_memalign(&blocks[8], 64, MIB) == 0);
    CHECK(our_bytes() >= ours + 9 * MIB && glibc_bytes() == glibc);
    cfree(blocks[0]);
    free_sized(blocks[1], MIB);
    CHECK(!realloc(blocks[2], 0) && !reallocarray(blocks[3], 0, 1));
    free_aligned_sized(blocks[4], 64, MIB);
    for (size_t i = 5; i < COUNT(blocks); i++) free(blocks[i]);
    CHECK(our_bytes() == ours);
}

static void check_blocks_go_back_to_glibc(void *(*allocate)(size_t)) {
    free(allocate(1));
    size_t glibc = glibc_bytes(), ours = our_bytes();
    for (size_t size = 2000; size < 10 * MIB; size *= 10) {
        void *block = memset(allocate(size), 3, size);
        CHECK(malloc_usable_size(block) >= size);
        block = realloc(block, 2 * size);
        CHECK(is_filled(block, 3, size) && glibc_bytes() >= glibc + 2 * size && our_bytes() == ours);
        errno = EDOM;
        free(block);
        free_sized(allocate(size), size);
        CHECK(!realloc(allocate(size), 0) && errno == EDOM && glibc_bytes() == glibc);
    }
}

static void block_from_glibc_goes_back_to_glibc(void) { check_blocks_go_back_to_glibc(__libc_malloc); }

static void block_from_a_deep_bound_library_goes_back_to_glibc(void) {
    void *deep = dlopen("./deep.so", RTLD_NOW | RTLD_DEEPBIND);
    check_blocks_go_back_to_glibc(FIND(deep, "deep_allocate", void *(*)(size_t)));
    /* What docs/malloc.md warns of: that library's `free` is not ours. */
    CHECK(!FIND(deep, "deep_frees_with", bool (*)(void (*)(void *)))(free));
}

static void foreign_free_leaves_dlerror_alone(void) {
    CHECK(!dlopen("./absent.so", RTLD_NOW));
    free(__libc_malloc(1));
    CHECK(dlerror());
}

static void trim_says_whether_it_returned_memory(void) {
    size_t resident = resident_bytes();
    void *block = memset(malloc(16 * MIB), 1, 16 * MIB);
    CHECK(resident_bytes() > resident + 15 * MIB);
    free(block);
    CHECK(malloc_trim(0) == 1 && resident_bytes() < resident + 4 * MIB);
    CHECK(malloc_trim(0) == 0);
}

static void *trim_with_the_other_thread(void *waiting) {
    __atomic_sub_fetch((int *)waiting, 1, __ATOMIC_RELAXED);
    for (int spins = 0; spins < 1000000 && __atomic_load_n((int *)waiting, __ATOMIC_RELAXED);) spins++;
    mallopt(M_PERTURB, 0);
    malloc_trim(0);
    return NULL;
}

static void trim_on_two_threads(void) {
    int waiting = 2;
    pthread_t other = start_thread(trim_with_the_other_thread, &waiting);
    join_thread(start_thread(trim_with_the_other_thread, &waiting));
    join_thread(other);
}

static void glibcs_idle_heap_may_first_be_reached_by_two_threads_at_once(void) {
    for (int i = 0; i < 100; i++) CHECK(finish_child(start_child(trim_on_two_threads)) == 0);
}

static void reports_describe_our_heap(void) {
    static char text[1024];
    CHECK(malloc(64 * MIB));
    struct mallinfo2 info = mallinfo2();
    CHECK(info.uordblks >= 64 * MIB && info.arena == info.uordblks + info.fordblks);
    CHECK(FIND(RTLD_DEFAULT, "mallinfo", struct mallinfo (*)(void))().uordblks == (int)info.uordblks);

    FILE *console = stderr, *memory = stderr = fmemopen(text, sizeof text, "w");
    malloc_stats();
    stderr = console;
    CHECK(malloc_info(0, memory) == 0 && fclose(memory) == 0);
    size_t used = 0, held = 0;
    sscanf(strstr(text, "in use bytes"), "in use bytes = %zu", &used);
    sscanf(strstr(text, "<system"), "<system type=\"current\" size=\"%zu\"", &held);
    CHECK(used >= 64 * MIB && used < 65 * MIB && held >= used);
}

static void loaded_c_library_shares_the_heap(void) {
    void *earlier = malloc(100), *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
    CHECK(FIND(library, "ndalloc_owns", bool (*)(const void *))(earlier));
    FIND(library, "ndalloc_free", void (*)(void *))(earlier);

    size_t ours = our_bytes();
    void *block = FIND(library, "ndalloc_malloc", void *(*)(size_t))(8 * MIB);
    CHECK(our_bytes() >= ours + 8 * MIB);
    FIND(library, "ndalloc_set_limit", void (*)(size_t))(12 * MIB);
    REFUSED(malloc(8 * MIB), ENOMEM);
    free(block);
    CHECK(malloc(8 * MIB));
}

static void shrinking_needs_no_memory(void) {
    const size_t from[] = {64 * MIB, MIB, 100000, 20000, 2000}, to[] = {1000, 20000, 3000, 10000, 200};
    void *blocks[COUNT(from)];
    for (size_t i = 0; i < COUNT(from); i++) blocks[i] = memset(malloc(from[i]), 7, to[i]);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){300 * MIB, 300 * MIB}) == 0);
    for (size_t i = COUNT(from); i--;) {
        for (size_t size = MIB; size >= 128; size /= 2)
            while (malloc(size)) {}
        while (malloc(to[i])) {}
        CHECK((blocks[i] = realloc(blocks[i], to[i])) && is_filled(blocks[i], 7, to[i]));
        free(blocks[i]);
    }
}

static size_t twice_size, calls_before;

static void free_twice(void) {
    CHECK(malloc(twice_size));
    for (size_t i = 0; i < calls_before / 2; i++) free(malloc(twice_size));
    if (calls_before % 2) CHECK(malloc(twice_size));
    void *volatile block = malloc(twice_size);
    free(block);
    free(block);
}

/* The size gets its stack in the thread's cache somewhere within the first few dozen calls. */
static void double_free_stops_the_program(void) {
    const size_t sizes[] = {88, 5000, 100 * KIB, MIB};
    for (size_t i = 0; i < COUNT(sizes); i++)
        for (calls_before = 0; calls_before < 2000; calls_before += calls_before < 16 ? 1 : calls_before) {
            twice_size = sizes[i];
            check_aborts(free_twice, "double free");
        }
}

RUN_TESTS(TEST(every_function_uses_our_heap_and_not_glibcs), TEST(block_from_glibc_goes_back_to_glibc),
          TEST(block_from_a_deep_bound_library_goes_back_to_glibc), TEST(foreign_free_leaves_dlerror_alone),
          TEST(trim_says_whether_it_returned_memory), TEST(reports_describe_our_heap),
          TEST(glibcs_idle_heap_may_first_be_reached_by_two_threads_at_once),
          TEST(loaded_c_library_shares_the_heap), TEST(shrinking_needs_no_memory),
          TEST(double_free_stops_the_program))
