/* Ordinary programs that an allocator can make far larger or slower than glibc does.
 *
 *     LD_PRELOAD=target/release/libndalloc_malloc.so target/bench/memory stacks
 *
 * At each mark it waits for a line of input, while benches/runner/footprint.py measures it. Its last
 * line has its own figures, as JSON. */
#include "bench.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REST_SECONDS = 3 };

/* It does not allocate, which could wake the allocator whose rest is being measured. */
static void mark(const char *name) {
    char line[64];
    int length = snprintf(line, sizeof line, "mark %s %d\n", name, (int)getpid());
    CHECK(write(1, line, length) == length && read(0, line, 1) >= 0);
}

static size_t status_bytes(const char *field) {
    char text[8192] = {0};
    int file = open("/proc/self/status", O_RDONLY);
    CHECK(file >= 0 && read(file, text, sizeof text - 1) > 0 && close(file) == 0 && strstr(text, field));
    return strtoul(strstr(text, field) + strlen(field), NULL, 10) * KIB;
}

static size_t resident_at_start;

static void rest_and_report(void) {
    sleep(REST_SECONDS);
    mark("rested");
    printf("{\"peak\": %zu}\n", status_bytes("VmHWM:") - resident_at_start);
}

static char *allocated(size_t size) {
    char *block = malloc(size);
    CHECK(block);
    return block;
}

static char *filled(size_t size) { return memset(allocated(size), 1, size); }

static void *mapped(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

/* Frees all but 1 block in 2,000 of 600 MiB, which leaves a few live pages in every huge page. */
static void few_survivors(void) {
    size_t size = 256, count = 600 * MIB / size;
    char **blocks = mapped(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++) blocks[i] = filled(size);
    mark("peak");
    for (size_t i = 0; i < count; i++)
        if (i % 2000) free(blocks[i]);
    CHECK(munmap(blocks, count * sizeof *blocks) == 0);
    rest_and_report();
}

/* Writes the first 16 KiB of 300 buffers of 4 MiB. */
static void receive_buffers(void) {
    for (int i = 0; i < 300; i++) memset(allocated(4 * MIB), 1, 16 * KIB);
    mark("peak");
    rest_and_report();
}

/* Writes the last 24 KiB of 200 stacks of 8 MiB. */
static void stacks(void) {
    for (int i = 0; i < 200; i++) memset(allocated(8 * MIB) + 8 * MIB - 24 * KIB, 1, 24 * KIB);
    mark("peak");
    rest_and_report();
}

/* Writes one byte of 4,000 buffers of 256 KiB, while the program takes page faults elsewhere. */
static void small_buffers(void) {
    for (int i = 0; i < 4000; i++) {
        *allocated(256 * KIB) = 1;
        CHECK(munmap(memset(mapped(160 * KIB), 1, 160 * KIB), 160 * KIB) == 0);
    }
    mark("peak");
    rest_and_report();
}

/* Uses and frees 600 MiB, fills 512 MiB and 40 MiB, and grows the larger block to 1 GiB. */
static void huge_growth(void) {
    free(filled(600 * MIB));
    char *table = filled(512 * MIB);
    filled(40 * MIB);
    CHECK((table = realloc(table, 1024 * MIB)) && table[512 * MIB - 1] == 1);
    mark("peak");
    rest_and_report();
}

/* Uses and frees 300 MiB with all memory locked. */
static void locked(void) {
    CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    char *block = filled(300 * MIB);
    mark("peak");
    free(block);
    rest_and_report();
}

static pthread_barrier_t all_asleep;

static void *work_then_sleep(void *seed) {
    uint64_t random = (uintptr_t)seed;
    char *blocks[64];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = filled(16 + random_below(&random, 2000));
    for (size_t i = 0; i < COUNT(blocks); i += 2) free(blocks[i]);
    pthread_barrier_wait(&all_asleep);
    pause();
    return NULL;
}

/* 1,000 threads each make 64 small blocks, free half, and sleep with 31 MiB live in all. */
static void sleeping_threads(void) {
    pthread_t thread;
    pthread_attr_t small_stack;
    CHECK(pthread_attr_init(&small_stack) == 0 && pthread_attr_setstacksize(&small_stack, 128 * KIB) == 0);
    CHECK(pthread_barrier_init(&all_asleep, NULL, 1001) == 0);
    for (uintptr_t i = 0; i < 1000; i++)
        CHECK((errno = pthread_create(&thread, &small_stack, work_then_sleep, (void *)i)) == 0);
    pthread_barrier_wait(&all_asleep);
    mark("peak");
    rest_and_report();
}

/* Fills 1 GiB with blocks of 2,000 bytes, frees some of them, and times a fork. */
static void fork_after(int (*is_freed)(size_t index, uint64_t *random)) {
    size_t count = 500000;
    uint64_t random = 1;
    char **blocks = mapped(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++) blocks[i] = filled(2000);
    for (size_t i = 0; i < count; i++)
        if (is_freed(i, &random)) free(blocks[i]);
    double start = cpu_time();
    pid_t child = fork();
    double seconds = cpu_time() - start;
    if (child == 0) {
        mark("child");
        _exit(0);
    }
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    printf("{\"time\": %g}\n", seconds);
}

static int three_in_four(size_t index, uint64_t *random) { return (void)index, random_below(random, 4) != 0; }
static int long_runs(size_t index, uint64_t *random) { return (void)random, index % 50000 < 45000; }
static void fork_scattered(void) { fork_after(three_in_four); }
static void fork_runs(void) { fork_after(long_runs); }

/* Times a loop that callocs a block, writes 1 byte for each 256 KiB but at most 20, and frees it. */
static void sparse_loop(size_t size) {
    size_t writes = size < 256 * KIB ? 1 : size > 5 * MIB ? 20 : size / (256 * KIB), rounds = 0;
    uint64_t random = 1;
    double start = cpu_time(), seconds;
    do {
        for (int i = 0; i < 10; i++, rounds++) {
            char *block = calloc(1, size);
            CHECK(block && block[size / 2] == 0);
            for (size_t j = 0; j < writes; j++) block[random_below(&random, size)] = 1;
            free(block);
        }
    } while ((seconds = cpu_time() - start) < 0.05);
    printf("{\"time\": %g, \"peak\": %zu}\n", seconds / rounds, status_bytes("VmHWM:"));
}

static void sparse_loop_after_dense(size_t size) {
    free(filled(size));
    sparse_loop(size);
}

static double slowest;

static void note_call_since(double start) {
    double taken = cpu_time() - start;
    if (taken > slowest) slowest = taken;
}

static char *timed_block(size_t size) {
    double start = cpu_time();
    char *block = allocated(size);
    note_call_since(start);
    return memset(block, 1, size);
}

/* Fills a cache of `total` bytes with entries of about `size`, and evicts nine tenths of them at random. */
static void evict(size_t total, size_t size) {
    size_t count = total / size + 1;
    char **entries = mapped(count * sizeof *entries);
    uint64_t random = 1;
    for (size_t i = 0; i < count; i++) entries[i] = timed_block(size / 2 + random_below(&random, size));
    for (size_t left = count; left > count / 10; left--) {
        size_t victim = random_below(&random, left);
        double start = cpu_time();
        free(entries[victim]);
        note_call_since(start);
        entries[victim] = entries[left - 1];
    }
}

static void report_slowest(void) {
    printf("{\"slowest\": %g, \"peak\": %zu}\n", slowest, status_bytes("VmHWM:"));
}

/* The blocks that follow fit none of the holes. */
static void evict_then_grow(size_t size) {
    evict(400 * MIB, size);
    for (int i = 0; i < 4; i++) timed_block(80 * MIB);
    report_slowest();
}

/* Too little is freed for a background thread, so the calls that follow must return it. */
static void evict_a_little(size_t size) {
    evict(20 * MIB, size);
    for (int i = 0; i < 250; i++, usleep(10000)) timed_block(40 * KIB);
    report_slowest();
}

static const struct {
    const char *name;
    void (*run)(void);
    void (*run_with_size)(size_t);
} workloads[] = {
    {"few-survivors", .run = few_survivors},
    {"receive-buffers", .run = receive_buffers},
    {"stacks", .run = stacks},
    {"small-buffers", .run = small_buffers},
    {"huge-growth", .run = huge_growth},
    {"locked", .run = locked},
    {"sleeping-threads", .run = sleeping_threads},
    {"fork-scattered", .run = fork_scattered},
    {"fork-runs", .run = fork_runs},
    {"evict-then-grow", .run_with_size = evict_then_grow},
    {"evict-a-little", .run_with_size = evict_a_little},
    {"calloc", .run_with_size = sparse_loop},
    {"calloc-after-dense", .run_with_size = sparse_loop_after_dense},
};

int main(int argc, char **argv) {
    size_t size = argc == 3 ? parse_size(&argv[2]) : 0;
    for (size_t i = 0; argc > 1 && i < COUNT(workloads); i++) {
        if (strcasecmp(argv[1], workloads[i].name)) continue;
        if (workloads[i].run && argc == 2) {
            resident_at_start = status_bytes("VmRSS:");
            mark("start");
            return workloads[i].run(), 0;
        }
        if (workloads[i].run_with_size && size && size <= 4096 * MIB && !*argv[2])
            return workloads[i].run_with_size(size), 0;
    }
    fputs("usage: memory WORKLOAD, which is one of these. A size goes up to 4G.\n", stderr);
    for (size_t i = 0; i < COUNT(workloads); i++)
        fprintf(stderr, "  %s%s\n", workloads[i].name, workloads[i].run ? "" : " SIZE");
    return 2;
}
