/* The least that a `malloc` can do, to preload as a yardstick: a free list for each thread and size, and a
 * bump pointer over huge pages. It checks nothing and never gives memory back. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { STEP = 16, LARGEST_STEPPED = 1024, SLAB = 64 << 10, LISTS = LARGEST_STEPPED / STEP + 64 };
#define SPACE (64ul << 30)

static char *space;
static _Atomic size_t used;
static uint8_t list_of_slab[SPACE / SLAB];
/* The first word of a free block points to the next. */
static __thread __attribute__((tls_model("initial-exec"))) void *heads[LISTS];

/* Larger sizes are rounded up to a power of two. */
static size_t list_for(size_t size) {
    if (__builtin_expect(size <= LARGEST_STEPPED, 1)) return (size + STEP - 1) / STEP;
    return LISTS - __builtin_clzl(size - 1);
}

static size_t size_of(size_t list) {
    if (list > LARGEST_STEPPED / STEP) return 1ul << (list - LARGEST_STEPPED / STEP);
    return list ? list * STEP : STEP;
}

static size_t list_of(void *block) { return list_of_slab[((char *)block - space) / SLAB]; }

/* Cuts a new slab into blocks, lists all but the first, and gives that one. */
static __attribute__((noinline)) void *refill(size_t list) {
    if (!space) { /* The first call comes before there is a second thread. */
        space = mmap(0, SPACE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (space == MAP_FAILED) __builtin_trap();
        madvise(space, SPACE, MADV_HUGEPAGE);
    }
    size_t size = size_of(list), bytes = size > SLAB ? size : SLAB, end = used += bytes;
    if (end > SPACE) return 0;
    char *slab = space + end - bytes;
    list_of_slab[(end - bytes) / SLAB] = list;
    for (char *block = slab + (bytes / size - 1) * size; block > slab; block -= size)
        *(void **)block = heads[list], heads[list] = block;
    return slab;
}

void *malloc(size_t size) {
    size_t list = list_for(size);
    void **block = heads[list];
    if (!block) return refill(list);
    heads[list] = *block;
    return block;
}

void free(void *block) {
    if (!block) return;
    void **head = &heads[list_of(block)];
    *(void **)block = *head;
    *head = block;
}

void *calloc(size_t count, size_t size) {
    void *block = malloc(count * size);
    return block ? memset(block, 0, count * size) : 0;
}

void *realloc(void *block, size_t size) {
    if (!block) return malloc(size);
    size_t room = size_of(list_of(block));
    if (size <= room) return block;
    void *moved = malloc(size);
    if (moved) memcpy(moved, block, room), free(block);
    return moved;
}
