/* The part of check.h that asks Windows about this process, and makes others. */
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <fcntl.h>
#include <process.h>
#include <psapi.h>
#include <tlhelp32.h>

typedef intptr_t child_t;

static inline size_t resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters;
    CHECK(GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters));
    return counters.WorkingSetSize;
}

static inline size_t thread_count(void) {
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    THREADENTRY32 thread;
    size_t count = 0;
    thread.dwSize = sizeof thread;
    for (BOOL found = Thread32First(snapshot, &thread); found; found = Thread32Next(snapshot, &thread))
        count += thread.th32OwnerProcessID == GetCurrentProcessId();
    CloseHandle(snapshot);
    return count;
}

static inline void *forbidden_pages(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS); }

/* A child is this program run again. Its argument is where its work lies in the program. */
static inline void work_if_child(void) {
    if (__argc == 2) {
        ((void (*)(void))((uintptr_t)GetModuleHandleA(NULL) + strtoul(__argv[1], NULL, 10)))();
        exit(0);
    }
}

static inline child_t start_child(void (*work)(void)) {
    char place[32];
    snprintf(place, sizeof place, "%lu", (unsigned long)((uintptr_t)work - (uintptr_t)GetModuleHandleA(NULL)));
    child_t child = _spawnl(_P_NOWAIT, _pgmptr, "test", place, NULL);
    CHECK(child != -1);
    return child;
}

/* The exit status. A child that has not ended after 60 s is deadlocked, and is killed. */
static inline int finish_child(child_t child) {
    DWORD status = 1;
    if (WaitForSingleObject((HANDLE)child, 60000) == WAIT_OBJECT_0) GetExitCodeProcess((HANDLE)child, &status);
    else TerminateProcess((HANDLE)child, 1);
    CloseHandle((HANDLE)child);
    return (int)status;
}

static inline void prepare_for_abort(int ends[2]) { CHECK(_pipe(ends, 4096, _O_BINARY) == 0); }

static inline bool was_skipped(int status) { return status == SKIPPED; }

/* Rust aborts with __fastfail. */
static inline bool was_aborted(int status) { return (DWORD)status == STATUS_STACK_BUFFER_OVERRUN; }
