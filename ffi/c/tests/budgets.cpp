// Budgets, and the C++ guard. With the preloaded library they cover malloc and new as well.
#include "check.h"
#include <ndalloc_track.h>

#include <string>
#include <thread>
#include <vector>

static ndalloc_budget_stats stats_of(const ndalloc_budget *budget) {
    ndalloc_budget_stats stats;
    ndalloc_budget_get_stats(budget, &stats, sizeof stats);
    return stats;
}

static bool is_about(uint64_t figure, size_t truth) { return figure + MIB > truth && figure < truth + MIB; }

static void *kept[80000];

static void blocks_are_charged_until_any_thread_frees_them(void) {
    ndalloc_budget *budget = ndalloc_budget_new("request", SIZE_MAX);
    ndalloc_scope *scope = ndalloc_budget_enter(budget);
    for (void *&block : kept) block = ndalloc_realloc(ndalloc_calloc(1, 30), 100);
    CHECK(ndalloc_budget_leave(scope) == 0);
    CHECK(is_about(stats_of(budget).live_bytes, 100 * COUNT(kept)));
    CHECK(stats_of(budget).allocated_bytes == 130 * COUNT(kept));
    std::thread([] {
        for (size_t i = 0; i < COUNT(kept); i++) i % 2 ? ndalloc_free(kept[i]) : ndalloc_free_sized(kept[i], 100);
    }).join();
    CHECK(stats_of(budget).live_bytes == 0 && is_about(stats_of(budget).peak_bytes, 100 * COUNT(kept)));
    ndalloc_budget_release(budget);
}

static void passing_a_cap_fails_the_scope_and_not_the_allocation(void) {
    ndalloc_budget *tenant = ndalloc_budget_new("tenant", 8 * MIB), *request = ndalloc_budget_new("request", MIB);
    ndalloc_scope *outer = ndalloc_budget_enter(tenant), *inner = ndalloc_budget_enter(request);
    ndalloc_budget_release(request);
    CHECK(ndalloc_budget_check(NULL) == 0);
    void *block = ndalloc_malloc(2 * MIB);
    CHECK(block && ndalloc_budget_check(NULL) == ENOMEM && ndalloc_budget_leave(inner) == ENOMEM);
    CHECK(ndalloc_budget_check(tenant) == 0 && ndalloc_budget_leave(outer) == 0);
    CHECK(stats_of(tenant).live_bytes / MIB == 2);
    ndalloc_budget_release(tenant);
    ndalloc_free(block);
}

static void the_guard_covers_new_if_malloc_is_replaced(void) {
    ndalloc_budget *budget = ndalloc_budget_new("request", 4 * MIB);
    const bool is_replaced = getenv("LD_PRELOAD");
    std::vector<std::string> rows;
    try {
        ndalloc::budget_scope scope(budget);
        for (; rows.size() < 10000; scope.check()) rows.emplace_back(1000, 'x');
    } catch (const std::bad_alloc &) {
        CHECK(is_about(rows.size() * 1000, 4 * MIB));
    }
    CHECK((rows.size() < 10000) == is_replaced && ndalloc_budget_check(NULL) == 0);
    rows = std::vector<std::string>();
    CHECK(stats_of(budget).live_bytes == 0);
}

static void null_and_a_full_limit_do_no_harm(void) {
    REFUSED(ndalloc_budget_new(NULL, 1), EINVAL);
    CHECK(ndalloc_budget_leave(ndalloc_budget_enter(NULL)) == 0 && stats_of(NULL).peak_bytes == 0);
    ndalloc_budget_release(NULL);
    ndalloc_set_limit(8 * MIB);
    while (ndalloc_malloc(48)) {}
    CHECK(ndalloc_pressure() > 0.9);
    for (int i = 0; i < 1000; i++) CHECK(ndalloc_budget_enter(ndalloc_budget_new("late", MIB)));
}

RUN_TESTS(TEST(blocks_are_charged_until_any_thread_frees_them),
          TEST(passing_a_cap_fails_the_scope_and_not_the_allocation),
          TEST(the_guard_covers_new_if_malloc_is_replaced), TEST(null_and_a_full_limit_do_no_harm))
