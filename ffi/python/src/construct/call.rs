//! How CPython calls a constructor.
//!
//! The entry is a bare `METH_FASTCALL` function: the bookkeeping that PyO3 does around a call is a
//! large share of the time that a tiny array may take. Only the general path goes through PyO3.

use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyString, PyTuple};

use super::{KNOWN, Known, Made};

/// An argument, or None if it was left out.
pub(super) type Argument<'a> = Option<Borrowed<'a, 'a, PyAny>>;

/// A function of `N` parameters that makes an array.
pub(super) trait Constructor<const N: usize> {
    const NAME: &CStr;
    /// Starts with the signature, in the form that `inspect` reads.
    const DOC: &CStr;

    fn parameters(known: &Known) -> [&Py<PyString>; N];

    /// Runs no Python code, and must not drop a `Py`: PyO3 does not know that we are attached.
    fn fast(known: &Known, arguments: [Argument<'_>; N]) -> Made;

    fn general(py: Python<'_>) -> PyResult<Bound<'_, PyCFunction>>;
}

pub(super) fn add<C: Constructor<N>, const N: usize>(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: C::NAME.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer {
            PyCFunctionFastWithKeywords: entry::<C, N>,
        },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: C::DOC.as_ptr(),
    }));
    let home = module.name()?;
    // SAFETY: the definition is never freed, and its flags describe its function.
    let function = unsafe {
        let function = ffi::PyCFunction_NewEx(definition, module.as_ptr(), home.as_ptr());
        Bound::from_owned_ptr_or_err(module.py(), function)?
    };
    module.add(C::NAME.to_string_lossy(), function)
}

/// The arguments of a vectorcall, which the caller keeps alive.
#[derive(Clone, Copy)]
struct Call<'a> {
    py: Python<'a>,
    /// The positional ones, then one for each keyword.
    values: *const *mut PyObject,
    positional: usize,
    keywords: Option<Borrowed<'a, 'a, PyTuple>>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// `index` is less than the number of positional and keyword arguments together.
    unsafe fn value(self, index: usize) -> Borrowed<'a, 'a, PyAny> {
        // SAFETY: it is in the array, whose entries are live objects.
        unsafe { Borrowed::from_ptr_or_opt(self.py, *self.values.add(index)).unwrap_unchecked() }
    }

    /// Puts the arguments in the order of `parameters`, if they match plainly.
    #[inline(always)]
    fn bind<const N: usize>(self, parameters: [&Py<PyString>; N]) -> Option<[Argument<'a>; N]> {
        if self.positional > N {
            return None;
        }
        // SAFETY: the index is that of a positional argument.
        let given = |index| (index < self.positional).then(|| unsafe { self.value(index) });
        let mut arguments: [_; N] = std::array::from_fn(given);
        if let Some(keywords) = self.keywords {
            for (index, keyword) in keywords.iter_borrowed().enumerate() {
                let place = parameters.iter().position(|name| keyword.is(name))?;
                // SAFETY: each keyword has a value after the positional ones.
                let value = unsafe { self.value(self.positional + index) };
                if arguments[place].replace(value).is_some() {
                    return None;
                }
            }
        }
        Some(arguments)
    }

    fn pass_to(self, function: &Bound<'a, PyCFunction>) -> PyResult<Bound<'a, PyAny>> {
        // SAFETY: the index is that of a positional argument.
        let positional = (0..self.positional).map(|index| unsafe { self.value(index) });
        let named = PyDict::new(self.py);
        for (index, keyword) in self.keywords.iter().flat_map(|all| all.iter()).enumerate() {
            // SAFETY: each keyword has a value after the positional ones.
            named.set_item(keyword, unsafe { self.value(self.positional + index) })?;
        }
        function.call(PyTuple::new(self.py, positional)?, Some(&named))
    }
}

unsafe extern "C" fn entry<C: Constructor<N>, const N: usize>(
    _module: *mut PyObject,
    values: *const *mut PyObject,
    positional: isize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls with the thread attached, and with a tuple of keywords or null.
    let call = unsafe {
        let py = Python::assume_attached();
        let keywords = Borrowed::from_ptr_or_opt(py, keywords).map(|all| all.cast_unchecked());
        Call {
            py,
            values,
            positional: positional as usize,
            keywords,
        }
    };
    let made = KNOWN
        .get(call.py)
        .and_then(|known| C::fast(known, call.bind(C::parameters(known))?));
    made.map_or_else(|| slow::<C, N>(call), NonNull::as_ptr)
}

#[cold]
#[inline(never)]
fn slow<C: Constructor<N>, const N: usize>(call: Call<'_>) -> *mut PyObject {
    let make = || {
        if KNOWN.get(call.py).is_none() {
            // The first call makes the same kind of array as any later one.
            let known = Known::get(call.py)?;
            if let Some(array) = call
                .bind(C::parameters(known))
                .and_then(|all| C::fast(known, all))
            {
                return Ok(array.as_ptr());
            }
        }
        Ok(call.pass_to(&C::general(call.py)?)?.into_ptr())
    };
    crate::raising(make)
}
