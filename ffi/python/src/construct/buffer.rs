//! Arrays for extension modules: on a [`Buffer`]'s data, or new in a buffer's terms.

use std::slice;

use ndalloc::array::{Buffer, DType, Order};
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::{KNOWN, Known, Made};

/// The least that any NumPy accepts. Beyond it, NumPy's constructor decides.
const MOST_AXES: usize = 32;

/// The base of an array whose data belongs to a buffer.
#[pyclass(module = "ndalloc._native", frozen)]
struct BufferReference(Buffer);

/// The fast path of `ndalloc.empty`.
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
    // If nobody else has the data, the array takes the block, and is like one that NumPy made.
    if let Some(layout) = &known.layout
        && buffer.is_sole_block()
        && buffer.ndim() <= MOST_AXES
    {
        let dtype = known.dtypes.of_buffer(buffer.dtype());
        // SAFETY: a sole block is contiguous, and for one `into_block` leaves the data alone.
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
    crate::raising(|| sharing(py, known, buffer))
}

#[cold]
fn for_the_first_time(py: Python<'_>, buffer: Buffer) -> *mut PyObject {
    crate::raising(|| Known::get(py).map(|_| from_buffer(py, buffer)))
}

fn sharing(py: Python<'_>, known: &Known, mut buffer: Buffer) -> PyResult<*mut PyObject> {
    if buffer.is_borrowed() {
        // The scalar under it may be on the caller's stack.
        let copy = buffer.copy().and_then(|copy| copy.to_read_only());
        buffer = copy.map_err(|error| PyMemoryError::new_err(error.to_string()))?;
    }
    let base = Bound::new(py, BufferReference(buffer))?;
    let (numpy, buffer) = (known.numpy, &base.get().0);
    let dtype = &known.dtypes.of_buffer(buffer.dtype()).object;
    let writeable = !buffer.is_read_only();
    // SAFETY: a buffer's axes reach only its elements, which the base keeps alive.
    unsafe {
        let array = numpy.array_on(
            buffer.data(),
            dtype,
            shape(buffer),
            buffer.strides(),
            writeable,
        );
        Ok(numpy.with_base(array, base.into_any()))
    }
}

fn shape(buffer: &Buffer) -> &[isize] {
    // SAFETY: the two types have one layout, and a buffer's lengths fit both.
    unsafe { slice::from_raw_parts(buffer.shape().as_ptr().cast(), buffer.ndim()) }
}

/// That of a contiguous buffer.
fn order(buffer: &Buffer) -> Order {
    if buffer.is_contiguous(Order::C) {
        Order::C
    } else {
        Order::F
    }
}
