//! How CPython calls a constructor.
//!
//! The entry is a bare `METH_FASTCALL` function: the bookkeeping that PyO3 does around a call is a
//! large share of the time that a tiny array may take.

use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use super::{KNOWN, Known, Made};

/// An argument, or None if it was left out.
pub(super) type Argument<'a> = Option<Borrowed<'a, 'a, PyAny>>;

/// A function that makes an array. Of its `N` parameters, only the first is required.
pub(super) trait Constructor<const N: usize> {
    const NAME: &CStr;
    /// Starts with the signature, in the form that `inspect` reads.
    const DOC: &CStr;

    fn parameters(known: &Known) -> [&Py<PyString>; N];

    /// Runs no Python code, and must not drop a `Py`: PyO3 does not know that we are attached.
    fn fast(known: &Known, arguments: [Argument<'_>; N]) -> Made;

    fn general<'a>(
        py: Python<'a>,
        known: &Known,
        arguments: [Argument<'a>; N],
    ) -> PyResult<Bound<'a, PyAny>>;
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
        // SAFETY: `index` is within `values`, as this function requires, and each entry is a live object.
        unsafe { Borrowed::from_ptr_or_opt(self.py, *self.values.add(index)).unwrap_unchecked() }
    }

    /// Puts the arguments in the order of `parameters`. `same` compares a keyword with one of those.
    #[inline(always)]
    fn bind<const N: usize>(
        self,
        parameters: [&Py<PyString>; N],
        same: impl Fn(Borrowed<'a, 'a, PyAny>, &Py<PyString>) -> bool,
    ) -> Result<[Argument<'a>; N], Mismatch<'a>> {
        if self.positional > N {
            return Err(Mismatch::TooMany);
        }
        // SAFETY: the index is that of a positional argument.
        let given = |index| (index < self.positional).then(|| unsafe { self.value(index) });
        let mut arguments: [_; N] = std::array::from_fn(given);
        if let Some(keywords) = self.keywords {
            for index in 0..keywords.len() {
                // SAFETY: the tuple has that item, and the caller keeps it alive. Each keyword has
                // a value after the positional ones.
                let (keyword, value) = unsafe {
                    let keyword = ffi::PyTuple_GetItem(keywords.as_ptr(), index as isize);
                    (
                        Borrowed::from_ptr(self.py, keyword),
                        self.value(self.positional + index),
                    )
                };
                let place = parameters.iter().position(|name| same(keyword, name));
                if arguments[place.ok_or(Mismatch::Unknown(keyword))?]
                    .replace(value)
                    .is_some()
                {
                    return Err(Mismatch::Repeated(keyword));
                }
            }
        }
        arguments[0].map(|_| arguments).ok_or(Mismatch::Missing)
    }
}

enum Mismatch<'a> {
    TooMany,
    Missing,
    Unknown(Borrowed<'a, 'a, PyAny>),
    Repeated(Borrowed<'a, 'a, PyAny>),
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
    if let Some(known) = KNOWN.get(call.py)
        && let Ok(arguments) = call.bind(C::parameters(known), |keyword, name| keyword.is(name))
    {
        let general = move || C::general(call.py, known, arguments).map(Bound::into_ptr);
        return C::fast(known, arguments).map_or_else(|| crate::raising(general), NonNull::as_ptr);
    }
    crate::raising(|| slow::<C, N>(call))
}

/// For the first call, for keywords that are not interned, and for arguments that do not fit.
#[cold]
#[inline(never)]
fn slow<C: Constructor<N>, const N: usize>(call: Call<'_>) -> PyResult<*mut PyObject> {
    let known = Known::get(call.py)?;
    let parameters = C::parameters(known);
    let arguments = call.bind(parameters, |keyword, name| {
        keyword.eq(name).unwrap_or(false)
    });
    let arguments = arguments.map_err(|mismatch| {
        let fault = match mismatch {
            Mismatch::TooMany => format!("takes at most {N} arguments ({} given)", call.positional),
            Mismatch::Missing => format!("missing required argument '{}'", parameters[0]),
            Mismatch::Unknown(name) => format!("got an unexpected keyword argument '{}'", *name),
            Mismatch::Repeated(name) => format!("got multiple values for argument '{}'", *name),
        };
        PyTypeError::new_err(format!("{}() {fault}", C::NAME.to_string_lossy()))
    })?;
    match C::fast(known, arguments) {
        Some(array) => Ok(array.as_ptr()),
        None => C::general(call.py, known, arguments).map(Bound::into_ptr),
    }
}
