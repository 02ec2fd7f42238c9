//! Tells whether the array that NumPy is making holds plain data, and so may lie in a caller's buffer.
//!
//! Anyone can write to such a buffer, so it must hold no pointers to Python objects. NumPy does not
//! tell a handler the dtype. But it makes the array object just before it asks for the data, so we
//! note each new one, by wrapping the `tp_alloc` and `tp_free` of `ndarray`.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pyo3::ffi::{self, PyObject, PyTypeObject};
use pyo3::intern;
use pyo3::prelude::*;

use crate::numpy::{Array, NumPy};
use crate::small::object::TypeField;
use crate::small::patch::{Original, Patch};

static STOCK_ALLOCATE: Original = Original::new();
static STOCK_FREE: Original = Original::new();

thread_local! {
    /// The last array that this thread made. Any thread may have freed it since.
    static NEWEST: Cell<*mut PyObject> = const { Cell::new(ptr::null_mut()) };
}

/// Holds `array` only while that is live, and until a newer one takes its place.
fn witness(array: *mut PyObject) -> &'static AtomicPtr<PyObject> {
    static WITNESSES: [AtomicPtr<PyObject>; 1021] =
        [const { AtomicPtr::new(ptr::null_mut()) }; 1021];
    &WITNESSES[array.addr() % WITNESSES.len()]
}

unsafe extern "C" fn allocate(kind: *mut PyTypeObject, items: isize) -> *mut PyObject {
    // SAFETY: the type's own function gets the arguments that were meant for it.
    let array = unsafe { STOCK_ALLOCATE.get::<ffi::allocfunc>()(kind, items) };
    witness(array).store(array, Relaxed);
    NEWEST.set(array);
    array
}

unsafe extern "C" fn free(array: *mut c_void) {
    let _ = witness(array.cast()).compare_exchange(array.cast(), ptr::null_mut(), Relaxed, Relaxed);
    // SAFETY: the type's own function gets the argument that was meant for it.
    unsafe { STOCK_FREE.get::<ffi::freefunc>()(array) }
}

/// Wraps the two functions for good, unless they are wrapped already.
pub(super) fn watch_new_arrays(numpy: &NumPy) {
    let kind = numpy.array_type.as_ptr().cast();
    // SAFETY: `ndarray` is a static type, and each function has the type of its field. `free` goes
    // first, so that it sees the end of each array that `allocate` notes.
    unsafe {
        Patch::of_type(kind, TypeField::Free, &STOCK_FREE, free as _).switch(true);
        Patch::of_type(kind, TypeField::Alloc, &STOCK_ALLOCATE, allocate as _).switch(true);
    }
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
