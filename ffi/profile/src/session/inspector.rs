//! Looks at what the program's threads are running, for memory whose line is not known yet.

use std::cmp::min;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use rustc_hash::FxHashMap;

use super::running::{Profile, current};
use super::signal::Signal;
use crate::lines::{Activity, Frame, Site, StackId, if_attached};
use crate::recorder::ThreadId;

/// A thread is busy if it has used this fraction of a core since the last look.
const BUSY: f64 = 0.1;

/// Functions that are looked up in advance. A look must not import anything, or call a replacement
/// that the program has patched in.
struct Calls {
    current_frames: Py<PyAny>,
    /// `pthread_getcpuclockid` and `clock_gettime`, where Python has them.
    clock: Option<(Py<PyAny>, Py<PyAny>)>,
}

static CALLS: PyOnceLock<Calls> = PyOnceLock::new();
/// The address of the main interpreter, the only one that can load this module.
static INTERPRETER: OnceLock<usize> = OnceLock::new();

pub(super) fn prepare(py: Python<'_>) -> PyResult<()> {
    // SAFETY: the thread is attached, so it has an interpreter.
    INTERPRETER.get_or_init(|| unsafe { ffi::PyInterpreterState_Get() }.expose_provenance());
    let find = || {
        let time = py.import("time")?;
        let function = |name| time.getattr(name).ok().map(Bound::unbind);
        Ok(Calls {
            current_frames: py.import("sys")?.getattr("_current_frames")?.unbind(),
            clock: function("pthread_getcpuclockid").zip(function("clock_gettime")),
        })
    };
    CALLS.get_or_try_init(py, find).map(drop)
}

pub(super) fn is_free_threaded() -> bool {
    Python::version_str().contains("free-threading")
}

/// Python's record of the inspector's thread. Without one, each look would have to allocate its own,
/// and Python crashes if it cannot.
pub(super) struct ThreadState(*mut ffi::PyThreadState);

impl ThreadState {
    pub fn new() -> Option<Self> {
        let interpreter = ptr::with_exposed_provenance_mut(*INTERPRETER.get()?);
        // SAFETY: the interpreter outlives a profile's threads, and the call needs no GIL.
        let state = unsafe { ffi::PyThreadState_New(interpreter) };
        (!state.is_null()).then(|| Self(state))
    }
}

impl Drop for ThreadState {
    fn drop(&mut self) {
        // SAFETY: the state belongs to this thread. It is cleared while attached and deleted
        // afterwards, as Python requires.
        unsafe {
            if Python::try_attach(|_| ffi::PyThreadState_Clear(self.0)).is_some() {
                ffi::PyThreadState_Delete(self.0);
            }
        }
    }
}

/// The inspector thread's loop: one look each time it is woken, until it is stopped.
pub(super) fn run(profile: &'static Profile, signal: &Signal, state: Option<ThreadState>) {
    let Some(_state) = state else {
        return;
    };
    let (mut inspector, is_free_threaded) = (Inspector::default(), is_free_threaded());
    while signal.wait() {
        if is_free_threaded {
            // With no GIL to hold another thread still, only that thread can read its frames.
            if !IS_PENDING.swap(true, Relaxed) && !call_on_main_thread(look_on_main_thread) {
                IS_PENDING.store(false, Relaxed);
            }
        } else {
            Python::try_attach(|_| if_attached(|py| inspector.look(py, profile)));
        }
    }
}

/// Has the main thread run `call` between two bytecode instructions. False if Python's queue is
/// full.
pub(super) fn call_on_main_thread(call: extern "C" fn(*mut c_void) -> c_int) -> bool {
    // SAFETY: `Py_AddPendingCall` may be called from any thread while the interpreter runs, and a
    // profile ends before the interpreter does.
    unsafe { ffi::Py_AddPendingCall(Some(call), ptr::null_mut()) == 0 }
}

/// Whether a look is already in Python's queue of pending calls, which is small and shared. It
/// guards no other memory.
static IS_PENDING: AtomicBool = AtomicBool::new(false);

extern "C" fn look_on_main_thread(_: *mut c_void) -> c_int {
    IS_PENDING.store(false, Relaxed);
    if_attached(|py| current().map(|profile| look_now(py, profile)));
    0
}

/// Takes a sample, and charges all memory that has no line yet to the calling thread's line.
pub(super) fn look_now(_: Python<'_>, profile: &Profile) {
    let site = profile.lines.site();
    profile.recorder(|recorder| {
        recorder.sample(&profile.moving);
        recorder.place(&FxHashMap::default(), site);
    });
}

/// What the last look found of one thread.
#[derive(Clone, Copy)]
struct Seen {
    stack: StackId,
    cpu_seconds: f64,
    /// The last look that found it busy, or somewhere new.
    active: Instant,
}

#[derive(Default)]
struct Inspector {
    threads: FxHashMap<ThreadId, Seen>,
    last_look: Option<Instant>,
}

impl Inspector {
    fn look(&mut self, py: Python<'_>, profile: &Profile) -> Option<()> {
        // Dropping code objects can run callbacks, which could let other threads run. So do it
        // before reading their frames.
        profile.lines.tidy(py);
        let calls = CALLS.get(py)?;
        let frames = calls.current_frames.bind(py).call0().ok()?;
        let mut sites = FxHashMap::default();
        for (thread, frame) in frames.cast::<PyDict>().ok()? {
            // SAFETY: the values are frames, and their threads stand still while we hold the GIL.
            let site = profile.lines.site_of(unsafe { Frame::new(frame) }?)?;
            sites.insert(thread.extract().ok()?, site);
        }
        let busiest = self.busiest(&sites, |thread| {
            let (clock_of, time) = calls.clock.as_ref().filter(|_| sites.len() > 1)?;
            let clock = clock_of.bind(py).call1((thread,)).ok()?;
            time.bind(py).call1((clock,)).ok()?.extract().ok()
        });
        profile.recorder(|recorder| {
            // Sample again, because the call that held the GIL until now may have allocated more.
            recorder.sample(&profile.moving);
            recorder.place(&sites, busiest.unwrap_or(recorder.last_site));
        })
    }

    /// The site of the most recently active thread, of those that run the user's code and are not
    /// waiting for another. That thread is either working, or has called a library whose own
    /// threads are.
    fn busiest(
        &mut self,
        sites: &FxHashMap<ThreadId, Site>,
        cpu_seconds: impl Fn(ThreadId) -> Option<f64>,
    ) -> Option<Site> {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.threads));
        let elapsed = (now - self.last_look.replace(now).unwrap_or(now)).as_secs_f64();
        let ranked = sites.iter().map(|(&thread, &site)| {
            let (before, cpu_seconds) = (earlier.get(&thread), cpu_seconds(thread).unwrap_or(0.0));
            let used = cpu_seconds - before.map_or(0.0, |before| before.cpu_seconds);
            let idle = before.filter(|before| before.stack == site.stack && used < BUSY * elapsed);
            let seen = Seen {
                stack: site.stack,
                cpu_seconds,
                active: idle.map_or(now, |before| before.active),
            };
            self.threads.insert(thread, seen);
            let microseconds = (used * 1e6) as u64;
            (
                (
                    min(site.doing, Activity::Library),
                    seen.active,
                    microseconds,
                ),
                site,
            )
        });
        ranked.max_by_key(|&(rank, _)| rank).map(|(_, site)| site)
    }
}
