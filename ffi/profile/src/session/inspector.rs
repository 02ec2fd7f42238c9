//! Finds what the program's threads are running, for memory whose line is not known yet.

use std::cmp::min;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use rustc_hash::FxHashMap;

use super::signal::Signal;
use crate::lines::{
    Activity, Detail, Frames, Site, StackId, exported, main_interpreter, undisturbed,
};
use crate::recorder::ThreadId;
use crate::recording::Recording;

/// A thread is busy if it has used this fraction of a core since the last inspection.
const BUSY: f64 = 0.1;

type InterpreterHead = unsafe extern "C" fn() -> *mut ffi::PyInterpreterState;

/// Functions that are looked up in advance. An inspection must not import anything, or call a replacement
/// that the program has patched in.
struct Calls {
    current_frames: Py<PyAny>,
    first_interpreter: InterpreterHead,
    /// `pthread_getcpuclockid` and `clock_gettime`, where Python has them.
    clock: Option<(Py<PyAny>, Py<PyAny>)>,
}

static CALLS: PyOnceLock<Calls> = PyOnceLock::new();

pub(super) fn prepare(py: Python<'_>) -> PyResult<()> {
    let find = || {
        let time = py.import("time")?;
        let function = |name| time.getattr(name).ok().map(Bound::unbind);
        let head = exported(c"PyInterpreterState_Head")?;
        Ok(Calls {
            // SAFETY: that is the function's signature.
            first_interpreter: unsafe { std::mem::transmute::<usize, InterpreterHead>(head) },
            current_frames: py.import("sys")?.getattr("_current_frames")?.unbind(),
            clock: function("pthread_getcpuclockid").zip(function("clock_gettime")),
        })
    };
    CALLS.get_or_try_init(py, find).map(drop)
}

pub(super) fn is_free_threaded() -> bool {
    Python::version_str().contains("free-threading")
}

/// Python's record of the inspector's thread. Without one, each inspection would have to allocate its own,
/// and Python crashes if it cannot.
pub(super) struct ThreadState(*mut ffi::PyThreadState);

impl ThreadState {
    pub fn new() -> Option<Self> {
        let interpreter = main_interpreter()?;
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

/// The inspector thread's loop: one inspection each time it is woken, until it is stopped.
pub(super) fn run(recording: &'static Recording, signal: &Signal, state: Option<ThreadState>) {
    let Some(_state) = state else {
        return;
    };
    let (mut inspector, is_free_threaded) = (Inspector::default(), is_free_threaded());
    while signal.wait() {
        // With no GIL to hold another thread still, only that thread can read its frames.
        let inspect = |py: Python<'_>| undisturbed(py, || inspector.inspect(py, recording));
        let is_done = !is_free_threaded && Python::try_attach(inspect).flatten().is_some();
        if !is_done
            && !IS_PENDING.swap(true, Relaxed)
            && !call_on_main_thread(
                inspect_main_thread,
                ptr::from_ref(recording).cast_mut().cast(),
            )
        {
            IS_PENDING.store(false, Relaxed);
        }
    }
}

/// Has the main thread run `call` between two bytecode instructions. False if Python's queue is
/// full. A forked child inherits the queue.
pub(super) fn call_on_main_thread(
    call: extern "C" fn(*mut c_void) -> c_int,
    argument: *mut c_void,
) -> bool {
    // SAFETY: `Py_AddPendingCall` may be called from any thread while the interpreter runs, and a
    // profile ends before the interpreter does.
    unsafe { ffi::Py_AddPendingCall(Some(call), argument) == 0 }
}

/// Whether an inspection is already in Python's queue of pending calls, which is small and shared.
/// It guards no other memory.
static IS_PENDING: AtomicBool = AtomicBool::new(false);

extern "C" fn inspect_main_thread(recording: *mut c_void) -> c_int {
    IS_PENDING.store(false, Relaxed);
    // SAFETY: `run` passes a recording that is never freed.
    let recording = unsafe { &*recording.cast::<Recording>() };
    if recording.is_of_this_process() {
        recording.settle(recording.lines.attached_site(), false);
    }
    0
}

/// `sys._current_frames` reads the frames of every interpreter, though it holds only our GIL. No
/// first subinterpreter can appear while we hold that.
fn has_subinterpreter(_: Python<'_>, calls: &Calls) -> bool {
    // SAFETY: the calls only read a pointer each. The newest interpreter is the first in the list.
    unsafe { (calls.first_interpreter)() != ffi::PyInterpreterState_Get() }
}

/// What the last inspection found of one thread.
#[derive(Clone, Copy)]
struct Seen {
    stack: StackId,
    cpu_seconds: f64,
    /// The last inspection that found it busy, or somewhere new.
    active: Instant,
}

#[derive(Default)]
struct Inspector {
    threads: FxHashMap<ThreadId, Seen>,
    last_inspection: Option<Instant>,
}

impl Inspector {
    fn inspect(&mut self, py: Python<'_>, recording: &Recording) -> Option<()> {
        // Dropping code objects can run callbacks, which could let other threads run. So do it
        // before reading their frames.
        recording.lines.tidy(py);
        let calls = CALLS
            .get(py)
            .filter(|calls| !has_subinterpreter(py, calls))?;
        let frames = calls.current_frames.bind(py).call0().ok()?;
        let mut sites = FxHashMap::default();
        for (thread, frame) in frames.cast::<PyDict>().ok()? {
            // SAFETY: the values are frames, and their threads stand still while we hold the GIL.
            let site = recording
                .lines
                .site_of(unsafe { Frames::from_object(&frame) }?, Detail::Whole);
            let site = site.unwrap_or(Site::NATIVE);
            sites.insert(thread.extract().ok()?, site);
        }
        let busiest = self.busiest(&sites, |thread| {
            let (clock_of, time) = calls.clock.as_ref().filter(|_| sites.len() > 1)?;
            let clock = clock_of.bind(py).call1((thread,)).ok()?;
            time.bind(py).call1((clock,)).ok()?.extract().ok()
        });
        recording.recorder(|recorder| {
            // Measure again, because the call that held the GIL until now may have allocated more.
            recorder.measure(None);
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
        let elapsed = (now - self.last_inspection.replace(now).unwrap_or(now)).as_secs_f64();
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
                    min(site.activity, Activity::Library),
                    seen.active,
                    microseconds,
                ),
                site,
            )
        });
        ranked.max_by_key(|&(rank, _)| rank).map(|(_, site)| site)
    }
}
