/* The figures, and what each setting does to a real process. */
#include "check.h"
#include <ndalloc.h>

static ndalloc_stats stats(void) {
    ndalloc_stats now;
    ndalloc_get_stats(&now, sizeof now);
    return now;
}

static void *touched(size_t size) {
    void *block = ndalloc_malloc(size);
    CHECK(block);
    return memset(block, 1, size);
}

static void use_and_free_32_mib(void) {
    void *blocks[32];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = touched(MIB);
    for (size_t i = 0; i < COUNT(blocks); i++) ndalloc_free(blocks[i]);
}

static void figures_follow_a_block(void) {
    ndalloc_set_idle_ms(UINT64_MAX);
    void *block = touched(8 * MIB);
    size_t size = ndalloc_usable_size(block);
    CHECK(stats().live_bytes == size && stats().mapped_bytes >= size);
    CHECK(stats().metadata_bytes > 0 && stats().metadata_bytes < size / 2);
    ndalloc_free(block);
    CHECK(stats().live_bytes == 0 && stats().cached_bytes >= size && stats().peak_live_bytes >= size);
    CHECK(ndalloc_trim() >= size && stats().cached_bytes == 0 && ndalloc_trim() == 0);
    CHECK(stats().peak_live_bytes >= size);
    ndalloc_reset_peak();
    CHECK(stats().peak_live_bytes == 0);
}

static void pinned_bytes_are_what_a_trim_leaves(void) {
    static void *blocks[20000];
    ndalloc_set_idle_ms(UINT64_MAX);
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = touched(256);
    for (size_t i = 0; i < COUNT(blocks); i += 2) ndalloc_free(blocks[i]);
    ndalloc_free(touched(8 * MIB));
    CHECK(stats().pinned_bytes > 2 * MIB && stats().cached_bytes - stats().pinned_bytes >= 8 * MIB);
    CHECK(ndalloc_trim() >= 8 * MIB && stats().pinned_bytes == stats().cached_bytes);
}

static void figures_fit_an_older_or_newer_struct(void) {
    struct {
        ndalloc_stats known;
        char added[32];
    } out;
    touched(MIB);
    memset(&out, 0xff, sizeof out);
    ndalloc_get_stats(&out.known, sizeof(size_t));
    CHECK(out.known.live_bytes == stats().live_bytes && out.known.cached_bytes == SIZE_MAX);
    ndalloc_get_stats(&out.known, sizeof out);
    CHECK(out.known.mapped_bytes == stats().mapped_bytes && is_filled(out.added, 0, sizeof out.added));
    ndalloc_get_stats(NULL, sizeof out);
}

static void limit_takes_the_cache_first_and_then_refuses(void) {
    ndalloc_set_limit(40 * MIB);
    use_and_free_32_mib();
    void *block = touched(36 * MIB);
    CHECK(stats().live_bytes + stats().cached_bytes <= 40 * MIB);
    REFUSED(ndalloc_malloc(8 * MIB), ENOMEM);
    REFUSED(ndalloc_realloc(block, 48 * MIB), ENOMEM);
    CHECK(is_filled(block, 1, 36 * MIB));

    size_t small = 0;
    while (ndalloc_malloc(KIB)) CHECK((small += KIB) <= 4 * MIB);
    CHECK(errno == ENOMEM && small > 3 * MIB);
    ndalloc_set_limit(SIZE_MAX);
    CHECK(ndalloc_realloc(block, 48 * MIB));
}

static void limit_below_current_use_only_refuses_growth(void) {
    void *block = touched(8 * MIB);
    ndalloc_set_limit(MIB);
    REFUSED(ndalloc_malloc(MIB / 2), ENOMEM);
    CHECK(is_filled(block, 1, 8 * MIB));
    ndalloc_free(block);
    CHECK(ndalloc_malloc(MIB / 2));
}

static void cache_limit_caps_what_is_kept(void) {
    ndalloc_set_idle_ms(UINT64_MAX);
    ndalloc_set_cache_limit(4 * MIB);
    use_and_free_32_mib();
    CHECK(stats().cached_bytes <= 4 * MIB);
    ndalloc_set_cache_limit(SIZE_MAX);
    use_and_free_32_mib();
    CHECK(stats().cached_bytes >= 32 * MIB);
}

static void memory_returns_at_rest_and_the_helper_ends(void) {
    size_t resident = resident_bytes(), threads = thread_count();
    use_and_free_32_mib();
    EVENTUALLY(resident_bytes() < resident + 6 * MIB && thread_count() == threads);
}

static void idle_time_decides_when_memory_returns(void) {
    ndalloc_set_idle_ms(UINT64_MAX);
    use_and_free_32_mib();
    sleep(2);
    CHECK(stats().cached_bytes >= 32 * MIB);
    ndalloc_set_idle_ms(0);
    use_and_free_32_mib();
    CHECK(stats().cached_bytes < MIB);
}

static void helper_thread_starts_only_if_allowed(void) {
    size_t threads = thread_count();
    ndalloc_set_idle_ms(600000);
    ndalloc_set_helper_thread(false);
    use_and_free_32_mib();
    CHECK(thread_count() == threads);
    ndalloc_set_helper_thread(true);
    use_and_free_32_mib();
    CHECK(thread_count() == threads + 1);
}

#ifdef __linux__
/* Whether the kernel has been asked for huge pages in the mapping around `address`. */
static bool huge_pages_advised(const void *address) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[4096];
    bool inside = false;
    while (fgets(line, sizeof line, maps) && !(inside && !strncmp(line, "VmFlags:", 8))) {
        unsigned long start, end;
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
            inside = start <= (uintptr_t)address && (uintptr_t)address < end;
    }
    CHECK(inside && fclose(maps) == 0);
    return strstr(line, " hg");
}

static void huge_pages_are_asked_for_only_if_allowed(void) {
    skip_unless(access("/sys/kernel/mm/transparent_hugepage", F_OK) == 0, __func__);
    ndalloc_set_huge_pages(false);
    CHECK(!huge_pages_advised((char *)touched(16 * MIB) + 8 * MIB));
    ndalloc_set_huge_pages(true);
    CHECK(huge_pages_advised((char *)ndalloc_malloc(12 * MIB) + 6 * MIB));
}
#define ONLY_ON_LINUX TEST(huge_pages_are_asked_for_only_if_allowed)
#else
#define ONLY_ON_LINUX
#endif

RUN_TESTS(TEST(figures_follow_a_block), TEST(pinned_bytes_are_what_a_trim_leaves),
          TEST(figures_fit_an_older_or_newer_struct),
          TEST(limit_takes_the_cache_first_and_then_refuses),
          TEST(limit_below_current_use_only_refuses_growth), TEST(cache_limit_caps_what_is_kept),
          TEST(memory_returns_at_rest_and_the_helper_ends), TEST(idle_time_decides_when_memory_returns),
          TEST(helper_thread_starts_only_if_allowed), ONLY_ON_LINUX)
