//! A profile's two threads, the watcher's loop, and how both keep out of the way of a fork.

use std::ffi::{c_int, c_void};
use std::iter::successors;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ndalloc::entry::PastLimits;
use pyo3::prelude::*;

use super::inspector::{self, ThreadState};
use super::running::{Profile, current, lock};
use super::signal::Signal;
use crate::lines::{Frame, if_attached};
use crate::os::QuietThread;

/// The time between samples. Growth at the end of a line can be charged to the next line for up to
/// this long. Sampling faster would not help, because Python switches the GIL at the same interval.
const TICK: Duration = Duration::from_millis(5);
/// The longest time between samples, when they are costly.
const SLOWEST_TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Threads {
    /// Locked only while detached, as its holder may be waiting for the inspector to get the GIL.
    state: Mutex<State>,
    /// Whether our threads were stopped for a fork, and the depth of the Python stack that forked.
    /// Only the program's one thread uses these, so `Relaxed` is enough.
    is_forking: AtomicBool,
    fork_depth: AtomicUsize,
}

#[derive(Default)]
struct Signals {
    watcher: Signal,
    inspector: Signal,
}

#[derive(Default)]
struct State {
    running: Option<(Arc<Signals>, [Option<QuietThread>; 2])>,
    /// The threads run only while this is 0. A fork adds one while it lasts, and the end of the
    /// profile adds one for good.
    holds: usize,
}

impl State {
    /// Where the system allows no thread, samples are taken only at frees and at the end.
    fn start(&mut self, profile: &'static Profile) {
        if self.holds == 0 && self.running.is_none() {
            // The C library and Python abort if they cannot allocate what a thread needs.
            let _past = PastLimits::begin();
            let signals = Arc::<Signals>::default();
            let (inspectors, watchers) = (signals.clone(), signals.clone());
            let inspect = move |state| inspector::run(profile, &inspectors.inspector, state);
            let watch = move || watch(profile, &watchers);
            let inspector = QuietThread::spawn("ndalloc-inspect", ThreadState::new, inspect);
            // SAFETY: the watcher runs only our code, which opens each file that it uses.
            let watcher = unsafe { QuietThread::spawn_with_own_files("ndalloc-watch", watch) };
            self.running = Some((signals, [watcher, inspector]));
        }
    }

    fn hold(&mut self) {
        self.holds += 1;
        if let Some((signals, threads)) = self.running.take() {
            signals.watcher.stop();
            signals.inspector.stop();
            threads.into_iter().flatten().for_each(QuietThread::join);
        }
    }
}

impl Profile {
    pub(super) fn start_threads(&'static self, py: Python<'_>) {
        py.detach(|| lock(&self.threads.state).start(self));
    }

    pub(super) fn end_threads(&self, py: Python<'_>) {
        py.detach(|| lock(&self.threads.state).hold());
    }
}

fn watch(profile: &'static Profile, signals: &Signals) {
    let mut tick = TICK;
    while signals.watcher.sleep(tick) {
        profile.recorder(|recorder| {
            let start = Instant::now();
            recorder.sample(&profile.moving);
            recorder.watcher_pace.ran_since(start);
            if recorder.needs_look() {
                // The inspector misses this if it is still at the last look.
                signals.inspector.wake();
            }
            tick = recorder.watcher_pace.rest().clamp(TICK, SLOWEST_TICK);
        });
        if profile.saver(|saver| saver.save_if_due(profile)) == Some(false) {
            signals.inspector.stop();
            inspector::call_on_main_thread(end_unwanted);
            return;
        }
    }
}

/// Ends the profile in a worker that has outlived its parent's profile.
extern "C" fn end_unwanted(_: *mut c_void) -> c_int {
    let end = |py: Python<'_>| {
        py.import("ndalloc._profile.process")?
            .call_method0("leave")
            .map(drop)
    };
    Python::try_attach(|py| end(py).map_err(|error| error.write_unraisable(py, None)));
    0
}

fn depth() -> usize {
    if_attached(|py| Some(successors(Frame::innermost(py), Frame::caller).count())).unwrap_or(0)
}

/// Stops our threads before a fork, because Python warns of forking with threads. If the program
/// has threads of its own, we do nothing: it gets the warning anyway, and we must not release the
/// GIL to them in the middle of the fork's handlers.
#[pyfunction]
pub(crate) fn profile_before_fork(py: Python<'_>) -> PyResult<()> {
    if let Some(profile) = current()
        && py.import("_thread")?.call_method0("_count")?.eq(0)?
    {
        profile.threads.fork_depth.store(depth(), Relaxed);
        profile.end_threads(py);
        profile.threads.is_forking.store(true, Relaxed);
    }
    Ok(())
}

#[pyfunction]
pub(crate) fn profile_after_fork(py: Python<'_>) {
    if let Some(profile) = current()
        && profile.threads.is_forking.swap(false, Relaxed)
    {
        py.detach(|| lock(&profile.threads.state).holds -= 1);
        // Python may count the threads after this call, so ours wait until `os.fork()` has returned.
        if !start_later() {
            profile.start_threads(py);
        }
    }
}

fn start_later() -> bool {
    extern "C" fn start_if_returned(_: *mut c_void) -> c_int {
        if let Some(profile) = current() {
            // If the stack is deeper than at the fork, we are still in another module's fork
            // handler.
            if depth() <= profile.threads.fork_depth.load(Relaxed) || !start_later() {
                Python::try_attach(|py| profile.start_threads(py));
            }
        }
        0
    }
    inspector::call_on_main_thread(start_if_returned)
}
