/* A program with one thread gives up privileges, or enters namespaces, while the background thread runs. */
#include "guest.h"
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define NOBODY 65534

static void start_as_root(const char *test) {
    skip_unless(getuid() == 0, test);
    free_much();
    CHECK(thread_count() == 2);
}

/* By the system call, as libcap does. Either all that is permitted becomes effective, or nothing is left. */
static void set_capabilities(bool keep) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    CHECK(syscall(SYS_capget, &header, sets) == 0);
    for (int i = 0; i < 2; i++) sets[i].effective = sets[i].permitted = keep ? sets[i].permitted : 0;
    CHECK(syscall(SYS_capset, &header, sets) == 0);
}

static bool thread_is_gone_or_shows(const char *line) {
    char text[4096];
    return !read_status(background_thread(), text) || strstr(text, line);
}

static bool thread_has_no_capability(void) { return thread_is_gone_or_shows("CapPrm:\t0000000000000000"); }

static void root_is_dropped_for_good(void) {
    start_as_root(__func__);
    CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    CHECK(setuid(0) == -1 && errno == EPERM);
    /* The first call makes the thread leave. glibc passes over a thread that has begun to exit, so if we were
     * slow with the others, it is listed with its old privileges for a moment. */
    pid_t thread = background_thread();
    if (!thread_is_gone_or_shows("Uid:\t65534\t65534\t65534") || !thread_has_no_capability())
        EVENTUALLY(background_thread() != thread);
    check_that_memory_returns();
}

static void root_is_dropped_with_capabilities_kept(void) {
    start_as_root(__func__);
    CHECK(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 && setresuid(NOBODY, NOBODY, NOBODY) == 0);
    set_capabilities(true);
    CHECK(setresgid(NOBODY, NOBODY, NOBODY) == 0 && setgroups(0, NULL) == 0);
    set_capabilities(false);
    check_that_memory_returns();
}

static void *free_much_and_stay(void *unused) {
    free_much();
    for (;;) pause();
    return unused;
}

static void *drop_root(void *unused) {
    CHECK(setgid(NOBODY) == 0 && setuid(NOBODY) == 0 && setuid(0) == -1);
    return unused;
}

/* The thread that started ours repeats the call at once, and so loses its capabilities before ours looks. */
static void root_is_dropped_by_the_main_thread_when_another_started_ours(void) {
    skip_unless(getuid() == 0, __func__);
    start_thread(free_much_and_stay, NULL);
    EVENTUALLY(background_thread());
    drop_root(NULL);
    EVENTUALLY(thread_has_no_capability());
}

static void root_is_dropped_by_another_thread_than_the_main_one(void) {
    start_as_root(__func__);
    join_thread(start_thread(drop_root, NULL));
    EVENTUALLY(thread_has_no_capability());
}

static void change_of_user_fails_cleanly_once_capabilities_are_dropped(void) {
    start_as_root(__func__);
    set_capabilities(false);
    CHECK(setuid(NOBODY) == -1 && errno == EPERM);
}

/* With an idle time of an hour, nothing else would make the thread leave. */
static void thread_leaves_once_root_is_dropped_by_the_system_call(void) {
    start_as_root(__func__);
    CHECK(syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY) == 0);
    EVENTUALLY(thread_count() == 1 && resident_bytes() < 16 * MIB);
}

static void effective_user_goes_back_and_forth(void) {
    start_as_root(__func__);
    for (int round = 0; round < 20; round++) {
        release(allocate(96 * MIB));
        CHECK(seteuid(NOBODY) == 0 && seteuid(0) == 0);
    }
}

static void enter_user_namespace(void) { _exit(unshare(CLONE_NEWUSER) != 0); }

/* Only as `malloc` do we hear of these calls. */
static void before_a_call_for_one_thread(void) {
    free_much();
    CHECK(thread_count() == 2);
#ifdef LINKED
    ndalloc_set_helper_thread(false);
#endif
}

static void unshare_finds_one_thread(void) {
    /* Containers often forbid namespaces, but this much is allowed to any process with one thread. */
    int flags = finish_child(start_child(enter_user_namespace)) == 0 ? CLONE_NEWUSER : CLONE_THREAD;
    skip_unless(unshare(0) == 0, __func__);
    before_a_call_for_one_thread();
    CHECK(unshare(flags) == 0);
}

static void setns_finds_one_thread(void) {
    int own = open("/proc/self/ns/mnt", O_RDONLY);
    skip_unless(setns(own, CLONE_NEWNS) == 0, __func__);
    before_a_call_for_one_thread();
    CHECK(setns(own, CLONE_NEWNS) == 0);
}

static void no_thread_escapes_a_ban_on_new_privileges(void) {
    before_a_call_for_one_thread();
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && thread_is_gone_or_shows("NoNewPrivs:\t1"));
}

int main(int count, char **arguments) {
    static const struct test with_any_idle_time[] = {
        TEST(root_is_dropped_by_the_main_thread_when_another_started_ours),
        TEST(root_is_dropped_by_another_thread_than_the_main_one),
        TEST(change_of_user_fails_cleanly_once_capabilities_are_dropped),
        TEST(thread_leaves_once_root_is_dropped_by_the_system_call), TEST(effective_user_goes_back_and_forth),
        TEST(unshare_finds_one_thread), TEST(setns_finds_one_thread), TEST(no_thread_escapes_a_ban_on_new_privileges)};
    static const struct test with_rest[] = {TEST(root_is_dropped_for_good), TEST(root_is_dropped_with_capabilities_kept)};
    if (count == 2 && !strcmp(arguments[1], "rest")) return run_tests(__FILE__, with_rest, COUNT(with_rest));
    return run_tests(__FILE__, with_any_idle_time, COUNT(with_any_idle_time));
}
