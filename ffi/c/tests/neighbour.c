/* Linked with both libndalloc.a and neighbour.rs. */
#include "check.h"
#include <ndalloc.h>

bool neighbour_catches_its_panic(void);

static void both_libraries_work(void) {
    CHECK(ndalloc_owns(ndalloc_malloc(1)) && neighbour_catches_its_panic());
}

RUN_TESTS(TEST(both_libraries_work))
