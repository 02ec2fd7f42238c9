/* ndalloc: hooks, the heap profile and checked mode. For C99 and later, and C++.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Hooks and the profile see the blocks of the ndalloc_* functions and of buffers, on every thread.
 * They do not see malloc(), even when libndalloc_malloc.so is preloaded. */
#ifndef NDALLOC_TRACK_H
#define NDALLOC_TRACK_H

#include "ndalloc.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Hooks ----------------------------------------------------------------------------------- */

/* Later versions may add fields at the end. */
typedef struct ndalloc_allocation {
    void *address;
    size_t size;        /* as asked for; the usable size where the call does not say, as in ndalloc_free */
    size_t usable_size; /* what the block can hold */
} ndalloc_allocation;

/* Any function may be NULL. They run on the thread that calls the allocator, and may allocate and free;
 * no hook is called for those calls, or for requests that fail. They must return normally, and must
 * not take a lock under which other code allocates. Later versions may add fields at the end. */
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
#endif

#endif
