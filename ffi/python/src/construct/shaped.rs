//! `empty` and `zeros`.

use std::ffi::CStr;
use std::slice;

use ndalloc::array::Order;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString, PyTuple};
use pyo3::{ffi, intern};

use super::call::{Argument, Constructor};
use super::dtypes::Dtype;
use super::items::Items;
use super::layout::Layout;
use super::{Known, Made};
use crate::capsules::on_heap;
use crate::heap::is_in_scope;
use crate::numpy::Array;

/// Shapes of more axes than this are rare enough for the general path.
const MOST_AXES: usize = 8;

/// Under the stable ABI each new reference costs a call, so NumPy fills longer arrays faster.
const MOST_OBJECTS: isize = 192;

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
        // SAFETY: `shape` was just found to be a tuple.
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
        let numpy = known.numpy;
        if let (Some(layout), Some(shape), Some(order)) = (&known.layout, shape, plain_order(order))
            && !dtype.is_some_and(|dtype| numpy.is_dtype_class(dtype))
        {
            // Like NumPy, read the shape first. If the dtype is bad too, the error is then the same.
            return layout.with_lengths(numpy, shape, |shape| {
                let dtype = match dtype {
                    None => known.dtypes.float.object.bind(py).clone(),
                    Some(dtype) => numpy.convert_dtype(dtype)?,
                };
                // SAFETY: `dtype` is a `numpy.dtype`, and `by_hand` gives a new reference.
                unsafe {
                    match by_hand(known, layout, &dtype, shape, order, ZEROED) {
                        Some(array) => Ok(Bound::from_owned_ptr(py, array.as_ptr())),
                        None => on_heap(py, || numpy.new_array(&dtype, shape, order, ZEROED)),
                    }
                }
            });
        }
        let name = if ZEROED {
            intern!(py, "zeros")
        } else {
            intern!(py, "empty")
        };
        let numpy = numpy.module.bind(py);
        on_heap(py, || numpy.call_method1(name, (shape, dtype, order)))
    }
}

/// None for an order that NumPy would refuse, or that is not spelled as usual.
#[inline]
fn plain_order(order: Argument<'_>) -> Option<Order> {
    let Some(order) = order.filter(|order| !order.is_none()) else {
        return Some(Order::C);
    };
    match order.cast_exact::<PyString>().ok()?.to_str().ok()? {
        "C" | "c" => Some(Order::C),
        "F" | "f" => Some(Order::F),
        _ => None,
    }
}

/// Makes the array without NumPy's constructor. For that constructor to use our heap, we would have
/// to set NumPy's handler and set it back, which takes longer than making the array.
///
/// # Safety
/// `dtype` is a `numpy.dtype`.
#[inline]
unsafe fn by_hand(
    known: &Known,
    layout: &Layout,
    dtype: &Bound<'_, PyAny>,
    shape: &[isize],
    order: Order,
    zeroed: bool,
) -> Made {
    let py = dtype.py();
    if is_in_scope(py, known.numpy) {
        return None;
    }
    // SAFETY: it is a dtype, and there is a layout only under a tested release.
    let (dtype, items) = unsafe { Items::of(dtype, known) }?;
    let count = (shape.iter()).try_fold(1, |count: isize, &length| count.checked_mul(length))?;
    if items.are_objects && count > MOST_OBJECTS {
        return None;
    }
    let dtype = Dtype {
        object: dtype.clone().unbind(),
        item_size: items.size,
        key_is_scalar_type: false,
    };
    let array = layout.array_on_heap(py, &dtype, shape, order, zeroed || items.must_be_zeroed)?;
    dtype.object.drop_ref(py);
    if items.are_objects {
        let item = match zeroed {
            true => PyInt::new(py, 0).into_any(),
            false => py.None().into_bound(py),
        };
        // SAFETY: nobody else has seen the array, whose data is that many null references.
        let places = unsafe {
            let data = array.cast::<Array>().as_ref().data;
            slice::from_raw_parts_mut(data.cast(), count as usize)
        };
        places.fill_with(|| item.clone().into_ptr());
    }
    Some(array)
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
