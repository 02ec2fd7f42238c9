//! Starts the background thread from inside an allocation. The start never waits for a lock that
//! the program holds, and the new thread does not inherit the caller's priority or CPU affinity.

use super::loader::LoadLock;
use super::privileges::{self, Privileges};
use super::{Os, find_symbol, keeping_errno};
use crate::address::MIB;
use crate::os::{Futex, System, unix};
use libc::{c_int, c_void, cpu_set_t, pthread_attr_t};
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

/// The sweep needs little stack, but a program's wrapper of `madvise` runs on it too.
const STACK: usize = MIB;

/// The stack size if the C library does not say how much of a stack TLS takes.
const USUAL_STACK: usize = 8 * MIB;

/// How long to wait for a thread to start, or for its tid to vanish after it exits. Both normally
/// take microseconds. If the tid still exists after this long, we assume that it was reused.
const PATIENCE: Duration = Duration::from_millis(250);

/// How long to wait for the thread to leave. `None` is for as long as it takes.
pub(crate) const LONGEST_WAIT: Option<Duration> = None;

type LeastStack = unsafe extern "C" fn(*const pthread_attr_t) -> usize;

/// What [`prepare`] found out.
struct Facts {
    load_lock: Option<LoadLock>,
    /// glibc's `__libc_single_threaded`, from 2.32.
    single_threaded: Option<NonNull<AtomicU8>>,
    /// glibc's `__pthread_get_minstack`, which includes the TLS that glibc takes out of each new
    /// stack.
    least_stack: Option<LeastStack>,
    scheduling: Scheduling,
}

// SAFETY: the pointers lead to a mutex and a flag in the C library, which any thread may use, and
// the other fields never change.
unsafe impl Send for Facts {}
// SAFETY: the pointers lead to a mutex and a flag in the C library, which any thread may use, and
// the other fields never change.
unsafe impl Sync for Facts {}

static FACTS: OnceLock<Facts> = OnceLock::new();

/// The tid of the last background thread, or 0 until it is ready. It guards no other memory.
static LAST_THREAD: Futex = Futex::new();

/// The tid of the thread that started it. Only one start runs at a time, and `pthread_create`
/// orders the store before the load.
static CREATOR: AtomicI32 = AtomicI32::new(0);

struct Scheduling {
    policy: c_int,
    nice: c_int,
    cores: Option<cpu_set_t>,
}

impl Scheduling {
    /// The scheduling of the thread with this tid, or of the caller for 0.
    fn of(thread: c_int) -> Self {
        // SAFETY: all zeros is an empty `cpu_set_t`, and the calls write only to `cores`.
        unsafe {
            let mut cores: cpu_set_t = mem::zeroed();
            let known = libc::sched_getaffinity(thread, size_of_val(&cores), &mut cores) == 0;
            Self {
                policy: libc::syscall(libc::SYS_sched_getscheduler, thread) as c_int,
                nice: libc::getpriority(libc::PRIO_PROCESS, thread as _),
                cores: known.then_some(cores),
            }
        }
    }
}

fn thread_id() -> c_int {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as c_int }
}

/// Looks up what [`spawn`] needs, and notes how the main thread is scheduled. Call it at load time: it
/// takes the loader's locks.
pub(crate) fn prepare() {
    let mut scheduling = keeping_errno(|| Scheduling::of(super::process_id() as c_int));
    if ![libc::SCHED_BATCH, libc::SCHED_IDLE].contains(&scheduling.policy) {
        scheduling.policy = libc::SCHED_OTHER;
    }
    let least_stack = find_symbol(c"__pthread_get_minstack");
    _ = FACTS.set(Facts {
        load_lock: LoadLock::find(),
        single_threaded: find_symbol(c"__libc_single_threaded").map(NonNull::cast),
        // SAFETY: glibc's `__pthread_get_minstack` has the type `LeastStack`, and a missing symbol
        // stays `None`.
        least_stack: unsafe {
            mem::transmute::<Option<NonNull<c_void>>, Option<LeastStack>>(least_stack)
        },
        scheduling,
    });
}

/// Whether the process has ever had a second thread. If the C library does not say, we assume so.
pub(crate) fn has_had_threads() -> bool {
    // SAFETY: it is a byte of the C library's, which is never unloaded.
    let has_had = |flag: NonNull<AtomicU8>| unsafe { flag.as_ref() }.load(Relaxed) == 0;
    FACTS
        .get()
        .is_some_and(|facts| facts.single_threaded.is_none_or(has_had))
}

/// Whether the caller is the background thread, which may have no standard error.
pub(crate) fn has_closed_files() -> bool {
    LAST_THREAD.load(Relaxed) == thread_id() as u32
}

/// Runs `job` on a new thread that has all signals blocked. False if that cannot be done now.
/// `pthread_create` allocates.
pub(crate) fn spawn(job: fn(Privileges)) -> bool {
    // The background thread may call the heap as it exits. It must not start its successor, which
    // would inherit its empty table of file descriptors.
    let Some(facts) = FACTS.get().filter(|_| !has_closed_files()) else {
        return false;
    };
    // Wait for the previous thread now, because `LAST_THREAD` remembers only one tid.
    wait_until_gone();
    unix::with_signals_blocked(|| {
        let started = match facts.load_lock {
            Some(lock) => lock.try_with(|| create(facts, job)) == Some(true),
            None => create(facts, job),
        };
        // The program's next call may be `setuid`, so wait until the new thread has blocked
        // `SIGSETXID`.
        if started && privileges::caller_has_any() {
            LAST_THREAD.wait(0, Some(PATIENCE));
        }
        started
    })
}

/// Scheduling is set only where it differs from the caller's, as a seccomp filter may forbid the calls.
fn create(facts: &Facts, job: fn(Privileges)) -> bool {
    let (wanted, inherited) = (&facts.scheduling, Scheduling::of(0));
    let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    CREATOR.store(thread_id(), Relaxed);
    // SAFETY: `attributes` is initialised before use. `thread` is used only after `pthread_create`
    // succeeds and until it is detached. `begin` expects a `fn(Privileges)`, which `job` is.
    unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        let stack = facts.least_stack.map(|least| least(attributes) + STACK);
        libc::pthread_attr_setstacksize(attributes, stack.unwrap_or(USUAL_STACK));
        if inherited.policy != wanted.policy {
            // If the caller may not leave `SCHED_IDLE`, `pthread_create` fails, and another thread
            // will try later.
            libc::pthread_attr_setinheritsched(attributes, libc::PTHREAD_EXPLICIT_SCHED);
            libc::pthread_attr_setschedpolicy(attributes, libc::SCHED_OTHER);
            libc::pthread_attr_setschedparam(attributes, &mem::zeroed());
        }
        let error =
            libc::pthread_create(thread.as_mut_ptr(), attributes, begin, job as *mut c_void);
        libc::pthread_attr_destroy(attributes);
        if error != 0 {
            return false;
        }
        // Set the affinity from here. On the core of a real-time creator, the new thread might
        // never run to set its own.
        if let Some((cores, own)) = wanted.cores.as_ref().zip(inherited.cores.as_ref())
            && !libc::CPU_EQUAL(cores, own)
        {
            libc::pthread_setaffinity_np(thread.assume_init(), size_of_val(cores), cores);
        }
        libc::pthread_detach(thread.assume_init());
    }
    true
}

extern "C" fn begin(job: *mut c_void) -> *mut c_void {
    // SAFETY: the name is a C string that fits, and `job` is the function that was given to `spawn`.
    let job = unsafe {
        if let Some(nice) = FACTS.get().map(|facts| facts.scheduling.nice)
            && libc::getpriority(libc::PRIO_PROCESS, 0) != nice
        {
            libc::setpriority(libc::PRIO_PROCESS, 0, nice);
        }
        libc::syscall(
            libc::SYS_prctl,
            libc::PR_SET_NAME,
            c"ndalloc-sweep".as_ptr(),
        );
        mem::transmute::<*mut c_void, fn(Privileges)>(job)
    };
    let privileges = Privileges::following(CREATOR.load(Relaxed));
    LAST_THREAD.store(thread_id() as u32, Relaxed);
    LAST_THREAD.wake_all();
    job(privileges);
    ptr::null_mut()
}

/// Waits until the last background thread, which has been told to exit, is gone from the kernel's
/// list of threads.
pub(crate) fn wait_until_gone() {
    let thread = LAST_THREAD.load(Relaxed);
    // SAFETY: signal 0 only asks whether the thread exists.
    let exists = || unsafe { libc::syscall(libc::SYS_tgkill, unix::process_id(), thread, 0) == 0 };
    if thread != 0 {
        let deadline = Os.now() + PATIENCE;
        while keeping_errno(exists) && Os.now() < deadline {
            Futex::new().wait(0, Some(Duration::from_micros(20)));
        }
        _ = LAST_THREAD.compare_exchange(thread, 0, Relaxed, Relaxed);
    }
}

/// Forgets the parent's background thread, in a forked child.
pub(crate) fn forget() {
    LAST_THREAD.store(0, Relaxed);
}
