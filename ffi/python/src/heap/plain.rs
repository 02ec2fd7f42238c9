//! Tells whether the array that NumPy is making holds plain data, and so may lie in a caller's buffer.
//!
//! Anyone can write to such a buffer, so it must hold no pointers to Python objects. NumPy does not
//! tell a handler the dtype. But it makes the array object just before it asks for the data, so we
//! note each new one, by wrapping the `tp_alloc` and `tp_free` of `ndarray`.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::transmute;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::*};

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject, PyTypeObject};
use pyo3::intern;
use pyo3::prelude::*;

use crate::numpy::{Array, NumPy};

/// The two functions that were in the type. They are set before ours are installed.
static STOCK: OnceLock<(ffi::allocfunc, ffi::freefunc)> = OnceLock::new();

thread_local! {
    /// The last array that this thread made. Any thread may have freed it since.
    static NEWEST: Cell<*mut PyObject> = const { Cell::new(ptr::null_mut()) };
}

/// Holds `array` only while that is live, and until a newer one takes its place.
fn witness(array: *mut PyObject) -> &'static AtomicPtr<PyObject> {
    static WITNESSES: [AtomicPtr<PyObject>; 1021] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
    &WITNESSES[array.addr() % WITNESSES.len()]
}

unsafe extern "C" fn allocate(kind: *mut PyTypeObject, items: isize) -> *mut PyObject {
    // SAFETY: the type's own function gets the arguments that were meant for it.
    let array = unsafe { STOCK.wait().0(kind, items) };
    witness(array).store(array, Relaxed);
    NEWEST.set(array);
    array
}

unsafe extern "C" fn free(array: *mut c_void) {
    let _ = witness(array.cast()).compare_exchange(array.cast(), ptr::null_mut(), Relaxed, Relaxed);
    // SAFETY: the type's own function gets the argument that was meant for it.
    unsafe { STOCK.wait().1(array) }
}

/// Wraps the two functions for good, unless they are wrapped already.
pub(super) fn watch_new_arrays(numpy: &NumPy) -> PyResult<()> {
    // Their places among the words that follow a type's header.
    const TP_ALLOC: usize = 35;
    const TP_FREE: usize = 37;
    if STOCK.get().is_some() {
        return Ok(());
    }
    let kind = numpy.array_type.as_ptr();
    // SAFETY: `ndarray` is a static type, which has that many words. They are written only if they
    // hold the two functions, and ours pass every call on. `free` goes first, so that it sees the
    // end of each array that `allocate` notes.
    unsafe {
        let words = kind.cast::<ffi::PyVarObject>().add(1).cast::<*mut c_void>();
        let places = [TP_ALLOC, TP_FREE].map(|place| AtomicPtr::from_ptr(words.add(place)));
        let stock =
            [ffi::Py_tp_alloc, ffi::Py_tp_free].map(|id| ffi::PyType_GetSlot(kind.cast(), id));
        if places.map(|place| place.load(Relaxed)) != stock {
            return Err(PyRuntimeError::new_err(
                "this Python's types are not laid out as expected",
            ));
        }
        let functions = (
            transmute::<*mut c_void, ffi::allocfunc>(stock[0]),
            transmute::<*mut c_void, ffi::freefunc>(stock[1]),
        );
        if STOCK.set(functions).is_ok() {
            places[1].store(free as _, Release);
            places[0].store(allocate as _, Release);
        }
    }
    Ok(())
}

/// False if we cannot tell: for a workspace, an instance of a subclass, or an array that is being unpickled.
pub(super) fn is_for_plain_array(py: Python<'_>) -> bool {
    let array = NEWEST.replace(ptr::null_mut());
    if array.is_null() || witness(array).load(Relaxed) != array {
        return false;
    }
    // SAFETY: the witness shows that the array is live. NumPy sets its dtype before its handler, and
    // its data after.
    let dtype = unsafe {
        let fields = array.cast::<Array>();
        if (*fields).handler.is_null() || !(*fields).data.is_null() {
            return false;
        }
        Bound::from_borrowed_ptr(py, (*fields).dtype)
    };
    let has_objects = dtype.getattr(intern!(py, "hasobject"));
    has_objects
        .and_then(|flag| flag.is_truthy())
        .is_ok_and(|flag| !flag)
}
