//! A buffer's reference count and getters. The getters accept null, and return null, 0 or -1 for
//! it.

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use ndalloc::array::{Buffer, DType, Order};

use crate::arguments::{RawBuffer, borrow_if_any};

/// The `NDALLOC_BUFFER_*` flags.
pub mod flag {
    /// The elements must not be written.
    pub const READ_ONLY: u32 = 1;
    /// The elements are contiguous, and the last index varies fastest.
    pub const C_ORDER: u32 = 2;
    /// The elements are contiguous, and the first index varies fastest.
    pub const F_ORDER: u32 = 4;
    /// Another reference, a view or an export holds the data.
    pub const SHARED: u32 = 8;
    /// For a new buffer: set the elements to zero.
    pub const ZEROED: u32 = 16;
    /// The CPU cannot read or write the elements.
    pub const NOT_ON_HOST: u32 = 32;
}

fn flags_of(buffer: &Buffer) -> u32 {
    let set = |flag, holds| if holds { flag } else { 0 };
    set(flag::READ_ONLY, buffer.is_read_only())
        | set(flag::C_ORDER, buffer.is_contiguous(Order::C))
        | set(flag::F_ORDER, buffer.is_contiguous(Order::F))
        | set(flag::SHARED, buffer.is_shared())
        | set(flag::NOT_ON_HOST, !buffer.device().is_host_accessible())
}

/// The bytes in an element, or 0 if `dtype` is no type.
#[inline]
pub extern "C" fn ndalloc_dtype_size(dtype: c_int) -> usize {
    DType::ALL
        .get(dtype as usize)
        .map_or(0, |dtype| dtype.size())
}

/// Gives up a reference.
///
/// # Safety
/// `buffer` is null, or a reference that is not used again.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_release(buffer: *mut RawBuffer) {
    if let Some(buffer) = NonNull::new(buffer) {
        // SAFETY: `buffer` came from `Buffer::into_ptr`, and the caller does not use this reference
        // again.
        drop(unsafe { Buffer::from_ptr(buffer.cast()) });
    }
}

/// Adds a reference and returns it.
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_retain(buffer: *const RawBuffer) -> *mut RawBuffer {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(ptr::null_mut(), |buffer| {
        Buffer::clone(&buffer).into_ptr().as_ptr().cast()
    })
}

/// [`Buffer::data`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_data(buffer: *const RawBuffer) -> *mut c_void {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(ptr::null_mut(), |buffer| buffer.data().cast())
}

/// [`Buffer::dtype`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_dtype(buffer: *const RawBuffer) -> c_int {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(-1, |buffer| buffer.dtype() as c_int)
}

/// [`Buffer::ndim`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_ndim(buffer: *const RawBuffer) -> usize {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(0, |buffer| buffer.ndim())
}

/// [`Buffer::shape`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_shape(buffer: *const RawBuffer) -> *const usize {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(ptr::null(), |buffer| buffer.shape().as_ptr())
}

/// [`Buffer::strides`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_strides(buffer: *const RawBuffer) -> *const isize {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(ptr::null(), |buffer| buffer.strides().as_ptr())
}

/// [`Buffer::len`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_len(buffer: *const RawBuffer) -> usize {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(0, |buffer| buffer.len())
}

/// Each [`flag`] that is true of the buffer.
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_flags(buffer: *const RawBuffer) -> u32 {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(0, |buffer| flags_of(&buffer))
}
