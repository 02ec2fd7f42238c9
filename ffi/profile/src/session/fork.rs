//! Stops our threads for a fork, because Python warns of forking with threads.

use std::ffi::{c_int, c_void};
use std::ptr;

use parking_lot::Mutex;
use pyo3::prelude::*;

use super::inspector::call_on_main_thread;
use super::running::sessions;
use super::threads::Session;
use crate::lines::Frames;

/// The sessions whose threads are held, each with the depth of the Python stack that forked. Only a
/// program with one thread adds to it.
static HELD: Mutex<Vec<(&'static Session, usize)>> = Mutex::new(Vec::new());

fn depth() -> usize {
    // SAFETY: the frames are dropped at once.
    unsafe { Frames::of_this_thread() }.map_or(0, Iterator::count)
}

/// If the program has threads of its own, we do nothing: it gets the warning anyway, and we must not
/// release the GIL to them in the middle of the fork's handlers.
#[pyfunction]
pub(crate) fn profile_before_fork(py: Python<'_>) -> PyResult<()> {
    if sessions().next().is_some() && py.import("_thread")?.call_method0("_count")?.eq(0)? {
        HELD.lock()
            .retain(|(session, _)| session.recording.is_of_this_process());
        for session in sessions() {
            session.hold_threads(py);
            HELD.lock().push((session, depth()));
        }
    }
    Ok(())
}

/// Python may count the threads after this call, so ours wait until `os.fork()` has returned.
#[pyfunction]
pub(crate) fn profile_after_fork(py: Python<'_>) {
    extern "C" fn release_if_returned(_: *mut c_void) -> c_int {
        // If the stack is deeper than at the fork, we are still in another module's fork handler.
        let is_deeper = HELD
            .lock()
            .iter()
            .any(|&(_, forked_at)| depth() > forked_at);
        if !(is_deeper && call_on_main_thread(release_if_returned, ptr::null_mut())) {
            Python::try_attach(release);
        }
        0
    }
    if !HELD.lock().is_empty() && !call_on_main_thread(release_if_returned, ptr::null_mut()) {
        release(py);
    }
}

fn release(py: Python<'_>) {
    let held = std::mem::take(&mut *HELD.lock());
    for (session, _) in held {
        if session.recording.is_of_this_process() {
            session.release_threads(py);
        }
    }
}
