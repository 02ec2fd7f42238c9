//! Starts the background thread from inside an allocation: without waiting for the program, and without
//! passing on the priority or the cores of whichever thread happened to be calling.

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

/// The sweep needs little, but a wrapped `madvise` runs on this stack too.
const STACK: usize = MIB;

/// For a C library that does not say how much of a stack the thread-local variables take.
const USUAL_STACK: usize = 8 * MIB;

/// A thread gets ready within microseconds, and is dropped as soon after it has left. If its id still exists
/// after this long, we assume that it was reused.
const PATIENCE: Duration = Duration::from_millis(250);

/// Whether the background thread gives up its file descriptors in order to read the RSS. Then it must not
/// become the last thread of the process, on which the C library runs `exit`.
pub(crate) const WATCHING_CLOSES_FILES: bool = true;

/// How long to wait for the thread to leave. `None` is for as long as it takes.
pub(crate) const LONGEST_WAIT: Option<Duration> = None;

type LeastStack = unsafe extern "C" fn(*const pthread_attr_t) -> usize;

/// What [`prepare`] found out.
struct Facts {
    load_lock: Option<LoadLock>,
    /// glibc's `__libc_single_threaded`, from 2.32.
    single_threaded: Option<NonNull<AtomicU8>>,
    /// glibc takes the program's thread-local variables out of each new stack.
    least_stack: Option<LeastStack>,
    scheduling: Scheduling,
}

// SAFETY: the pointers lead to a mutex and an atomic of the C library's, which any thread may use.
unsafe impl Send for Facts {}
// SAFETY: as above.
unsafe impl Sync for Facts {}

static FACTS: OnceLock<Facts> = OnceLock::new();

/// The id of the last thread that was started, or 0 until it is ready. It guards no other memory.
static LAST_THREAD: Futex = Futex::new();

/// The id of the thread that started it. There is one start at a time, and `pthread_create` orders this.
static CREATOR: AtomicI32 = AtomicI32::new(0);

struct Scheduling {
    policy: c_int,
    nice: c_int,
    cores: Option<cpu_set_t>,
}

impl Scheduling {
    /// Of the thread with this id, or with 0 of the caller.
    fn of(thread: c_int) -> Self {
        // SAFETY: zeros are an empty set, and the calls write nothing but that set.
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
    // SAFETY: the call has no arguments and cannot fail.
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
        // SAFETY: glibc defines it with the type of this field.
        least_stack: unsafe {
            mem::transmute::<Option<NonNull<c_void>>, Option<LeastStack>>(least_stack)
        },
        scheduling,
    });
}

/// True if the C library does not say.
pub(crate) fn has_had_threads() -> bool {
    // SAFETY: it is a byte of the C library's, which is never unloaded.
    let has_had = |flag: NonNull<AtomicU8>| unsafe { flag.as_ref() }.load(Relaxed) == 0;
    FACTS
        .get()
        .is_some_and(|facts| facts.single_threaded.is_none_or(has_had))
}

/// Runs `job` on a new thread that takes no signals. False if that cannot be done now. The C library
/// allocates to do so.
pub(crate) fn spawn(job: fn(Privileges)) -> bool {
    // A thread of ours may call the heap again as it ends, but has no file descriptors to pass on.
    let is_ours = LAST_THREAD.load(Relaxed) == thread_id() as u32;
    let Some(facts) = FACTS.get().filter(|_| !is_ours) else {
        return false;
    };
    // Its predecessor may not have ended yet, and nobody would know to wait for that one.
    wait_until_gone();
    unix::with_signals_blocked(|| {
        let started = match facts.load_lock {
            Some(lock) => lock.try_with(|| create(facts, job)) == Some(true),
            None => create(facts, job),
        };
        // The program's next call may be `setuid`.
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
    // SAFETY: the attributes are initialised first, and the thread is used only once it has been created
    // and until it is detached. `begin` takes its argument for what it is.
    unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        let stack = facts.least_stack.map(|least| least(attributes) + STACK);
        libc::pthread_attr_setstacksize(attributes, stack.unwrap_or(USUAL_STACK));
        if inherited.policy != wanted.policy {
            // A thread that may not leave the idle policy cannot create ours, and another will.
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
        // Not left to the thread itself: on a real-time creator's core it might never run.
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

/// Waits until the kernel no longer counts the last thread, which has been told to leave.
pub(crate) fn wait_until_gone() {
    let thread = LAST_THREAD.load(Relaxed);
    // SAFETY: signal 0 only asks whether the thread exists.
    let exists = || unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) == 0 };
    if thread != 0 {
        let deadline = Os.now() + PATIENCE;
        while keeping_errno(exists) && Os.now() < deadline {
            Futex::new().wait(0, Some(Duration::from_micros(20)));
        }
        _ = LAST_THREAD.compare_exchange(thread, 0, Relaxed, Relaxed);
    }
}

/// In a child, where the last thread was the parent's.
pub(crate) fn forget() {
    LAST_THREAD.store(0, Relaxed);
}
