//! From a [`Buffer`] to an `ndarray` on the same data.

use std::slice;

use ndalloc::array::Buffer;
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::layout::Layout;
use super::{KNOWN, Known};

/// The base of an array whose data belongs to a buffer.
#[pyclass(module = "ndalloc._native", frozen)]
struct BufferReference(Buffer);

/// A new reference, or null with an exception set.
pub(crate) fn from_buffer(py: Python<'_>, buffer: Buffer) -> *mut PyObject {
    let Some(known) = KNOWN.get(py) else {
        return crate::raising(|| Known::get(py).map(|_| from_buffer(py, buffer)));
    };
    match &known.layout {
        // SAFETY: just checked.
        Some(layout) if buffer.is_sole_block() => unsafe { owning(known, layout, buffer) },
        _ => crate::raising(|| sharing(py, known, buffer)),
    }
}

/// Nobody else has the data, so the array takes the block, and is like one that NumPy made.
///
/// # Safety
/// [`Buffer::is_sole_block`] holds.
unsafe fn owning(known: &Known, layout: &Layout, buffer: Buffer) -> *mut PyObject {
    let size = buffer.len() * buffer.dtype().size();
    // SAFETY: a sole block is contiguous, and `into_block` leaves its data to the array.
    unsafe {
        let array = array_on(known, &buffer);
        if !array.is_null() {
            buffer.into_block().unwrap_unchecked();
            layout.give_data_to(array.cast(), size);
        }
        array
    }
}

fn sharing(py: Python<'_>, known: &Known, mut buffer: Buffer) -> PyResult<*mut PyObject> {
    if buffer.is_borrowed() {
        // The scalar under it may be on the caller's stack.
        let copy = buffer.copy().and_then(|copy| copy.to_read_only());
        buffer = copy.map_err(|error| PyMemoryError::new_err(error.to_string()))?;
    }
    let base = Bound::new(py, BufferReference(buffer))?;
    // SAFETY: the base keeps the data alive, and the array the base.
    unsafe {
        let array = array_on(known, &base.get().0);
        Ok(known.numpy.with_base(array, base.into_any()))
    }
}

/// # Safety
/// The caller keeps the data alive for as long as the array.
unsafe fn array_on(known: &Known, buffer: &Buffer) -> *mut PyObject {
    let dtype = &known.dtypes.of_buffer(buffer.dtype()).object;
    // SAFETY: a buffer's lengths fit an `isize`, and with its strides they reach only its elements.
    unsafe {
        let shape = slice::from_raw_parts(buffer.shape().as_ptr().cast(), buffer.ndim());
        let writeable = !buffer.is_read_only();
        known
            .numpy
            .array_on(buffer.data(), dtype, shape, buffer.strides(), writeable)
    }
}
