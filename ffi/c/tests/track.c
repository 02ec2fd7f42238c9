/* Hooks and the heap profile. Leaves saved.pb.gz and bytes.pb.gz for the suite to open. */
#include "check.h"
#include <ndalloc_track.h>

struct log {
    size_t calls, unused;
    ndalloc_allocation from, to;
};

static void log_reallocated(void *ctx, const ndalloc_allocation *from, const ndalloc_allocation *to) {
    struct log *log = ctx;
    ndalloc_free(ndalloc_malloc(1));
    log->calls++, log->from = *from, log->to = *to;
}

static const ndalloc_allocation nothing;
static void log_allocated(void *ctx, const ndalloc_allocation *block) { log_reallocated(ctx, &nothing, block); }
static void log_freed(void *ctx, const ndalloc_allocation *block) { log_reallocated(ctx, block, &nothing); }
static void log_unused(void *ctx) { ((struct log *)ctx)->unused++; }

static ndalloc_hook *add_log(struct log *log) {
    ndalloc_hook_functions functions = {log, log_allocated, log_reallocated, log_freed, log_unused};
    return ndalloc_hook_add(&functions, sizeof functions);
}

static void a_hook_hears_each_call_once(void) {
    struct log log = {0};
    ndalloc_free(ndalloc_malloc(100));
    ndalloc_hook *hook = add_log(&log);

    void *block = ndalloc_malloc(100);
    size_t usable = ndalloc_usable_size(block);
    CHECK(log.calls == 1 && log.to.address == block && log.to.size == 100 && log.to.usable_size == usable);
    void *resized = ndalloc_realloc(block, 101);
    CHECK(log.calls == 2 && log.from.address == block && log.from.size == usable);
    CHECK(log.to.address == resized && log.to.size == 101);
    ndalloc_free_sized(resized, 101);
    CHECK(log.calls == 3 && log.from.address == resized && log.from.size == 101 && !log.to.address);
    ndalloc_free(block = ndalloc_calloc(1, MIB));
    CHECK(log.calls == 5 && log.from.address == block && log.from.size == MIB);
    ndalloc_free(NULL);
    REFUSED(ndalloc_malloc(SIZE_MAX), ENOMEM);
    CHECK(log.calls == 5 && log.unused == 0);

    ndalloc_hook_remove(hook);
    ndalloc_free(ndalloc_malloc(100));
    CHECK(log.calls == 5 && log.unused == 1);
}

static void bad_hooks_are_refused(void) {
    struct log log = {0};
    ndalloc_hook_functions none = {0};
    REFUSED(ndalloc_hook_add(NULL, sizeof none), EINVAL);
    REFUSED(ndalloc_hook_add(&none, sizeof(void *)), EINVAL);
    for (int i = 0; i < 16; i++) CHECK(ndalloc_hook_add(&none, sizeof none));
    REFUSED(add_log(&log), EBUSY);
    ndalloc_free(ndalloc_realloc(ndalloc_malloc(1), 100));
    ndalloc_hook_remove(NULL);
    CHECK(log.calls == 0 && log.unused == 0);
}

/* Within 8%, which at these totals and this interval is more than six standard deviations. */
#define INTERVAL (2 * KIB)
static bool is_about(uint64_t estimate, uint64_t truth) {
    return estimate > truth * 92 / 100 && estimate < truth * 108 / 100;
}

static void *kept[16000];

__attribute__((noinline)) static void keeps_memory(void) {
    for (size_t i = 0; i < COUNT(kept); i++) CHECK(kept[i] = ndalloc_malloc(1000));
}

__attribute__((noinline)) static void makes_temporaries(void) {
    for (int i = 0; i < 16000; i++) {
        ndalloc_free_sized(ndalloc_calloc(1, 500), 500);
        ndalloc_free(ndalloc_realloc(ndalloc_malloc(240), 260));
    }
}

static void a_profile_matches_known_totals(void) {
    ndalloc_profile_totals totals;
    ndalloc_free(ndalloc_malloc(1000));
    ndalloc_profile *profile = ndalloc_profile_start(INTERVAL);
    keeps_memory();
    makes_temporaries();
    ndalloc_profile_get_totals(profile, &totals, sizeof totals);
    CHECK(is_about(totals.allocated_bytes, 32000000) && is_about(totals.allocated_blocks, 64000));
    CHECK(is_about(totals.live_bytes, 16000000) && is_about(totals.live_blocks, 16000));

    size_t size;
    void *bytes = ndalloc_profile_to_pprof(profile, &size);
    FILE *file = fopen("bytes.pb.gz", "w");
    CHECK(fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    ndalloc_free(bytes);
    CHECK(ndalloc_profile_save(profile, "saved.pb.gz") == 0);

    for (size_t i = 0; i < COUNT(kept); i++) ndalloc_free(kept[i]);
    ndalloc_profile_get_totals(profile, &totals, sizeof totals);
    CHECK(totals.live_bytes == 0);
    ndalloc_profile_stop(profile);
}

static void a_profile_sees_malloc_if_that_is_replaced(void) {
    ndalloc_profile_totals totals;
    ndalloc_profile *profile = ndalloc_profile_start(INTERVAL);
    for (size_t i = 0; i < COUNT(kept); i++) CHECK(kept[i] = malloc(1000));
    ndalloc_profile_get_totals(profile, &totals, sizeof totals);
    CHECK(getenv("LD_PRELOAD") ? is_about(totals.live_bytes, 16000000) : totals.live_bytes == 0);
}

static void buffers_and_blocks_are_both_sampled_from_the_start(void) {
    ndalloc_profile_totals totals;
    const size_t length = 100;
    for (int round = 0; round < 2; round++) {
        ndalloc_profile *profile = round ? ndalloc_profile_start(1) : NULL;
        ndalloc_buffer_release(ndalloc_buffer_empty(NDALLOC_FLOAT64, 1, &length));
        ndalloc_free(ndalloc_malloc(5000));
        ndalloc_profile_get_totals(profile, &totals, sizeof totals);
        CHECK(round ? totals.allocated_bytes >= 5800 : totals.allocated_bytes == 0);
    }
}

static void bad_profile_requests_are_refused(void) {
    uint64_t room[6] = {7, 7, 7, 7, 7, 7};
    REFUSED(ndalloc_profile_start(SIZE_MAX), EINVAL);
    ndalloc_profile *profile = ndalloc_profile_start(0);
    REFUSED(ndalloc_profile_start(0), EBUSY);
    REFUSED(ndalloc_profile_to_pprof(profile, NULL), EINVAL);
    CHECK(ndalloc_profile_save(profile, "no/such/directory") == ENOENT);
    CHECK(ndalloc_profile_save(profile, NULL) == EINVAL && ndalloc_profile_save(NULL, "x") == EINVAL);
    ndalloc_profile_get_totals(profile, (ndalloc_profile_totals *)room, 8);
    CHECK(room[0] == 0 && room[1] == 7);
    ndalloc_profile_get_totals(profile, (ndalloc_profile_totals *)room, 40);
    CHECK(room[4] == 0 && room[5] == 7);
    ndalloc_profile_stop(profile);
    ndalloc_profile_stop(NULL);
    CHECK(ndalloc_profile_start(0));
}

RUN_TESTS(TEST(a_hook_hears_each_call_once), TEST(bad_hooks_are_refused),
          TEST(a_profile_matches_known_totals), TEST(buffers_and_blocks_are_both_sampled_from_the_start),
          TEST(a_profile_sees_malloc_if_that_is_replaced), TEST(bad_profile_requests_are_refused))
