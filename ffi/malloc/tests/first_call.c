/* Says whether 64 MiB can be had, after an allocation that comes before glibc has set `environ`. */
#include "guest.h"

static void allocate_early(void) { release(allocate(1)); }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = allocate_early;

int main(void) { return puts(allocate(64 * MIB) ? "given" : "refused") < 0; }
