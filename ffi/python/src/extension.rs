//! The table through which `ndalloc_python.h` reaches this copy of the library.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use ndalloc::array::{Buffer, DType, MAX_DIMS};
use ndalloc::entry::{self, Native};
use ndalloc_abi::types::RawBuffer;
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::construct::{empty, from_buffer, from_unfilled_buffer};
use crate::interpreter::raising;
use crate::limit;
use crate::numpy::Array;

/// The header's `struct ndalloc_table_`, and then what only `PythonAlloc` reads.
#[repr(C)]
struct Table {
    abi_version: u32,
    functions: *const *const c_void,
    buffer_to_ndarray: unsafe extern "C" fn(*mut RawBuffer) -> *mut PyObject,
    ndarray_empty: unsafe extern "C" fn(c_int, usize, *const usize, *mut *mut u8) -> *mut PyObject,
    grant: unsafe extern "C" fn(*mut u8, usize, usize, bool) -> *mut u8,
}

// SAFETY: the table and the array that it points to are never written.
unsafe impl Sync for Table {}

macro_rules! addresses {
    ($(fn $name:ident $parameters:tt $(-> $result:ty)?;)*) => {
        const FUNCTIONS: &[*const c_void] = &[$(ndalloc_abi::$name as *const c_void),*];
    };
}
ndalloc_abi::with_functions!(addresses);

static TABLE: Table = Table {
    abi_version: ndalloc_abi::ABI_VERSION,
    functions: FUNCTIONS.as_ptr(),
    buffer_to_ndarray,
    ndarray_empty,
    grant,
};

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let table = NonNull::from(&TABLE).cast();
    // SAFETY: the table is static, and is what the header expects under this name.
    let capsule =
        unsafe { PyCapsule::new_with_pointer(module.py(), table, c"ndalloc._native._table") };
    module.setattr("_table", capsule?)
}

/// For `PythonAlloc`, after a refusal, at which Rust would abort. It resizes `block`, or makes a new
/// one if that is null.
///
/// # Safety
/// `align` is a power of two. `block` is null or a live block, which the caller gives up on success.
unsafe extern "C" fn grant(block: *mut u8, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    limit::granted(size, || match (block.is_null(), zeroed) {
        (true, false) => entry::allocate::<Native>(size, align),
        (true, true) => entry::allocate_zeroed::<Native>(size, align),
        // SAFETY: the block is the heap's, and the caller gives it up on success.
        (false, _) => unsafe { entry::reallocate::<Native>(block, size, align) },
    })
}

/// # Safety
/// The thread is attached, and `buffer` is null or a reference that the caller gives up.
unsafe extern "C" fn buffer_to_ndarray(buffer: *mut RawBuffer) -> *mut PyObject {
    match NonNull::new(buffer) {
        // SAFETY: the thread is attached and the caller gives up its reference to `buffer`, as this
        // function requires.
        Some(buffer) => unsafe {
            from_buffer(Python::assume_attached(), Buffer::from_ptr(buffer.cast()))
        },
        None => raising(|| Err(last_error())),
    }
}

/// # Safety
/// The thread is attached. `shape` is null or has `ndim` lengths, and `data` is null or writable.
unsafe extern "C" fn ndarray_empty(
    dtype: c_int,
    ndim: usize,
    shape: *const usize,
    data: *mut *mut u8,
) -> *mut PyObject {
    // SAFETY: this function requires an attached thread, `ndim` lengths at a non-null `shape`, and
    // a `data` that is null or writable. A length above `isize::MAX` reads as negative, and `empty`
    // declines it.
    unsafe {
        let lengths = match ndim {
            0 => Some(&[][..]),
            1..=MAX_DIMS if !shape.is_null() => Some(slice::from_raw_parts(shape.cast(), ndim)),
            _ => None,
        };
        let made = DType::ALL
            .get(dtype as usize)
            .and_then(|&dtype| empty(Python::assume_attached(), dtype, lengths?));
        let array = made.unwrap_or_else(|| empty_by_buffer(dtype, ndim, shape));
        if let Some(data) = data.as_mut() {
            *data = array
                .cast::<Array>()
                .as_ref()
                .map_or(ptr::null_mut(), |array| array.data);
        }
        array
    }
}

/// The general path, which accepts any arguments and raises an exception for bad ones.
///
/// # Safety
/// As for [`ndarray_empty`].
#[cold]
unsafe fn empty_by_buffer(dtype: c_int, ndim: usize, shape: *const usize) -> *mut PyObject {
    // SAFETY: the thread is attached and `shape` is null or has `ndim` lengths, as this function
    // requires. `outer` and `buffer` are each passed on once.
    unsafe {
        let outer = ndalloc_abi::ndalloc_handler_enter(ptr::null());
        let buffer = ndalloc_abi::ndalloc_buffer_empty(dtype, ndim, shape);
        ndalloc_abi::ndalloc_handler_leave(outer);
        match NonNull::new(buffer) {
            Some(buffer) => {
                from_unfilled_buffer(Python::assume_attached(), Buffer::from_ptr(buffer.cast()))
            }
            None => raising(|| Err(last_error())),
        }
    }
}

fn last_error() -> PyErr {
    // SAFETY: it is a C string, which stays as it is until this thread's next failure.
    let message = unsafe { CStr::from_ptr(ndalloc_abi::ndalloc_error_message()) };
    let message = message.to_string_lossy().into_owned();
    match ndalloc_abi::ndalloc_error_code() {
        ndalloc_abi::code::NONE => PyValueError::new_err("the buffer is NULL"),
        ndalloc_abi::code::NO_MEMORY => PyMemoryError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}
