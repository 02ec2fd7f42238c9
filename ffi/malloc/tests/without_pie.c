/* A program without PIE that takes the address of `free` has a stub of that name. Runs preloaded. */
#include "guest.h"

static void (*volatile destructor)(void *);

static void a_free_starts_the_background_thread(void) {
    destructor = free;
    destructor(filled(96 * MIB));
    CHECK(thread_count() == 2);
}

RUN_TESTS(TEST(a_free_starts_the_background_thread))
