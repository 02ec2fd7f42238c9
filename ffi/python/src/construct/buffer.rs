//! Arrays for extension modules: on a [`Buffer`]'s data, or new, from a [`DType`] and a shape.
//!
//! A buffer gives a `long double` 16 bytes on every platform, but NumPy gives it only 8 on Windows
//! and on macOS for Arm. So the two can differ on the size of an item.

use std::slice;

use ndalloc::array::{Buffer, DType, Order};
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::{KNOWN, Known, Made};

/// Every NumPy accepts this many axes. A shape with more is left to NumPy's constructor.
const MOST_AXES: usize = 32;

/// The base of an array whose data belongs to a buffer.
#[pyclass(module = "ndalloc._native", frozen)]
struct BufferReference(Buffer);

/// The fast path of C's `ndalloc_ndarray_empty`.
#[inline]
pub(crate) fn empty(py: Python<'_>, dtype: DType, shape: &[isize]) -> Made {
    let known = KNOWN.get(py).filter(|_| shape.len() <= MOST_AXES)?;
    let dtype = known.dtypes.of_buffer(dtype);
    let layout = known.layout.as_ref()?;
    match *shape {
        [length] => layout.array(py, dtype, &[length], Order::C, false),
        _ => layout.array(py, dtype, shape, Order::C, false),
    }
}

/// A new reference, or null with an exception set.
#[inline(always)]
pub(crate) fn from_buffer(py: Python<'_>, buffer: Buffer) -> *mut PyObject {
    let Some(known) = KNOWN.get(py) else {
        return for_the_first_time(py, buffer);
    };
    let dtype = known.dtypes.of_buffer(buffer.dtype());
    // If nobody else has the data, the array takes the block, and is like one that NumPy made.
    if let Some(layout) = &known.layout
        && buffer.is_sole_block()
        && buffer.ndim() <= MOST_AXES
        && dtype.item_size == buffer.dtype().size()
    {
        // SAFETY: a sole block is a contiguous block of the heap, so it fits its shape. For such a
        // buffer `into_block` succeeds, and does not move or free the data.
        unsafe {
            // A vector, the commonest result, is compiled with no loop over its axes.
            let made = match shape(&buffer) {
                &[length] => layout.array_around(buffer.data(), dtype, &[length], Order::C),
                shape => layout.array_around(buffer.data(), dtype, shape, order(&buffer)),
            };
            if let Some(array) = made {
                buffer.into_block().unwrap_unchecked();
                return array.as_ptr();
            }
        }
    }
    crate::raising(|| sharing(py, known, buffer, None))
}

/// As [`from_buffer`], but the array is contiguous even where NumPy's items are the smaller. The
/// buffer is new and in C order, and its elements are not set.
#[cold]
pub(crate) fn from_unfilled_buffer(py: Python<'_>, buffer: Buffer) -> *mut PyObject {
    crate::raising(|| {
        let known = Known::get(py)?;
        let size = buffer.dtype().size() as isize;
        let numpys_size = known.dtypes.of_buffer(buffer.dtype()).item_size as isize;
        if numpys_size == size {
            return Ok(from_buffer(py, buffer));
        }
        let strides = buffer.strides().iter();
        let packed: Vec<_> = strides.map(|stride| stride / size * numpys_size).collect();
        sharing(py, known, buffer, Some(&packed))
    })
}

#[cold]
fn for_the_first_time(py: Python<'_>, buffer: Buffer) -> *mut PyObject {
    crate::raising(|| Known::get(py).map(|_| from_buffer(py, buffer)))
}

/// An array whose base holds the buffer. `packed` replaces its strides with ones that are no longer.
fn sharing(
    py: Python<'_>,
    known: &Known,
    mut buffer: Buffer,
    packed: Option<&[isize]>,
) -> PyResult<*mut PyObject> {
    if buffer.is_borrowed() {
        // It borrows a scalar that may be on the caller's stack, which the array would outlive.
        let copy = buffer.copy().and_then(|copy| copy.to_read_only());
        buffer = copy.map_err(|error| PyMemoryError::new_err(error.to_string()))?;
    }
    let base = Bound::new(py, BufferReference(buffer))?;
    let (numpy, buffer) = (known.numpy, &base.get().0);
    let dtype = &known.dtypes.of_buffer(buffer.dtype()).object;
    let writeable = !buffer.is_read_only();
    // SAFETY: the strides stay within the buffer's elements, which the base keeps alive. NumPy's
    // items are never larger than the buffer's.
    unsafe {
        let array = numpy.array_on(
            buffer.data(),
            dtype,
            shape(buffer),
            packed.unwrap_or(buffer.strides()),
            writeable,
        );
        Ok(numpy.with_base(array, base.into_any()))
    }
}

fn shape(buffer: &Buffer) -> &[isize] {
    // SAFETY: the two types have one layout, and a buffer's lengths fit both.
    unsafe { slice::from_raw_parts(buffer.shape().as_ptr().cast(), buffer.ndim()) }
}

/// The order of a contiguous buffer.
fn order(buffer: &Buffer) -> Order {
    if buffer.is_contiguous(Order::C) {
        Order::C
    } else {
        Order::F
    }
}
