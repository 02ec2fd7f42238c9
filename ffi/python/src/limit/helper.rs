//! A short-lived thread that takes the GIL for an allocator. The allocator's own thread may hold a
//! lock for which the GIL's holder is waiting, or may be in the middle of Python's own work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ndalloc::entry::PastLimits;
use pyo3::prelude::*;

use crate::interpreter::{is_attached, thread_state};

/// Waits are counted in steps, so that they do not run out while the whole process is stopped.
const STEP: Duration = Duration::from_micros(500);
/// How long a thread without the GIL waits for the helper.
const PATIENCE: usize = 4000;
/// How long a thread with the GIL waits. After Python's switch interval of 5 ms, the helper has asked
/// for the GIL, and gets it before the thread runs any more Python code.
const HANDOVER: usize = 60;

/// There is one helper at a time.
static IS_BUSY: AtomicBool = AtomicBool::new(false);

struct Busy;

impl Drop for Busy {
    fn drop(&mut self) {
        IS_BUSY.store(false, Relaxed);
    }
}

/// A forked child has none of its parent's threads.
pub(super) fn after_fork() {
    drop(Busy);
}

fn wait(steps: usize, mut is_done: impl FnMut() -> bool) -> bool {
    for _ in 0..steps {
        if is_done() {
            return true;
        }
        thread::sleep(STEP);
    }
    is_done()
}

/// Starts `job`, and waits for it as long as is safe. If another job is in the way, it may never run.
pub(super) fn run(job: impl FnOnce(Python<'_>) + Send + 'static) {
    // Another helper cannot finish while we hold the GIL. A thread that Python does not know may be
    // the helper itself, which is starting.
    let can_wait = !is_attached() && thread_state().is_some();
    let steps = if can_wait { PATIENCE } else { 0 };
    if !wait(steps, || !IS_BUSY.swap(true, Relaxed)) {
        return;
    }
    let (busy, has_started) = (Busy, Arc::new(AtomicBool::new(false)));
    let run = {
        let has_started = has_started.clone();
        move || {
            let _past_limits = PastLimits::begin();
            has_started.store(true, Relaxed);
            Python::try_attach(|py| {
                job(py);
                // Before the GIL goes, so that the thread that we served can have another helper at once.
                drop(busy);
            });
        }
    };
    // Finalizers run on it, so it gets the stack of a Python thread.
    let builder = thread::Builder::new().stack_size(8 << 20);
    if let Ok(helper) = builder.name("ndalloc-limit".into()).spawn(run) {
        wait(PATIENCE, || has_started.load(Relaxed));
        let steps = if is_attached() { HANDOVER } else { PATIENCE };
        wait(steps, || helper.is_finished());
    }
}
