//! The wrapper around most of NumPy's functions, which looks for `__array_function__`.
//!
//! To learn which arguments to look at, it calls a Python function. When no argument could have
//! that method, we go straight to the function that it wraps.

use std::ptr;

use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyComplex, PyFloat, PyInt, PyString, PyType};

use super::reduce;
use crate::small::call::{Call, require};
use crate::small::known::known;
use crate::small::known::reduction::{ALL, ANY, MAX, MIN, PROD, SUM};
use crate::small::object::{Object, Owned, Vectorcall};
use crate::small::patch::{Original, Patch, answer};
use crate::small::view::View;

/// For a function that only passes its arguments on to the array's method of that name.
macro_rules! as_method {
    ($cut:expr) => {{
        unsafe extern "C" fn entry(
            wrapper: *mut PyObject,
            values: *const *mut PyObject,
            count: usize,
            names: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: CPython calls this as it would the original, which has the same type.
            unsafe {
                let call = Call::of_vector(values, count, names);
                let reply = call
                    .positional
                    .split_first()
                    .and_then(|(&array, positional)| $cut(array, Call { positional, ..call }));
                answer(reply).unwrap_or_else(|| {
                    VECTORCALL.get::<Vectorcall>()(wrapper, values, count, names)
                })
            }
        }
        entry
    }};
}

const NAMED: [(&str, Vectorcall); 15] = [
    ("sum", as_method!(reduce::of_array::<SUM>)),
    ("prod", as_method!(reduce::of_array::<PROD>)),
    ("max", as_method!(reduce::of_array::<MAX>)),
    ("amax", as_method!(reduce::of_array::<MAX>)),
    ("min", as_method!(reduce::of_array::<MIN>)),
    ("amin", as_method!(reduce::of_array::<MIN>)),
    ("any", as_method!(reduce::of_array::<ANY>)),
    ("all", as_method!(reduce::of_array::<ALL>)),
    ("argmax", as_method!(reduce::search::<true>)),
    ("argmin", as_method!(reduce::search::<false>)),
    // Their Python functions return the items of the first argument, and maybe `out`.
    ("concatenate", vectorcall),
    ("stack", vectorcall),
    ("hstack", vectorcall),
    ("vstack", vectorcall),
    ("column_stack", vectorcall),
];
/// So that looking at a list takes less time than the call that it saves.
const LONGEST_LIST: usize = 16;

static VECTORCALL: Original = Original::new();

/// NumPy's `PyArray_ArrayFunctionDispatcherObject`.
#[repr(C)]
struct Dispatcher {
    object: PyObject,
    vectorcall: usize,
    _dictionary: usize,
    relevant_arguments: *mut PyObject,
    implementation: *mut PyObject,
}

/// A patch for each wrapper whose Python function only returns a tuple of its arguments.
pub(super) fn patches(py: Python<'_>) -> PyResult<Vec<Patch>> {
    let ending = |function: &Bound<'_, PyAny>| -> PyResult<Option<[u8; 2]>> {
        let code = function.getattr(intern!(py, "__code__"))?;
        let bytes = code
            .getattr(intern!(py, "co_code"))?
            .cast_into::<PyBytes>()?;
        let ending = bytes
            .as_bytes()
            .last_chunk()
            .map(|&[build, _, end, _]| [build, end]);
        let uses_names = code.getattr(intern!(py, "co_names"))?.is_truthy()?;
        Ok(ending.filter(|_| !uses_names))
    };
    let simple = ending(&py.eval(c"lambda a: (a,)", None, None)?)?;
    let numpy = known().numpy.module.bind(py);
    let named: Vec<_> = NAMED
        .iter()
        .map(|&(name, ours)| Ok((numpy.getattr(name)?, ours)))
        .collect::<PyResult<_>>()?;
    let class = known()
        .numpy
        .core
        .bind(py)
        .getattr("_ArrayFunctionDispatcher")?;
    let mut patches = Vec::new();
    for wrapper in py
        .import("numpy._core.overrides")?
        .getattr("ARRAY_FUNCTIONS")?
        .try_iter()?
    {
        let wrapper = wrapper?;
        if !wrapper.get_type().is(&class) {
            continue;
        }
        // SAFETY: it is a dispatcher, which we never drop, and each of our functions is a vectorcall.
        unsafe {
            let fields = wrapper.as_ptr().cast::<Dispatcher>();
            let function = Bound::from_borrowed_ptr_or_opt(py, (*fields).relevant_arguments);
            let ours = match named.iter().find(|named| named.0.is(&wrapper)) {
                Some(named) => named.1,
                None if function.is_some_and(|function| ending(&function).ok() == Some(simple)) => {
                    vectorcall
                }
                None => continue,
            };
            patches.push(Patch::new(
                &raw mut (*fields).vectorcall,
                &VECTORCALL,
                ours as _,
            ));
            std::mem::forget(wrapper);
        }
    }
    Ok(patches)
}

/// Whether neither `object` nor any item of it can override a function.
#[inline(always)]
fn is_plain(object: Object<'_>) -> bool {
    let is_plain_item = |item: Object<'_>| {
        View::of_array(item).is_some()
            || item.is::<PyFloat>()
            || item.is::<PyInt>()
            || item == Object::none()
            || item.is::<PyBool>()
            || item.is::<PyString>()
            || item.is::<PyType>()
            || item.is::<PyComplex>()
            || item.length().is_some()
            || known()
                .dtypes
                .of_scalar(item)
                .or(known().dtypes.named(item))
                .is_some()
    };
    match object.length() {
        None => is_plain_item(object),
        Some(length) => {
            length <= LONGEST_LIST
                && (0..length).all(|index| {
                    object
                        .item(index)
                        .is_some_and(|item| is_plain_item(item.get()))
                })
        }
    }
}

#[allow(
    deprecated,
    reason = "Python 3.10 lacks the successor of `PyErr_Fetch`"
)]
unsafe extern "C" fn vectorcall(
    wrapper: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls this as it would the original, on a dispatcher. The functions that the
    // dispatcher holds take the same arguments.
    unsafe {
        let (fields, call) = (
            &*wrapper.cast::<Dispatcher>(),
            Call::of_vector(values, count, names),
        );
        let original = || VECTORCALL.get::<Vectorcall>()(wrapper, values, count, names);
        let call_of = |function| {
            Some(Object::from_ptr(function).vectorcall()?(
                function, values, count, names,
            ))
        };
        let is_plain = !call.positional.is_empty()
            && call
                .positional
                .iter()
                .chain(call.values)
                .all(|&argument| is_plain(argument));
        let Some(result) = require(is_plain).and_then(|()| call_of(fields.implementation)) else {
            return original();
        };
        if !result.is_null() {
            answer(Some(()));
            return result;
        }
        // If the arguments do not suit the Python function either, the error must be the wrapper's.
        let [mut class, mut error, mut traceback] = [ptr::null_mut(); 3];
        ffi::PyErr_Fetch(&mut class, &mut error, &mut traceback);
        let relevant =
            call_of(fields.relevant_arguments).and_then(|relevant| Owned::or_clear(relevant));
        if relevant
            .and_then(|relevant| Owned::or_clear(ffi::PySequence_Tuple(relevant.get().ptr())))
            .is_none()
        {
            [class, error, traceback]
                .into_iter()
                .for_each(|part| ffi::Py_XDECREF(part));
            return original();
        }
        ffi::PyErr_Restore(class, error, traceback);
        ptr::null_mut()
    }
}
