//! Entering the interpreter from inside an allocation.
//!
//! What runs there must not run Python code. Nor may it drop a `Py`, except after an error: PyO3
//! may not know that the thread is attached, and would defer the drop.

use std::ffi::CStr;
use std::mem::transmute;
use std::ptr;
use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyThreadState};
use pyo3::prelude::*;

use crate::os::python_symbol;

type Current = unsafe extern "C" fn() -> *mut PyThreadState;

struct Interpreter {
    current: Current,
    /// Only the main interpreter can load this module.
    address: usize,
    /// Before 3.12, making an object may collect garbage. Finalizers must not run in the middle of
    /// an allocation.
    collects_on_allocation: bool,
}

impl Interpreter {
    /// # Safety
    /// The state is alive.
    unsafe fn owns(&self, state: *mut PyThreadState) -> bool {
        // SAFETY: the call only reads a field of the state.
        unsafe { ffi::PyThreadState_GetInterpreter(state) }.addr() == self.address
    }
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

pub(super) fn prepare(py: Python<'_>) -> PyResult<()> {
    let current = exported(c"PyThreadState_GetUnchecked")
        .or_else(|_| exported(c"_PyThreadState_UncheckedGet"))?;
    INTERPRETER.get_or_init(|| Interpreter {
        // SAFETY: both functions have this signature.
        current: unsafe { transmute::<usize, Current>(current) },
        // SAFETY: the thread is attached, so it has an interpreter.
        address: unsafe { ffi::PyInterpreterState_Get() }.expose_provenance(),
        collects_on_allocation: py.version_info() < (3, 12),
    });
    Ok(())
}

/// The address of a function that CPython exports outside the stable ABI. An abi3 wheel may not
/// link to it.
pub(crate) fn exported(name: &CStr) -> PyResult<usize> {
    let missing = || PyRuntimeError::new_err(format!("this Python does not export {name:?}"));
    let function = python_symbol(name).ok_or_else(missing)?;
    Ok(function.as_ptr().expose_provenance())
}

pub(crate) fn main_interpreter() -> Option<*mut ffi::PyInterpreterState> {
    Some(ptr::with_exposed_provenance_mut(INTERPRETER.get()?.address))
}

/// The calling thread's state, if that is the main interpreter's. We must not keep a
/// subinterpreter's objects.
pub(super) fn own_state() -> Option<*mut PyThreadState> {
    // SAFETY: none of these calls needs the GIL, and a thread's own state stays alive while it runs.
    unsafe {
        let state = ffi::PyGILState_GetThisThreadState();
        (!state.is_null() && INTERPRETER.get()?.owns(state)).then_some(state)
    }
}

/// Proof that this thread is attached to the main interpreter, if it is.
///
/// It never waits for the GIL: the caller may hold a lock for which the GIL's holder is waiting.
pub(crate) fn attached<'py>() -> Option<Python<'py>> {
    // SAFETY: the call needs no GIL. Before 3.12 it gives the state of whichever thread holds the
    // GIL, so we compare it with our own.
    unsafe { ((INTERPRETER.get()?.current)() == own_state()?).then(|| Python::assume_attached()) }
}

/// As [`attached`], but quicker, for a call of Python's allocator. Its caller holds some
/// interpreter's GIL.
pub(crate) fn attached_in_allocator<'py>() -> Option<Python<'py>> {
    let interpreter = INTERPRETER.get()?;
    // SAFETY: the current state, if there is one, is that of the GIL's holder.
    unsafe {
        let state = (interpreter.current)();
        (!state.is_null() && interpreter.owns(state)).then(|| Python::assume_attached())
    }
}

/// Runs `read`, and leaves the interpreter as it was.
pub(crate) fn undisturbed<T>(_: Python<'_>, read: impl FnOnce() -> T) -> T {
    let may_collect = INTERPRETER
        .get()
        .is_some_and(|it| it.collects_on_allocation);
    // SAFETY: the thread is attached. What we change in the interpreter we put back.
    unsafe {
        // Memory can be allocated while an exception is on its way up.
        let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
        #[allow(deprecated, reason = "its successor is not in 3.10")]
        ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
        let was_collecting = may_collect && ffi::PyGC_Disable() != 0;

        let result = read();

        if was_collecting {
            ffi::PyGC_Enable();
        }
        #[allow(deprecated, reason = "its successor is not in 3.10")]
        ffi::PyErr_Restore(kind, value, traceback);
        result
    }
}
