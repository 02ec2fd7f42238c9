//! Keeps CPython's free lists of dicts, lists and tuples empty.
//!
//! CPython reuses those objects without calling its allocator. A line that keeps a dict would get the
//! block of another line's temporary, and that other line would be charged for it. So at each call
//! of the allocator we take out what is in the lists, by making such objects, and really free it.
//!
//! No function tells how long a list is. We find the counters by watching the interpreter's state
//! while we free objects, and we only ever read them.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::lines::{attached_in_allocator, undisturbed};

/// Longer tuples are left alone, since every call of the allocator reads every counter.
const LONGEST_TUPLE: usize = 8;
/// A dict has two lists: one for the object, and one for its table.
const COUNTERS: usize = LONGEST_TUPLE + 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    Dict,
    List,
    Tuple(isize),
}

struct FreeLists {
    /// In the order of their shapes.
    counters: [(&'static AtomicI32, Shape); COUNTERS],
    /// Any string.
    key: Py<PyAny>,
    free_table: unsafe extern "C" fn(*mut c_void),
}

/// The start of `PyDictObject`.
#[repr(C)]
struct Dict {
    _head: PyObject,
    _used: isize,
    _version: u64,
    table: *mut c_void,
}

/// None on a Python whose lists we do not know.
static LISTS: OnceLock<Option<FreeLists>> = OnceLock::new();
/// It guards no other memory.
static IS_ON: AtomicBool = AtomicBool::new(false);
/// Only the holder of the main interpreter's GIL changes it.
static IS_EMPTYING: AtomicBool = AtomicBool::new(false);

impl Shape {
    /// Null only if memory has run out.
    fn make(self, key: &Bound<'_, PyAny>) -> *mut PyObject {
        // SAFETY: the thread is attached. A tuple with empty slots may be freed.
        unsafe {
            match self {
                Self::List => ffi::PyList_New(0),
                Self::Tuple(length) => ffi::PyTuple_New(length),
                Self::Dict => {
                    let dict = ffi::PyDict_New();
                    if dict.is_null() || ffi::PyDict_SetItem(dict, key.as_ptr(), key.as_ptr()) == 0
                    {
                        return dict;
                    }
                    ffi::Py_DecRef(dict);
                    ptr::null_mut()
                }
            }
        }
    }
}

/// For a Python with a GIL.
pub(super) fn prepare(py: Python<'_>) {
    if LISTS.get().is_none() {
        _ = LISTS.set(undisturbed(py, || find(py)));
    }
}

fn find(py: Python<'_>) -> Option<FreeLists> {
    // The counters lie within these first bytes of the interpreter's state, which is longer still.
    let bytes = match py.version_info().minor {
        _ if cfg!(not(all(
            target_pointer_width = "64",
            target_endian = "little"
        ))) =>
        {
            return None;
        }
        12 => 288 << 10,
        ..=15 => 32 << 10,
        _ => return None,
    };
    // SAFETY: the state is that long, and outlives every profile. We only load from it.
    let state: &[AtomicI32] = unsafe {
        std::slice::from_raw_parts(
            ffi::PyInterpreterState_Get().cast(),
            bytes / size_of::<c_int>(),
        )
    };
    let key = PyString::new(py, "key").into_any();
    let tuples = (1..=LONGEST_TUPLE as isize).map(Shape::Tuple);
    // Each shape frees a different number of objects, which tells its counter from the others.
    let shapes = Vec::from_iter(
        [Shape::Dict, Shape::List]
            .into_iter()
            .chain(tuples)
            .zip(20..),
    );
    let all = shapes
        .iter()
        .flat_map(|&(shape, number)| (0..number).map(move |_| shape));
    // SAFETY: `make` gives a new reference or null.
    let objects = Vec::from_iter(
        all.map(|shape| unsafe { Bound::from_owned_ptr_or_opt(py, shape.make(&key)) }),
    );
    let before = Vec::from_iter(state.iter().map(|word| word.load(Relaxed)));
    drop(objects);
    let counters = state.iter().zip(before).filter_map(|(word, before)| {
        let rise = word.load(Relaxed).wrapping_sub(before);
        Some((word, shapes.iter().find(|&&(_, number)| number == rise)?.0))
    });
    let mut counters = Vec::from_iter(counters);
    counters.sort_by_key(|&(_, shape)| shape);
    let expected = [Shape::Dict]
        .into_iter()
        .chain(shapes.iter().map(|&(shape, _)| shape));
    counters
        .iter()
        .map(|&(_, shape)| shape)
        .eq(expected)
        .then_some(())?;
    Some(FreeLists {
        counters: counters.try_into().ok()?,
        key: key.unbind(),
        free_table: if py.version_info() < (3, 13) {
            ffi::PyObject_Free
        } else {
            ffi::PyMem_Free
        },
    })
}

/// Empties the lists from now on, or leaves them alone.
pub(super) fn set_emptying(is_on: bool) {
    IS_ON.store(is_on, Relaxed);
}

/// Empties the lists and then runs `call`. This is for a call of Python's allocator, in which the
/// lists are always in order.
#[inline]
pub(super) fn empty_before<T>(call: impl FnOnce() -> T) -> T {
    /// Apart, so that the usual call needs no stack frame.
    #[inline(never)]
    fn slowly<T>(lists: &FreeLists, call: impl FnOnce() -> T) -> T {
        lists.empty();
        call()
    }
    if IS_ON.load(Relaxed)
        && !IS_EMPTYING.load(Relaxed)
        && let Some(Some(lists)) = LISTS.get()
        && (lists.counters.iter()).fold(0, |any, (counter, _)| any | counter.load(Relaxed)) > 0
    {
        return slowly(lists, call);
    }
    call()
}

impl FreeLists {
    fn empty(&self) {
        let Some(py) = attached_in_allocator() else {
            return;
        };
        IS_EMPTYING.store(true, Relaxed);
        let is_empty = |(counter, _): &(&AtomicI32, _)| counter.load(Relaxed) == 0;
        for &(counter, shape) in &self.counters {
            for _ in 0..counter.load(Relaxed) {
                match shape {
                    // One of its two lists may be empty, and then making it allocates.
                    Shape::Dict if self.counters[..2].iter().any(is_empty) => {
                        undisturbed(py, || self.free_one(py, shape));
                    }
                    _ => self.free_one(py, shape),
                }
            }
        }
        IS_EMPTYING.store(false, Relaxed);
    }

    fn free_one(&self, py: Python<'_>, shape: Shape) {
        let object = shape.make(self.key.bind(py));
        if object.is_null() {
            return;
        }
        // SAFETY: the object is ours alone. Only a dict owns anything: its table, and two references
        // to the key. This is what its destructor does when the lists are full.
        unsafe {
            ffi::PyObject_GC_UnTrack(object.cast());
            if let Shape::Dict = shape {
                (self.free_table)((*object.cast::<Dict>()).table);
                ffi::Py_DecRef(self.key.as_ptr());
                ffi::Py_DecRef(self.key.as_ptr());
            }
            ffi::PyObject_GC_Del(object.cast());
        }
    }
}
