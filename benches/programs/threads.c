/* What a call of the allocator costs while other threads make the same calls.
 *
 *     LD_PRELOAD=target/release/libndalloc_malloc.so target/bench/threads replace 33K-256K 2
 *
 * It prints the threads' CPU time over their number of steps, as JSON. Only the first byte of each
 * block is written, so the time is the allocator's and not the memory's. */
#include "bench.h"
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

enum { BLOCKS = 8, MAX_THREADS = 1024, MAX_BATCH = 256, MAILBOX_BATCHES = 4 };
/* Steps between two looks at the phase. */
enum { ROUND = 16 };
/* Keeps what two threads write out of one pair of cache lines. */
#define APART _Alignas(128)

struct worker {
    APART uint64_t random;
    char *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    struct worker *next;
    pthread_t thread;
    size_t steps;
    double seconds, waited;
    /* Batches of blocks from the thread before this one, and how many were put in and taken out. */
    APART char *mailbox[MAILBOX_BATCHES][MAX_BATCH];
    APART atomic_size_t sent;
    APART atomic_size_t received;
};

static struct worker workers[MAX_THREADS];
static size_t low, high;
static size_t (*run_round)(struct worker *);
/* These publish no data, so any ordering would do. */
APART static _Atomic enum { WARMING, TIMING, DONE } phase;
APART static atomic_size_t warm_threads;

static size_t random_size(struct worker *self) { return low + random_below(&self->random, high - low + 1); }

static char *touched(char *block) {
    CHECK(block);
    *block = 1;
    return block;
}

/* Each pattern does a round of steps, and gives their number. */

static size_t replace(struct worker *self) {
    for (int i = 0; i < ROUND; i++) {
        char **block = &self->blocks[random_below(&self->random, BLOCKS)];
        free(*block);
        *block = touched(malloc(random_size(self)));
    }
    return ROUND;
}

static size_t replace_zeroed(struct worker *self) {
    for (int i = 0; i < ROUND; i++) {
        char **block = &self->blocks[random_below(&self->random, BLOCKS)];
        free(*block);
        *block = calloc(1, random_size(self));
        CHECK(*block && **block == 0);
        touched(*block);
    }
    return ROUND;
}

static size_t grow(struct worker *self) {
    for (int i = 0; i < ROUND; i++) {
        size_t slot = random_below(&self->random, BLOCKS), size = self->sizes[slot];
        size += 1 + random_below(&self->random, size / 2);
        if (size > high || !self->blocks[slot]) {
            free(self->blocks[slot]);
            self->blocks[slot] = touched(malloc(size = low));
        } else {
            self->blocks[slot] = realloc(self->blocks[slot], size);
            CHECK(self->blocks[slot] && *self->blocks[slot] == 1);
        }
        self->sizes[slot] = size;
    }
    return ROUND;
}

static size_t double_vector(struct worker *self) {
    for (int i = 0; i < ROUND; i++) {
        size_t wanted = random_size(self), capacity;
        char *vector = touched(malloc(64));
        while ((capacity = malloc_usable_size(vector)) < wanted) {
            vector = realloc(vector, 2 * capacity < wanted ? 2 * capacity : wanted);
            CHECK(vector && *vector == 1);
        }
        free(vector);
    }
    return ROUND;
}

/* Waits, off the clock, until another thread moves `counter` on. False if the run ends first. */
static bool wait_while_equal(struct worker *self, atomic_size_t *counter, size_t value) {
    if (*counter != value) return true;
    double start = cpu_time();
    while (*counter == value && phase != DONE) sched_yield();
    self->waited += cpu_time() - start;
    return *counter != value;
}

static size_t hand_over(struct worker *self) {
    /* Long enough to hide the cost of the mailbox, yet with only a few MiB on the way. */
    size_t batch = 4 * MIB / high;
    batch = batch < 4 ? 4 : batch > MAX_BATCH ? MAX_BATCH : batch;
    struct worker *next = self->next;
    size_t sent = next->sent, received = self->received;

    if (!wait_while_equal(self, &next->received, sent - MAILBOX_BATCHES)) return 0;
    for (size_t i = 0; i < batch; i++) next->mailbox[sent % MAILBOX_BATCHES][i] = touched(malloc(random_size(self)));
    next->sent = sent + 1;
    /* Stay a batch ahead, so that neither thread need wait for the other. */
    if (sent == 0 || !wait_while_equal(self, &self->sent, received)) return 0;
    for (size_t i = 0; i < batch; i++) free(self->mailbox[received % MAILBOX_BATCHES][i]);
    self->received = received + 1;
    return batch;
}

static const struct {
    const char *name, *step;
    size_t (*run_round)(struct worker *);
} patterns[] = {
    {"replace", "free one of the thread's 8 blocks at random, and malloc another", replace},
    {"calloc", "the same, with calloc", replace_zeroed},
    {"realloc", "grow one of 8 blocks by up to half; past the band, start it again", grow},
    {"handoff", "malloc a block for the next thread, and free one from the thread before", hand_over},
    {"vector", "double a block from 64 bytes with malloc_usable_size and realloc, and free it", double_vector},
};

/* New threads can share a core for longer than a run lasts, and then they never contend. The thread
 * does not stay pinned, because an allocator may count the cores that it is allowed. */
static void move_to_core(size_t number) {
    cpu_set_t allowed, one;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    number %= CPU_COUNT(&allowed);
    CPU_ZERO(&one);
    for (int core = 0; CPU_COUNT(&one) == 0; core++)
        if (CPU_ISSET(core, &allowed) && number-- == 0) CPU_SET(core, &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0 && sched_setaffinity(0, sizeof allowed, &allowed) == 0);
}

static void *work(void *argument) {
    struct worker *self = argument;
    move_to_core(self - workers);
    /* Warm until the caches are full, or for 20 ms where calls are slow. */
    for (size_t steps = 0; steps < 10000 && cpu_time() < 0.02;) steps += run_round(self);
    warm_threads++;
    while (phase == WARMING) run_round(self);

    self->waited = 0;
    double start = cpu_time();
    do self->steps += run_round(self);
    while (phase == TIMING);
    self->seconds = cpu_time() - start - self->waited;
    return NULL;
}

static int usage(void) {
    fprintf(stderr, "usage: threads PATTERN SIZE[-SIZE] THREADS [MILLISECONDS]\n"
                    "Sizes go up to 1G, as in 33K-256K, and threads up to %d. One step of each pattern:\n",
            MAX_THREADS);
    for (size_t i = 0; i < COUNT(patterns); i++) fprintf(stderr, "  %-8s %s\n", patterns[i].name, patterns[i].step);
    return 2;
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5) return usage();
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (!strcasecmp(argv[1], patterns[i].name)) run_round = patterns[i].run_round;
    char *band = argv[2];
    low = high = parse_size(&band);
    if (*band == '-') band++, high = parse_size(&band);
    int threads = atoi(argv[3]), milliseconds = argc == 5 ? atoi(argv[4]) : 200;
    if (!run_round || *band || !low || low > high || high > 1024 * MIB) return usage();
    if (threads < 1 || threads > MAX_THREADS || milliseconds < 1) return usage();

    for (int i = 0; i < threads; i++) {
        workers[i].random = i + 1;
        workers[i].next = &workers[(i + 1) % threads];
        CHECK((errno = pthread_create(&workers[i].thread, NULL, work, &workers[i])) == 0);
    }
    while (warm_threads < (size_t)threads) usleep(1000);
    phase = TIMING;
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
    phase = DONE;

    double seconds = 0, steps = 0;
    for (int i = 0; i < threads; i++) {
        CHECK((errno = pthread_join(workers[i].thread, NULL)) == 0);
        seconds += workers[i].seconds;
        steps += workers[i].steps;
    }
    CHECK(steps > 0);
    printf("{\"ns\": %.2f, \"steps\": %.0f}\n", seconds / steps * 1e9, steps);
}
