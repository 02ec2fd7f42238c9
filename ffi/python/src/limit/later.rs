//! Raises the error for a block that was granted past a cap, once its thread is back in Python.
//!
//! The main thread gets a pending call, which collects garbage and then decides. Any other thread
//! gets an asynchronous exception, which a short-lived helper thread takes back if garbage was all
//! that was in the way. Python checks for both after each call and at each turn of a loop.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ndalloc::entry::PastLimits;
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple, PyType};

use super::cap::{Cap, PROCESS, SMALL};
use super::{budgets, helper, thread};
use crate::interpreter::{self, ThreadId};

const NOBODY: ThreadId = 0;

// None of these guards other memory.
static MAIN_IS_PENDING: AtomicBool = AtomicBool::new(false);
/// The thread that has yet to raise the last asynchronous exception.
static SENT_TO: AtomicU64 = AtomicU64::new(NOBODY);
/// The Python thread that last allocated through a library that has threads of its own.
static LAST_CALLER: AtomicU64 = AtomicU64::new(NOBODY);

/// An asynchronous exception must be a class. Calling this one gives the error for the cap that was passed.
static CLASS: OnceLock<Py<PyAny>> = OnceLock::new();
static NAME: OnceLock<Py<PyString>> = OnceLock::new();

pub(super) fn start(py: Python<'_>) -> PyResult<()> {
    #[pyfunction]
    #[pyo3(signature = (*arguments))]
    fn new<'py>(arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let _ = SENT_TO.compare_exchange(interpreter::thread_id(), NOBODY, Relaxed, Relaxed);
        let cap = thread::with(|it| it.passed.take().upgrade()).flatten();
        let cap = cap.unwrap_or_else(|| PROCESS.clone());
        cap.report().instead(arguments.py())
    }
    let members = [("__new__", wrap_pyfunction!(new, py)?)].into_py_dict(py)?;
    let bases = (py.get_type::<PyMemoryError>(),);
    let class = (py.get_type::<PyType>()).call1(("MemoryError", bases, members))?;
    let _ = CLASS.set(class.unbind());
    let _ = NAME.set(PyString::intern(py, "__name__").unbind());
    Ok(())
}

/// A forked child has none of its parent's threads.
pub(super) fn after_fork() {
    SENT_TO.store(NOBODY, Relaxed);
}

#[inline]
pub(crate) fn note_caller() {
    if let Some(thread) = interpreter::python_thread() {
        LAST_CALLER.store(thread, Relaxed);
    }
}

/// To be called when a block of `size` bytes has taken `cap` past its limit by `excess`. It runs no
/// Python code, so any allocator may call it.
#[cold]
pub(crate) fn overdrawn(cap: &Arc<Cap>, size: usize, excess: usize) {
    // Under `--malloc`, what we allocate here must not bring us back here.
    let _past_limits = PastLimits::begin();
    if !(cap.note(size, excess) && interpreter::is_running()) {
        return;
    }
    let (thread, sent_to) = (interpreter::python_thread(), SENT_TO.load(Relaxed));
    // SAFETY: the thread is attached.
    let attached = interpreter::is_attached().then(|| unsafe { Python::assume_attached() });
    match thread {
        Some(thread) if thread == interpreter::main_thread() => return raise_in_main(cap),
        Some(_) if attached.is_some_and(is_idle_here) => return,
        Some(thread) if thread == sent_to => return,
        None if sent_to != NOBODY || MAIN_IS_PENDING.load(Relaxed) => return,
        Some(_) => _ = thread::with(|it| it.passed.set(Arc::downgrade(cap))),
        None => {}
    }
    // The helper may be late, so a thread that can sends the error itself. Sending takes a lock under
    // which Python allocates small blocks, and a budget's error must first be checked for its task.
    let is_sent = size > SMALL
        && !cap.is_budget()
        && attached.is_some_and(|py| send(py, interpreter::thread_id()));
    let state = interpreter::thread_state().map_or(0, |state| state.addr().get());
    let cap = cap.clone();
    helper::run(move |py| {
        // The error goes first. A finalizer can let the thread run, and it must not get far.
        let told = match is_sent {
            true => Ok(thread),
            false => tell(py, thread, state, &cap),
        };
        match told {
            Ok(Some(thread)) if cap.forgives(py) => cancel(py, thread),
            Ok(_) => {}
            Err(error) => error.write_unraisable(py, None),
        }
    });
}

/// False if there is no such thread.
fn send(_: Python<'_>, thread: ThreadId) -> bool {
    let class = CLASS.get().map_or(ptr::null_mut(), Py::as_ptr);
    // SAFETY: the calling thread is attached, and the call takes its own reference to the class.
    let is_sent = unsafe { ffi::PyThreadState_SetAsyncExc(thread as _, class) } > 0;
    SENT_TO.store(if is_sent { thread } else { NOBODY }, Relaxed);
    is_sent
}

/// Takes back the asynchronous exception that `thread` has yet to raise, if there is one.
pub(super) fn cancel(_: Python<'_>, thread: ThreadId) {
    if (SENT_TO.compare_exchange(thread, NOBODY, Relaxed, Relaxed)).is_ok() {
        // SAFETY: the calling thread is attached, and null clears the exception.
        unsafe { ffi::PyThreadState_SetAsyncExc(thread as _, ptr::null_mut()) };
    }
}

/// Takes back the calling thread's asynchronous exception, if it is for `cap`.
pub(super) fn cancel_own(py: Python<'_>, cap: &Cap) {
    let is_for_cap = |it: &thread::Thread| {
        let passed = it.passed.take();
        let is_for_cap = ptr::eq(passed.as_ptr(), cap);
        it.passed.set(passed);
        is_for_cap
    };
    if thread::with(is_for_cap) == Some(true) {
        cancel(py, interpreter::thread_id());
    }
}

fn raise_in_main(cap: &Arc<Cap>) {
    fn settle(py: Python<'_>, cap: &Arc<Cap>) -> c_int {
        let _past_limits = PastLimits::begin();
        // An event loop may have gone on to another task. The budget's block then raises at its end.
        let applies = !cap.is_budget() || budgets::find(|it| Arc::ptr_eq(it, cap)).is_some();
        let refusal = (applies && !is_idle_here(py))
            .then(|| cap.settle(py))
            .flatten();
        MAIN_IS_PENDING.store(false, Relaxed);
        refusal.map_or(0, |refusal| {
            PyErr::from(refusal).restore(py);
            -1
        })
    }
    extern "C" fn call(cap: *mut c_void) -> c_int {
        // SAFETY: the argument is the reference from below, and Python makes the call once, on an
        // attached thread.
        unsafe { Python::attach_unchecked(|py| settle(py, &Arc::from_raw(cap.cast()))) }
    }
    if !MAIN_IS_PENDING.swap(true, Relaxed) {
        let cap = Arc::into_raw(cap.clone());
        // SAFETY: the call needs no GIL. If Python's queue is full, the reference is still ours.
        unsafe {
            if ffi::Py_AddPendingCall(Some(call), cap.cast_mut().cast()) != 0 {
                drop(Arc::from_raw(cap));
                MAIN_IS_PENDING.store(false, Relaxed);
            }
        }
    }
}

/// Arranges the error for what `thread` has allocated, and returns the thread that was sent an
/// asynchronous exception. `state` is the address of its state. A library's own thread is None, and
/// its error goes to the Python thread that waits for it, if we can tell which that is.
fn tell(
    py: Python<'_>,
    thread: Option<ThreadId>,
    state: usize,
    cap: &Arc<Cap>,
) -> PyResult<Option<ThreadId>> {
    let busy = busy_threads(py)?;
    let thread = thread.unwrap_or(match busy[..] {
        [only] => only,
        _ => LAST_CALLER.load(Relaxed),
    });
    if !(busy.contains(&thread) && cap.is_unreported()) {
        return Ok(None);
    }
    if thread == interpreter::main_thread() {
        raise_in_main(cap);
        return Ok(None);
    }
    let applies = !cap.is_budget() || budgets::is_inside(py, state, cap);
    Ok((applies && send(py, thread)).then_some(thread))
}

/// Whether the module with these `globals` waits or hands out work, where an error would only break a
/// pool or an event loop. The next request past the cap tries again.
fn is_idle(globals: &Bound<'_, PyAny>) -> bool {
    const IDLE: &str = "threading queue concurrent multiprocessing asyncio selectors";
    let (py, key) = (globals.py(), NAME.get().map_or(ptr::null_mut(), Py::as_ptr));
    // SAFETY: `start` has set the key. The lookup allocates nothing, and leaves any exception as it is.
    let name = unsafe { Borrowed::from_ptr_or_opt(py, ffi::PyDict_GetItem(globals.as_ptr(), key)) };
    name.is_some_and(|name| {
        let name = name.cast::<PyString>().ok();
        let package = name
            .as_ref()
            .and_then(|it| it.to_str().ok()?.split('.').next());
        IDLE.split(' ').any(|idle| Some(idle) == package)
    })
}

/// Also true if the thread runs no Python code. It makes no frame object, so an allocator may call it.
fn is_idle_here(py: Python<'_>) -> bool {
    // SAFETY: the thread is attached, and its running frame keeps the dictionary alive.
    unsafe { Borrowed::from_ptr_or_opt(py, ffi::PyEval_GetGlobals()) }.is_none_or(|it| is_idle(&it))
}

fn busy_threads(py: Python<'_>) -> PyResult<Vec<ThreadId>> {
    let frames = py.import("sys")?.call_method0("_current_frames")?;
    let is_busy =
        |frame: &Bound<'_, PyAny>| frame.getattr("f_globals").is_ok_and(|it| !is_idle(&it));
    let busy = (frames.cast::<PyDict>()?.iter()).filter(|(_, frame)| is_busy(frame));
    busy.map(|(thread, _)| thread.extract()).collect()
}
