/* Put in front of each C test under qemu-user, where /proc describes the emulator's process. */
#include "check.h"

/* The emulator has one thread of its own. */
#define thread_count() (thread_count() - 1)

/* The emulator's translated code grows by a huge page at a time. Only its mapping is writable and executable. */
static inline size_t translated_bytes(void) {
    /* It must not call malloc, which is under test. */
    static char text[1 << 20];
    int smaps = open("/proc/self/smaps", O_RDONLY);
    CHECK(smaps >= 0);
    size_t length = 0;
    for (ssize_t got; (got = read(smaps, text + length, sizeof text - 1 - length)) > 0;) length += got;
    close(smaps);
    text[length] = 0;
    const char *code = strstr(text, " rwxp ");
    return code ? strtoul(strstr(code, "Rss:") + strlen("Rss:"), NULL, 10) * KIB : 0;
}
/* A forked test also maps the emulator's own file again, as it runs. */
#define resident_bytes() (resident_bytes() - translated_bytes() - process_status("\nRssFile:") * KIB)

static inline bool cannot_be_emulated(const char *name) {
    /* The emulator drops this advice. */
    return !strcmp(name, "huge_pages_are_asked_for_only_if_allowed")
           /* It drops a limit on address space too, so this would take all the memory there is. */
           || !strcmp(name, "shrinking_needs_no_memory")
           /* The emulator keeps memory for each thread that has ended. */
           || !strcmp(name, "short_threads_leave_nothing_behind");
}

/* One at a time: emulated, they would hold each other up until they were taken for deadlocked. */
static inline int run_emulated(const char *file, const struct test *tests, size_t count) {
    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        printf(cannot_be_emulated(tests[i].name) ? "skipped: %s\n" : "%s, ", tests[i].name);
        fflush(stdout);
        if (!cannot_be_emulated(tests[i].name)) failures += run_tests(file, &tests[i], 1);
    }
    return failures != 0;
}
#define run_tests run_emulated
