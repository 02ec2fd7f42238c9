/* ndalloc: budgets, hooks, the heap profile and checked mode. For C99 and later, and C++.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * They see the blocks of the ndalloc_* functions and of buffers, on every thread. If libndalloc_malloc.so
 * replaces malloc(), budgets and the profile see its blocks too. */
#ifndef NDALLOC_TRACK_H
#define NDALLOC_TRACK_H

#include "ndalloc.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Budgets --------------------------------------------------------------------------------- */

/* A cap on the memory of one request, tenant or job. Any number of threads may be inside it at once. */
typedef struct ndalloc_budget ndalloc_budget;
typedef struct ndalloc_scope ndalloc_scope;

/* Copies the name, which labels the budget in a heap profile. A cap of SIZE_MAX only measures. A NULL
 * name gives NULL, with errno EINVAL. */
ndalloc_budget *ndalloc_budget_new(const char *name, size_t cap);

/* The budget's scopes and blocks stay valid. Ignores NULL. */
void ndalloc_budget_release(ndalloc_budget *budget);

/* What the calling thread allocates from now on is charged to the budget, and to any that the thread is
 * already inside, until it is freed. Passing a cap makes no allocation fail. NULL gives NULL. */
ndalloc_scope *ndalloc_budget_enter(const ndalloc_budget *budget);

/* Ends the calling thread's innermost scope, which must be this one. Returns what
 * ndalloc_budget_check(NULL) would have. Ignores NULL. */
int ndalloc_budget_leave(ndalloc_scope *scope);

/* Returns ENOMEM if the budget, or one that the calling thread is inside, is over its cap. A scope whose
 * own allocation passed a cap keeps failing. Otherwise returns 0. The budget may be NULL. */
int ndalloc_budget_check(const ndalloc_budget *budget);

/* At the sizes asked for, within 5% or 1 MiB. Later versions may add fields at the end. */
typedef struct ndalloc_budget_stats {
    uint64_t live_bytes;
    uint64_t peak_bytes;
    uint64_t allocated_bytes; /* freed or not */
} ndalloc_budget_stats;

/* Pass sizeof *out. Fields that the library does not know become 0, as all do for a NULL budget. */
void ndalloc_budget_get_stats(const ndalloc_budget *budget, ndalloc_budget_stats *out, size_t sizeof_out);

/* How full the process is: 0 is empty, and 1 is at ndalloc's limit or the container's. */
double ndalloc_pressure(void);

/* ---- Hooks ----------------------------------------------------------------------------------- */

/* Later versions may add fields at the end. */
typedef struct ndalloc_allocation {
    void *address;
    size_t size;        /* as asked for; the usable size where the call does not say, as in ndalloc_free */
    size_t usable_size; /* what the block can hold */
} ndalloc_allocation;

/* Any function may be NULL. They run on the thread that calls the allocator, and may allocate and free;
 * no hook is called for those calls, or for requests that fail. They must return normally, must
 * not take a lock under which other code allocates, and must not use data that the interrupted code may
 * be using. Later versions may add fields at the end. */
typedef struct ndalloc_hook_functions {
    void *ctx;
    /* Before the block is handed out. */
    void (*allocated)(void *ctx, const ndalloc_allocation *block);
    /* After a resize. If the block moved, no other thread has been given the old address yet. */
    void (*reallocated)(void *ctx, const ndalloc_allocation *from, const ndalloc_allocation *to);
    /* Before the block is freed. */
    void (*freed)(void *ctx, const ndalloc_allocation *block);
    /* Once, when the hook has been removed and its last call has returned. */
    void (*on_unused)(void *ctx);
} ndalloc_hook_functions;

typedef struct ndalloc_hook ndalloc_hook;

/* Copies *functions; pass sizeof *functions. Failure is NULL, with errno EBUSY if there are 16 hooks
 * already, or EINVAL for NULL or a size that is too small; on_unused is then not called. */
ndalloc_hook *ndalloc_hook_add(const ndalloc_hook_functions *functions, size_t sizeof_functions);

/* Waits for the hook's calls in progress, on all threads. From inside a hook it does not wait, and only
 * on_unused says when they are over. Ignores NULL. */
void ndalloc_hook_remove(ndalloc_hook *hook);

/* ---- Heap profile ---------------------------------------------------------------------------- */

typedef struct ndalloc_profile ndalloc_profile;

/* Starts sampling: on average, one allocation and its stack for every interval bytes allocated. 0 means
 * the default, 4 MiB. Failure is NULL, with errno EBUSY if a profile is running, or EINVAL for an
 * interval of more than 64 MiB. */
ndalloc_profile *ndalloc_profile_start(size_t interval);

/* Estimates of what was allocated since the start. Later versions may add fields at the end. */
typedef struct ndalloc_profile_totals {
    uint64_t allocated_blocks; /* freed or not */
    uint64_t allocated_bytes;
    uint64_t live_blocks; /* not yet freed */
    uint64_t live_bytes;
} ndalloc_profile_totals;

/* Pass sizeof *out. Writes just that many bytes; fields that the library does not know become 0, as all
 * do for a NULL profile. */
void ndalloc_profile_get_totals(const ndalloc_profile *profile, ndalloc_profile_totals *out,
                                size_t sizeof_out);

/* Writes the profile as it stands, in the gzipped format of the pprof tool. The profile keeps running.
 * Returns 0, or the errno of what failed. */
int ndalloc_profile_save(const ndalloc_profile *profile, const char *path);

/* Returns the bytes that ndalloc_profile_save would write, and puts their number in *size. Free them with
 * ndalloc_free. Failure is NULL, with errno. */
void *ndalloc_profile_to_pprof(const ndalloc_profile *profile, size_t *size);

/* Ends the profile and forgets it. Ignores NULL. */
void ndalloc_profile_stop(ndalloc_profile *profile);

/* ---- Checked mode ---------------------------------------------------------------------------- */

/* Whether the process was started with NDALLOC_CHECK=1, or NDALLOC_CHECK=leaks. */
bool ndalloc_is_checked(void);

/* In checked mode, examines every block of this library now, and stops the program with a report if one
 * is damaged. Otherwise it does nothing. */
void ndalloc_check(void);

#ifdef __cplusplus
}

#include <new>

namespace ndalloc {

/* The calling thread is inside the budget for as long as this lives. */
class budget_scope {
public:
    explicit budget_scope(const ndalloc_budget *budget) noexcept : scope_(ndalloc_budget_enter(budget)) {}
    ~budget_scope() { ndalloc_budget_leave(scope_); }
    budget_scope(const budget_scope &) = delete;
    budget_scope &operator=(const budget_scope &) = delete;

    bool is_over() const noexcept { return ndalloc_budget_check(nullptr) != 0; }
#ifdef __cpp_exceptions
    void check() const {
        if (is_over()) throw std::bad_alloc();
    }
#endif

private:
    ndalloc_scope *scope_;
};

} /* namespace ndalloc */
#endif

#endif
