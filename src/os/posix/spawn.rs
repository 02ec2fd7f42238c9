//! Starts the background thread, and waits for it to be gone.

use super::{Privileges, keeping_errno};
use crate::os::{Futex, unix};
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;
use std::{mem, ptr};

pub(crate) use crate::os::absent::has_closed_files;

/// How long to wait for the thread to leave. `None` is for as long as it takes.
pub(crate) const LONGEST_WAIT: Option<Duration> = None;

/// A thread that has been told to leave ends within microseconds, if it is scheduled.
const PATIENCE: Duration = Duration::from_millis(250);

/// How many background threads have not yet stored themselves in [`FINISHED`]. The decrement is
/// `Release`, and pairs with the `Acquire` in [`wait_until_gone`].
static RUNNING: Futex = Futex::new();

/// The last thread to finish, or 0. Whoever swaps it out joins or detaches it.
static FINISHED: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn prepare() {}

/// Always true, because the C library does not say.
pub(crate) fn has_had_threads() -> bool {
    true
}

/// Runs `job` on a new thread that takes no signals. False if that cannot be done now.
pub(crate) fn spawn(job: fn(Privileges)) -> bool {
    RUNNING.fetch_add(1, Relaxed);
    // SAFETY: the call writes only to `thread`, and `run` expects a `fn(Privileges)`, which `job`
    // is.
    let error = unix::with_signals_blocked(|| unsafe {
        let mut thread = mem::zeroed();
        libc::pthread_create(&mut thread, ptr::null(), run, job as *mut c_void)
    });
    if error != 0 {
        RUNNING.fetch_sub(1, Relaxed);
    }
    error == 0
}

extern "C" fn run(job: *mut c_void) -> *mut c_void {
    super::flavor::name_thread(c"ndalloc-sweep");
    // SAFETY: `job` is the function that was given to `spawn`. The thread that is swapped out has been
    // neither joined nor detached, and now nobody else can do either.
    unsafe {
        mem::transmute::<*mut c_void, fn(Privileges)>(job)(Privileges);
        if let earlier @ 1.. = FINISHED.swap(unix::thread_name(), AcqRel) {
            libc::pthread_detach(earlier as _);
        }
    }
    RUNNING.fetch_sub(1, Release);
    ptr::null_mut()
}

/// Waits until the last thread, which has been told to leave, has ended.
pub(crate) fn wait_until_gone() {
    if let running @ 1.. = RUNNING.load(Acquire) {
        RUNNING.wait(running, Some(PATIENCE));
    }
    if let thread @ 1.. = FINISHED.swap(0, AcqRel) {
        // SAFETY: we swapped `thread` out of `FINISHED`, so nobody else has joined or detached it,
        // or can.
        keeping_errno(|| unsafe { libc::pthread_join(thread as _, ptr::null_mut()) });
    }
}

/// Forgets the parent's background threads, in a forked child.
pub(crate) fn forget() {
    RUNNING.store(0, Relaxed);
    FINISHED.store(0, Relaxed);
}
