//! A session, its two threads, and the watcher's loop.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ndalloc::entry::PastLimits;
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::inspector::{self, ThreadState, call_on_main_thread};
use super::saver::Saver;
use super::signal::Signal;
use crate::os::{QuietThread, sigterm};
use crate::recorder::MEASURING_RESTS;
use crate::recording::Recording;
use crate::sharing::Role;
use crate::throttle::Throttle;

/// The time between measurements. Estimated growth at the end of a line can be charged to the next
/// line for up to this long. Measuring faster would not help, because Python switches the GIL at the
/// same interval.
pub(super) const TICK: Duration = Duration::from_millis(5);
/// The longest time between measurements, when they are costly.
const SLOWEST_TICK: Duration = Duration::from_millis(500);

/// One profile of this process.
pub(crate) struct Session {
    pub recording: Recording,
    /// None once it has ended. An allocation only ever tries this lock.
    pub saver: Mutex<Option<Box<Saver>>>,
    /// Locked only while detached, as its holder may be waiting for the inspector to get the GIL.
    threads: Mutex<Threads>,
}

#[derive(Default)]
struct Signals {
    watcher: Signal,
    inspector: Signal,
}

#[derive(Default)]
struct Threads {
    running: Option<(Arc<Signals>, [Option<QuietThread>; 2])>,
    /// Whether they have been asked for.
    are_wanted: bool,
    /// They run only while this is 0. A fork adds one while it lasts, and the end of the profile
    /// adds one for good.
    holds: usize,
}

impl Threads {
    /// Where the system allows no thread, the process is measured only at frees and at the end.
    fn start_if_free(&mut self, session: &'static Session) {
        if self.are_wanted && self.holds == 0 && self.running.is_none() {
            // The C library and Python abort if they cannot allocate what a thread needs.
            let _past = PastLimits::begin();
            let signals = Arc::<Signals>::default();
            let (inspectors, watchers) = (signals.clone(), signals.clone());
            let inspect =
                move |state| inspector::run(&session.recording, &inspectors.inspector, state);
            let watch = move || session.watch(&watchers);
            let inspector = QuietThread::spawn("ndalloc-inspect", ThreadState::new, inspect);
            // SAFETY: the watcher runs only our code, which opens each file that it uses.
            let watcher = unsafe { QuietThread::spawn_with_own_files("ndalloc-watch", watch) };
            self.running = Some((signals, [watcher, inspector]));
        }
    }
}

impl Session {
    pub(super) fn new(recording: Recording, saver: Saver) -> Self {
        Self {
            recording,
            saver: Mutex::new(Some(Box::new(saver))),
            threads: Mutex::default(),
        }
    }

    fn threads<T: Send>(&self, py: Python<'_>, action: impl FnOnce(&mut Threads) -> T + Send) -> T {
        py.detach(|| action(&mut self.threads.lock()))
    }

    pub(super) fn start_threads(&'static self, py: Python<'_>) {
        self.threads(py, |threads| {
            threads.are_wanted = true;
            threads.start_if_free(self);
        });
    }

    /// For an allocation, inside which Python may hold a lock that a new thread needs. False if
    /// Python's queue is full.
    pub(super) fn start_threads_soon(&'static self) -> bool {
        extern "C" fn start(session: *mut c_void) -> c_int {
            // SAFETY: the argument is a session, and those are never freed.
            let session = unsafe { &*session.cast::<Session>() };
            if session.recording.is_of_this_process() {
                Python::try_attach(|py| session.start_threads(py));
            }
            0
        }
        call_on_main_thread(start, ptr::from_ref(self).cast_mut().cast())
    }

    pub(super) fn hold_threads(&self, py: Python<'_>) {
        self.threads(py, |threads| {
            threads.holds += 1;
            if let Some((signals, threads)) = threads.running.take() {
                signals.watcher.stop();
                signals.inspector.stop();
                threads.into_iter().flatten().for_each(QuietThread::join);
            }
        });
    }

    pub(super) fn release_threads(&'static self, py: Python<'_>) {
        self.threads(py, |threads| {
            threads.holds -= 1;
            threads.start_if_free(self);
        });
    }

    pub fn has_watcher(&self, py: Python<'_>) -> bool {
        self.threads(py, |threads| {
            threads.holds > 0 || matches!(threads.running, Some((_, [Some(_), _])))
        })
    }

    fn try_saver<T>(&self, action: impl FnOnce(&mut Saver) -> T) -> Option<T> {
        self.saver.try_lock()?.as_deref_mut().map(action)
    }

    pub(super) fn tell_parent(&self) {
        // The watcher may be sending older figures.
        while self.recording.role != Role::Parent && self.saver.is_locked() {
            std::thread::yield_now();
        }
        self.try_saver(|saver| saver.tell_parent(&self.recording));
    }

    /// False if this is a child whose parent's profile is over. It is then asked to end.
    pub(super) fn save_if_due(&self) -> bool {
        let is_wanted = self.try_saver(|saver| saver.save_if_due(&self.recording)) != Some(false);
        if !is_wanted {
            call_on_main_thread(end_unwanted, ptr::null_mut());
        }
        is_wanted
    }

    fn watch(&self, signals: &Signals) {
        let (recording, mut throttle) = (&self.recording, Throttle::new(MEASURING_RESTS));
        while (signals.watcher).sleep(throttle.rest().clamp(TICK, SLOWEST_TICK)) {
            let scan = recording.scan(false);
            let needs_inspection = recording.recorder(|recorder| {
                let start = Instant::now();
                recorder.measure(scan);
                throttle.ran_since(start);
                recorder.needs_inspection()
            });
            if needs_inspection == Some(true) || recording.lines.needs_tidying() {
                // The inspector misses this if it is still at the last inspection.
                signals.inspector.wake();
            }
            if sigterm::has_come()
                && let Some(saver) = self
                    .saver
                    .lock()
                    .take_if(|saver| saver.last_words.is_some())
            {
                sigterm::die_saying(saver.finish_alone(recording));
            }
            if !self.save_if_due() {
                return signals.inspector.stop();
            }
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
