//! What code that C calls may ask of the interpreter, on any thread, with or without the GIL.

use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::exceptions::PyImportError;
use pyo3::ffi::{self, PyThreadState};
use pyo3::prelude::*;

use crate::os::python_symbol;

/// A thread's `threading.get_ident()`.
pub(crate) type ThreadId = u64;

type CurrentState = unsafe extern "C" fn() -> *mut PyThreadState;

static CURRENT_STATE: OnceLock<CurrentState> = OnceLock::new();
/// It guards no other memory.
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);

pub(crate) fn start(py: Python<'_>) -> PyResult<()> {
    let current = python_symbol(c"PyThreadState_GetUnchecked")
        .or_else(|| python_symbol(c"_PyThreadState_UncheckedGet"))
        .ok_or_else(|| PyImportError::new_err("ndalloc needs CPython"))?;
    // SAFETY: the function has that type under both of its names.
    CURRENT_STATE.get_or_init(|| unsafe { transmute::<NonNull<_>, CurrentState>(current) });
    // `threading` is slow to import, and a program that has other threads has imported it.
    match imported(py, "threading") {
        Some(threading) => {
            let main = threading.call_method0("main_thread")?;
            MAIN_THREAD.store(main.getattr("ident")?.extract()?, Relaxed);
        }
        None => become_main_thread(),
    }
    Ok(())
}

/// It turns false before Python frees the states of daemon threads, which may still be in native code.
#[inline]
pub(crate) fn is_running() -> bool {
    // SAFETY: the call only reads a flag.
    unsafe { ffi::Py_IsInitialized() != 0 }
}

/// The module `name`, if the program has imported it.
pub(crate) fn imported<'py>(py: Python<'py>, name: &str) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the thread is attached, and the result is borrowed from the interpreter.
    let modules = unsafe { Bound::from_borrowed_ptr(py, ffi::PyImport_GetModuleDict()) };
    modules.get_item(name).ok()
}

/// The frame of the Python code that is running on this thread.
pub(crate) fn calling_frame(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    // SAFETY: the thread is attached, and the call returns a borrowed frame or null.
    unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }
}

pub(crate) fn become_main_thread() {
    MAIN_THREAD.store(thread_id(), Relaxed);
}

pub(crate) fn main_thread() -> ThreadId {
    MAIN_THREAD.load(Relaxed)
}

pub(crate) fn thread_id() -> ThreadId {
    // SAFETY: the call needs neither the GIL nor a thread state.
    unsafe { ffi::PyThread_get_thread_ident() as ThreadId }
}

/// The calling thread's state. None on a library's own thread, and once Python is shutting down.
#[inline]
pub(crate) fn thread_state() -> Option<NonNull<PyThreadState>> {
    // SAFETY: the call only reads a thread-local, which exists while the interpreter runs.
    is_running().then(|| NonNull::new(unsafe { ffi::PyGILState_GetThisThreadState() }))?
}

/// The state at `address`, if its thread still exists, and waits for the GIL before it runs Python.
pub(crate) fn stopped_state(_: Python<'_>, address: usize) -> Option<NonNull<PyThreadState>> {
    type Next = unsafe extern "C" fn(*mut std::ffi::c_void) -> *mut PyThreadState;
    (!cfg!(Py_GIL_DISABLED)).then_some(())?;
    let first = python_symbol(c"PyInterpreterState_ThreadHead")?;
    let next = python_symbol(c"PyThreadState_Next")?;
    // SAFETY: the first function takes an interpreter and the second a state. A state leaves the
    // list only under the GIL, which we hold.
    unsafe {
        let [first, next] = transmute::<[_; 2], [Next; 2]>([first, next]);
        let first = NonNull::new(first(ffi::PyInterpreterState_Get().cast()));
        std::iter::successors(first, |state| NonNull::new(next(state.as_ptr().cast())))
            .find(|state| state.addr().get() == address)
    }
}

/// The calling thread, if it has a [state](thread_state).
#[inline]
pub(crate) fn python_thread() -> Option<ThreadId> {
    thread_state().map(|_| thread_id())
}

/// Whether the calling thread holds the GIL. Before 3.12 the current state is that of whichever
/// thread holds it, so we compare it with our own.
pub(crate) fn is_attached() -> bool {
    // SAFETY: the function needs no GIL.
    let current = CURRENT_STATE.get().map(|current| unsafe { current() });
    thread_state().is_some_and(|own| current == Some(own.as_ptr()))
}

/// Runs `call` if the thread holds the GIL. It never waits for the GIL, because the caller may hold
/// a lock for which the GIL's holder is waiting.
pub(crate) fn if_attached<T>(call: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    // SAFETY: the thread is attached.
    is_attached().then(|| unsafe { Python::attach_unchecked(call) })
}

/// Runs `make` for a caller in C, to whom an error is null with the exception set.
#[inline(never)]
pub(crate) fn raising(make: impl FnOnce() -> PyResult<*mut ffi::PyObject>) -> *mut ffi::PyObject {
    // SAFETY: the interpreter is running, since it called us. The checked `attach` would refuse
    // during shutdown, when a `__del__` may still make arrays.
    unsafe {
        Python::attach_unchecked(|py| {
            make().unwrap_or_else(|error| {
                error.restore(py);
                std::ptr::null_mut()
            })
        })
    }
}
