//! Arrays for extension modules: on a [`Buffer`]'s data, or new, from a [`DType`] and a shape.
//!
//! A buffer gives a `long double` 16 bytes on every platform, but NumPy gives it only 8 on Windows
//! and on macOS for Arm. So the two can differ on the size of an item.

use std::slice;
use std::sync::OnceLock;

use ndalloc::array::{self, Buffer, DType};
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::owning;
use crate::interpreter::raising;
use crate::numpy::flag;
use crate::small::dtypes::Dtype;
use crate::small::known::{Known, known};
use crate::small::make::Order;
use crate::small::object::{Object, Owned};

/// In the order of [`DType::ALL`]. None where NumPy has no such dtype.
static DTYPES: OnceLock<Vec<Option<&'static Dtype>>> = OnceLock::new();

/// The base of an array whose data belongs to a buffer.
#[pyclass(module = "ndalloc._native", frozen)]
struct BufferReference(Buffer);

#[inline(always)]
fn ready_dtype(dtype: DType) -> Option<&'static Dtype> {
    DTYPES.get()?[dtype as usize]
}

/// Imports NumPy on the first call.
fn numpy_dtype(py: Python<'_>, dtype: DType) -> PyResult<&'static Dtype> {
    if DTYPES.get().is_none() {
        let known = Known::get(py)?;
        let convert = known.numpy.module.bind(py).getattr("dtype")?;
        let find = |dtype: &DType| {
            known
                .dtypes
                .named(Object::of(&convert.call1((dtype.to_string(),)).ok()?))
        };
        _ = DTYPES.set(DType::ALL.iter().map(find).collect());
    }
    ready_dtype(dtype).ok_or_else(|| PyTypeError::new_err(format!("NumPy has no dtype {dtype}")))
}

/// The fast path of C's `ndalloc_ndarray_empty`.
#[inline]
pub(crate) fn empty(py: Python<'_>, dtype: DType, shape: &[isize]) -> Option<*mut PyObject> {
    owning::on_heap(py, ready_dtype(dtype)?, shape, Order::C, false).map(Owned::into_ptr)
}

/// A new reference, or null with an exception set.
#[inline(always)]
pub(crate) fn from_buffer(py: Python<'_>, buffer: Buffer) -> *mut PyObject {
    let Some(dtype) = ready_dtype(buffer.dtype()) else {
        return raising(|| numpy_dtype(py, buffer.dtype()).map(|_| from_buffer(py, buffer)));
    };
    // If nobody else has the data, the array takes the block, and is like one that NumPy made.
    if buffer.is_sole_block() && dtype.size as usize == buffer.dtype().size() {
        let order = if buffer.is_contiguous(array::Order::C) {
            Order::C
        } else {
            Order::F
        };
        let size = buffer.shape().iter().product::<usize>() * dtype.size as usize;
        // SAFETY: a sole block is a contiguous block of the heap, so it fits its shape. For such a
        // buffer `into_block` succeeds, and does not move or free the data.
        unsafe {
            if let Some(array) =
                owning::around(py, buffer.data(), size.max(1), dtype, shape(&buffer), order)
            {
                buffer.into_block().unwrap_unchecked();
                return array.into_ptr();
            }
        }
    }
    raising(|| sharing(py, dtype, buffer, None))
}

/// As [`from_buffer`], but the array is contiguous even where NumPy's items are the smaller. The
/// buffer is new and in C order, and its elements are not set.
#[cold]
pub(crate) fn from_unfilled_buffer(py: Python<'_>, buffer: Buffer) -> *mut PyObject {
    raising(|| {
        let (dtype, size) = (
            numpy_dtype(py, buffer.dtype())?,
            buffer.dtype().size() as isize,
        );
        if dtype.size == size {
            return Ok(from_buffer(py, buffer));
        }
        let strides = buffer.strides().iter();
        let packed: Vec<_> = strides.map(|stride| stride / size * dtype.size).collect();
        sharing(py, dtype, buffer, Some(&packed))
    })
}

/// An array whose base holds the buffer. `packed` replaces its strides with ones that are no longer.
fn sharing(
    py: Python<'_>,
    dtype: &Dtype,
    mut buffer: Buffer,
    packed: Option<&[isize]>,
) -> PyResult<*mut PyObject> {
    if buffer.is_borrowed() {
        // It borrows a scalar that may be on the caller's stack, which the array would outlive.
        let copy = buffer.copy().and_then(|copy| copy.to_read_only());
        buffer = copy.map_err(|error| PyMemoryError::new_err(error.to_string()))?;
    }
    if !buffer.device().is_host_accessible() {
        return Err(PyValueError::new_err(
            "the buffer is on a device that the CPU cannot read",
        ));
    }
    let base = Bound::new(py, BufferReference(buffer))?;
    let (numpy, buffer) = (known().numpy, &base.get().0);
    let strides = packed.unwrap_or(buffer.strides()).as_ptr();
    let flags = if buffer.is_read_only() {
        0
    } else {
        flag::WRITEABLE
    };
    // SAFETY: the strides stay within the buffer's elements, which the base keeps alive. NumPy's
    // items are never larger than the buffer's.
    unsafe {
        let array = numpy.new_array(&dtype.object, shape(buffer), strides, buffer.data(), flags);
        Ok(numpy.with_base(array, base.into_any()))
    }
}

fn shape(buffer: &Buffer) -> &[isize] {
    // SAFETY: the two types have one layout, and a buffer's lengths fit both.
    unsafe { slice::from_raw_parts(buffer.shape().as_ptr().cast(), buffer.ndim()) }
}
