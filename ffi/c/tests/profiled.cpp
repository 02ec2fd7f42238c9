// A program that knows nothing of the profile. Each function holds 16 MB. With an argument, it forks a
// child that holds more, and both wait until their standard input ends.
#include <ndalloc.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#define EACH for (int i = 0; i < 16000; i++)
#define KEPT extern "C" __attribute__((noinline)) void

static void *volatile kept;

KEPT by_malloc() { EACH kept = malloc(1000); }
KEPT by_realloc() { EACH kept = realloc(calloc(1, 10), 1000); }
KEPT by_new() { EACH kept = new char[1000]; }
KEPT by_the_library() { EACH kept = ndalloc_malloc(1000); }
KEPT by_a_heap(ndalloc_heap *heap) { EACH kept = ndalloc_heap_malloc(heap, 1000); }
KEPT by_the_child() { EACH kept = malloc(1000); }

KEPT holds_nothing() {
    ndalloc_heap *heap = ndalloc_heap_new(SIZE_MAX);
    kept = ndalloc_heap_realloc(heap, ndalloc_heap_malloc(heap, 1000000), 16000000);
    ndalloc_heap_destroy(heap);
    EACH ndalloc_free_sized(ndalloc_malloc(1000), 1000), free(malloc(1000));
}

int main(int count, char **) {
    by_malloc();
    by_realloc();
    std::thread(by_new).join();
    by_the_library();
    by_a_heap(ndalloc_heap_new(SIZE_MAX));
    holds_nothing();
    if (chdir("/") != 0) return 1;
    if (count > 1) {
        if (fork() == 0) by_the_child();
        for (char byte; read(0, &byte, 1) > 0;) {}
        wait(NULL);
        _exit(0);
    }
}
