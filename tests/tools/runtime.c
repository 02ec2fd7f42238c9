/* A small array runtime, with a bug for each name that main accepts. It gets its arrays from malloc, or as
 * -DBLOCKS, -DHANDLER, -DBUFFERS or -DHEAP says. Each line that a report must name is marked with a comment. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined BLOCKS
#include <ndalloc.h>
#define NEW(length) ndalloc_malloc((length) * sizeof(double))
#define DELETE(array) ndalloc_free(array)
#elif defined HANDLER
#include <ndalloc.h>
#define NEW(length) ndalloc_default_handler()->allocator.malloc(NULL, (length) * sizeof(double))
#define DELETE(array) ndalloc_default_handler()->allocator.free(NULL, array, 0)
#elif defined BUFFERS
#include <ndalloc.h>
#define NEW(length) ndalloc_buffer_empty(NDALLOC_FLOAT64, 1, &(length))
#define DELETE(array) ndalloc_buffer_release(array)
#define DATA(array) ndalloc_buffer_data(array)
#elif defined HEAP
#include <ndalloc.h>
static ndalloc_heap *heap;
#define NEW(length) ndalloc_heap_malloc(heap = ndalloc_heap_new(SIZE_MAX), (length) * sizeof(double))
#define DELETE(array) ndalloc_heap_free(heap, array)
#else
#define NEW(length) malloc((length) * sizeof(double))
#define DELETE(array) free(array)
#endif
#ifndef DATA
#define DATA(array) (array)
#endif

static size_t length;
static volatile double sink;

static void *make(void) {
    return NEW(length); /* allocates */
}

static void drop(void *array) {
    DELETE(array); /* frees */
}

static volatile double *data(void *array) { return DATA(array); }

static void overflow_read(void *array) {
    sink = data(array)[length];
    drop(array);
}

static void overflow_write(void *array) {
    data(array)[length] = 1;
    drop(array);
}

static void read_after_free(void *array) {
    volatile double *elements = data(array);
    drop(array);
    sink = elements[length - 1];
}

static void write_after_free(void *array) {
    volatile double *elements = data(array);
    drop(array);
    elements[length - 1] = 1;
}

static void uninitialised_read(void *array) {
    if (data(array)[0] > 0) sink = 1;
    drop(array);
}

static void leak(void *array) { (void)array; }

static void double_free(void *array) {
    drop(array);
    drop(array);
}

static void *write_first(void *array) {
    data(array)[0] = 1;
    return NULL;
}

/* The pause lets the thread go first, and orders nothing. */
static void race(void *array) {
    pthread_t thread;
    pthread_create(&thread, NULL, write_first, array);
    usleep(100000);
    write_first(array);
    pthread_join(thread, NULL);
    drop(array);
}

static void (*bug)(void *array);

/* On a thread, whose stack and registers go with it, so that no stale pointer hides a leak. */
static void *run(void *unused) {
    bug(make());
    return unused;
}

int main(int count, char **arguments) {
#define BUG(name) {#name, name}
    static const struct {
        const char *name;
        void (*function)(void *);
    } bugs[] = {BUG(overflow_read),      BUG(overflow_write), BUG(read_after_free), BUG(write_after_free),
                BUG(uninitialised_read), BUG(leak),           BUG(double_free),     BUG(race)};
    if (count != 3) return 2;
    for (size_t i = 0; i < sizeof bugs / sizeof *bugs; i++)
        if (strcmp(bugs[i].name, arguments[1]) == 0) bug = bugs[i].function;
    length = strtoul(arguments[2], NULL, 10);
    pthread_t thread;
    return !bug || pthread_create(&thread, NULL, run, NULL) || pthread_join(thread, NULL);
}
