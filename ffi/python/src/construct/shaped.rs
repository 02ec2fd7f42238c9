//! `empty` and `zeros`.

use std::ffi::CStr;

use ndalloc::array::Order;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString, PyTuple};
use pyo3::{ffi, intern};

use super::call::{Argument, Constructor};
use super::{Known, Made};
use crate::capsules::on_heap;
use crate::heap::is_in_scope;

/// Shapes of more axes than this are rare enough for the general path.
const MOST_AXES: usize = 8;

pub(super) struct Shaped<const ZEROED: bool>;
pub(super) type Empty = Shaped<false>;
pub(super) type Zeros = Shaped<true>;

impl<const ZEROED: bool> Constructor<3> for Shaped<ZEROED> {
    const NAME: &CStr = if ZEROED { c"zeros" } else { c"empty" };
    const DOC: &CStr = if ZEROED {
        c"zeros(shape, dtype=None, order='C')\n--\n\n\
          Return a numpy.ndarray of zeros, as numpy.zeros does, but sooner if it is small."
    } else {
        c"empty(shape, dtype=None, order='C')\n--\n\n\
          Return an unfilled numpy.ndarray, as numpy.empty does, but sooner if it is small."
    };

    fn parameters(Known { words, .. }: &Known) -> [&Py<PyString>; 3] {
        [&words.shape, &words.dtype, &words.order]
    }

    #[inline(always)]
    fn fast(known: &Known, [shape, dtype, order]: [Argument<'_>; 3]) -> Made {
        let (layout, shape) = (known.layout.as_ref()?, shape?);
        if is_in_scope(shape.py(), known.numpy) {
            return None;
        }
        let dtype = match dtype {
            None => &known.dtypes.float,
            Some(dtype) => known.dtypes.find(dtype.as_ptr())?,
        };
        let order = match order {
            None => Order::C,
            Some(order) if order.is(&known.words.c) => Order::C,
            Some(order) if order.is(&known.words.f) => Order::F,
            Some(_) => return None,
        };
        if let Some(length) = exact_int(shape) {
            return layout.array(shape.py(), dtype, &[length], order, ZEROED);
        }
        if !shape.is_exact_instance_of::<PyTuple>() {
            return None;
        }
        // SAFETY: just checked.
        let axes = unsafe { shape.cast_unchecked::<PyTuple>() };
        let mut lengths = [0; MOST_AXES];
        let lengths = lengths.get_mut(..axes.len())?;
        for (length, axis) in lengths.iter_mut().zip(axes.iter_borrowed()) {
            *length = exact_int(axis)?;
        }
        layout.array(shape.py(), dtype, lengths, order, ZEROED)
    }

    fn general<'a>(
        py: Python<'a>,
        known: &Known,
        [shape, dtype, order]: [Argument<'a>; 3],
    ) -> PyResult<Bound<'a, PyAny>> {
        let name = if ZEROED {
            intern!(py, "zeros")
        } else {
            intern!(py, "empty")
        };
        let numpy = known.numpy.module.bind(py);
        on_heap(py, || numpy.call_method1(name, (shape, dtype, order)))
    }
}

/// The value of an `int` that fits a word and is not of a subclass.
#[inline(always)]
pub(super) fn exact_int(object: Borrowed<'_, '_, PyAny>) -> Option<isize> {
    if !object.is_exact_instance_of::<PyInt>() {
        return None;
    }
    let mut overflow = 0;
    // SAFETY: it is a live `int`, for which this raises nothing.
    let value = unsafe { ffi::PyLong_AsLongAndOverflow(object.as_ptr(), &mut overflow) };
    (overflow == 0).then_some(value as isize)
}
