/* A library to open with RTLD_DEEPBIND. */
#include <stdbool.h>
#include <stdlib.h>

void *deep_allocate(size_t size) { return malloc(size); }

bool deep_frees_with(void (*function)(void *)) { return function == free; }
