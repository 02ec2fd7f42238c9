/* What the tests of the background thread share. They run preloaded, or with -DLINKED on the C library. */
#ifndef GUEST_H
#define GUEST_H

#include "check.h"
#include <dirent.h>

#ifdef LINKED
#include <ndalloc.h>
#define allocate ndalloc_malloc
#define release ndalloc_free
#else
#define allocate malloc
#define release free
#endif

static inline void *filled(size_t size) { return memset(allocate(size), 1, size); }

/* Enough to start the background thread in any process. */
static inline void free_much(void) { release(filled(96 * MIB)); }

/* Reads a thread's status into `text`. False if it is gone. */
static inline bool read_status(pid_t thread, char text[4096]) {
    sprintf(text, "/proc/self/task/%d/status", thread);
    int file = open(text, O_RDONLY);
    ssize_t length = file < 0 ? -1 : read(file, text, 4095);
    close(file);
    text[length > 0 ? length : 0] = 0;
    return length > 0;
}

/* Its id, or 0 if there is none. */
static inline pid_t background_thread(void) {
    char text[4096];
    pid_t found = 0;
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    for (struct dirent *task; (task = readdir(tasks));)
        if (read_status(atoi(task->d_name), text) && strstr(text, "ndalloc-sweep")) found = atoi(task->d_name);
    closedir(tasks);
    return found;
}

/* With no further call to the allocator. */
static inline void check_that_memory_returns(void) {
    size_t resident = resident_bytes();
    free_much();
    EVENTUALLY(resident_bytes() < resident + 8 * MIB);
}

#endif
