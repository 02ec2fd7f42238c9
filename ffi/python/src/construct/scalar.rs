//! `from_scalar`.

use std::ffi::CStr;
use std::ptr::{self, NonNull};

use ndalloc::array::Order;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyString};
use pyo3::{ffi, intern};

use super::call::{Argument, Constructor};
use super::dtypes::Dtype;
use super::shaped::exact_int;
use super::{Known, Made};
use crate::capsules::on_heap;
use crate::numpy::{Array, flag};

pub(super) struct FromScalar;

impl Constructor<2> for FromScalar {
    const NAME: &CStr = c"from_scalar";
    const DOC: &CStr = c"from_scalar(x, writeable=True)\n--\n\n\
        Return a 0-d numpy.ndarray that holds x, as numpy.array(x) does, but sooner.\n\n\
        With writeable=False it is read-only, and for a float, a complex or a NumPy number it is\n\
        a view of x itself.";

    fn parameters(Known { words, .. }: &Known) -> [&Py<PyString>; 2] {
        [&words.x, &words.writeable]
    }

    #[inline(always)]
    fn fast(known: &Known, [x, writeable]: [Argument<'_>; 2]) -> Made {
        let (x, writeable) = (x?, writeable.map_or(Some(true), exact_bool)?);
        let (py, dtypes) = (x.py(), &known.dtypes);
        // SAFETY: in each case the value is one of that dtype.
        unsafe {
            match stored_value(known, x) {
                Some((dtype, value)) if writeable => copy(py, known, dtype, value, true),
                Some((dtype, value)) => view(known, dtype, value, x),
                None => match exact_bool(x) {
                    Some(value) => copy(
                        py,
                        known,
                        &dtypes.bool,
                        (&raw const value).cast(),
                        writeable,
                    ),
                    None => copy(
                        py,
                        known,
                        &dtypes.int,
                        exact_int(x)?.to_ne_bytes().as_ptr(),
                        writeable,
                    ),
                },
            }
        }
    }

    fn general<'a>(
        py: Python<'a>,
        known: &Known,
        [x, writeable]: [Argument<'a>; 2],
    ) -> PyResult<Bound<'a, PyAny>> {
        let writeable = writeable.map_or(Ok(true), |flag| flag.is_truthy())?;
        let as_bool = PyBool::new(py, writeable);
        if let Some(array) = Self::fast(known, [x, Some(as_bool.as_any().as_borrowed())]) {
            // SAFETY: it is a new reference.
            return Ok(unsafe { Bound::from_owned_ptr(py, array.as_ptr()) });
        }
        let numpy = known.numpy.module.bind(py);
        let array = on_heap(py, || numpy.call_method1(intern!(py, "array"), (x,)))?;
        if array.getattr(intern!(py, "ndim"))?.is_truthy()? {
            return Err(PyTypeError::new_err(format!(
                "from_scalar() takes a scalar, but this has shape {}",
                array.getattr("shape")?
            )));
        }
        if !writeable {
            array.call_method1(intern!(py, "setflags"), (false,))?;
        }
        Ok(array)
    }
}

#[inline(always)]
fn exact_bool(object: Borrowed<'_, '_, PyAny>) -> Option<bool> {
    let is_true = || object.is(&*PyBool::new(object.py(), true));
    object.is_exact_instance_of::<PyBool>().then(is_true)
}

/// For a scalar that stores its value as an array would: the dtype, and where the value is.
#[inline(always)]
fn stored_value<'k>(
    known: &'k Known,
    x: Borrowed<'_, '_, PyAny>,
) -> Option<(&'k Dtype, *const u8)> {
    let dtype = if x.is_exact_instance_of::<PyFloat>() {
        &known.dtypes.float
    } else if x.is_exact_instance_of::<PyComplex>() {
        &known.dtypes.complex
    } else {
        known
            .dtypes
            .find(x.get_type_ptr().cast())
            .filter(|dtype| dtype.key_is_scalar_type)?
    };
    // The headers of CPython and NumPy declare all of these as an object's head and then the value.
    Some((dtype, x.as_ptr().wrapping_add(1).cast()))
}

/// # Safety
/// `value` points to an item of `dtype`.
#[inline(always)]
unsafe fn copy(
    py: Python<'_>,
    known: &Known,
    dtype: &Dtype,
    value: *const u8,
    writeable: bool,
) -> Made {
    let made = known
        .layout
        .as_ref()?
        .array(py, dtype, &[], Order::C, false)?;
    // SAFETY: the array is new, so ours alone, and has room for one item.
    unsafe {
        let array = made.cast::<Array>().as_mut();
        ptr::copy_nonoverlapping(value, array.data, dtype.item_size);
        if !writeable {
            array.flags &= !flag::WRITEABLE;
        }
    }
    Some(made)
}

/// NumPy refuses to make the view writeable later, as its base exports no writeable buffer.
///
/// # Safety
/// `value` points to an item of `dtype` inside `owner`.
unsafe fn view(
    known: &Known,
    dtype: &Dtype,
    value: *const u8,
    owner: Borrowed<'_, '_, PyAny>,
) -> Made {
    // SAFETY: the owner keeps the value alive, and the view does not write to it.
    unsafe {
        let array = known
            .numpy
            .array_on(value.cast_mut(), &dtype.object, &[], &[], false);
        let array = known.numpy.with_base(array, owner.to_owned());
        if array.is_null() {
            ffi::PyErr_Clear();
        }
        NonNull::new(array)
    }
}
