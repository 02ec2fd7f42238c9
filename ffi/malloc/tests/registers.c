/* A library whose constructor waits for a thread that registers fork handlers, and frees much. */
#include "guest.h"

static void nothing(void) {}

static void *set_up(void *unused) {
    CHECK(pthread_atfork(nothing, nothing, nothing) == 0 && setgid(getgid()) == 0);
    free_much();
    return unused;
}

__attribute__((constructor)) static void on_load(void) { join_thread(start_thread(set_up, NULL)); }
