/* On Windows, a process's end kills its other threads wherever they are, and then runs libraries'
 * destructors. Those must be able to use the heap. Built with -DLIBRARY, this is such a library. */
#include "check.h"
#include <ndalloc.h>

#ifdef LIBRARY
static void *kept[64];

static size_t size_of(size_t index) { return (size_t)24 << index % 20; }

__declspec(dllexport) void keep_blocks(void) {
    for (size_t i = 0; i < COUNT(kept); i++) kept[i] = memset(ndalloc_malloc(size_of(i)), 1, size_of(i));
}

BOOL WINAPI DllMain(HINSTANCE library, DWORD event, void *unused) {
    (void)library, (void)unused;
    if (event != DLL_PROCESS_DETACH || !kept[0]) return TRUE;
    for (size_t i = 0; i < COUNT(kept); i++) {
        CHECK(is_filled(kept[i], 1, size_of(i)));
        void *grown = ndalloc_realloc(kept[i], 3 * size_of(i)), *zeroed = ndalloc_calloc(size_of(i), 1);
        CHECK(grown && zeroed && is_filled(grown, 1, size_of(i)) && is_filled(zeroed, 0, size_of(i)));
        ndalloc_free(grown);
        ndalloc_free(zeroed);
    }
    ndalloc_stats stats;
    ndalloc_get_stats(&stats, sizeof stats);
    ndalloc_trim();
    ndalloc_set_helper_thread(false);
    /* So that the parent knows that this ran to its end. */
    TerminateProcess(GetCurrentProcess(), 42);
    return TRUE;
}
#else
__declspec(dllimport) void keep_blocks(void);

static void *hold_locks(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (void *blocks[64] = {0};;) {
        void **block = &blocks[next_random(&state) % COUNT(blocks)];
        ndalloc_free(*block);
        *block = ndalloc_malloc(random_size(&state, 24));
        if (next_random(&state) % 16 == 0) ndalloc_trim();
    }
    return NULL;
}

static void exit_while_threads_work(void) {
    ndalloc_set_idle_ms(1);
    keep_blocks();
    for (uintptr_t i = 0; i < 4; i++) start_thread(hold_locks, (void *)(i + GetCurrentProcessId()));
    Sleep(30);
}

static void destructors_use_the_heap_after_its_threads_are_killed(void) {
    for (int i = 0; i < 40; i++) CHECK(finish_child(start_child(exit_while_threads_work)) == 42);
}

RUN_TESTS(TEST(destructors_use_the_heap_after_its_threads_are_killed))
#endif
