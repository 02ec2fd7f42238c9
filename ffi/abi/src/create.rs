//! New buffers, over fresh memory or the caller's.

use core::ffi::{c_int, c_void};
use core::ptr;

use ndalloc::array::{Buffer, Handler, Order, ScalarHeader};

use crate::arguments::{Callback, RawBuffer, closure, dtype_of, hand_over, non_null, per_axis};
use crate::buffer::flag;
use crate::error::Failed;
use crate::handler::{HandlerRef, borrow_handler};

#[inline]
fn check_flags(flags: u32, allowed: u32) -> Result<(), Failed> {
    match flags & !allowed {
        0 => Ok(()),
        others => Err(Failed::invalid(format_args!(
            "this function does not take the flags {others:#x}"
        ))),
    }
}

/// Inlined so that each caller's constant arguments remove the branches that it does not need.
///
/// # Safety
/// As for [`ndalloc_buffer_new`].
#[inline(always)]
unsafe fn make(
    dtype: c_int,
    ndim: usize,
    shape: *const usize,
    handler: *const HandlerRef,
    align: usize,
    flags: u32,
) -> Result<Buffer, Failed> {
    check_flags(flags, flag::ZEROED | flag::F_ORDER)?;
    let dtype = dtype_of(dtype)?;
    // SAFETY: `shape` is null or has `ndim` lengths, and `handler` is null or a live reference, as
    // this function requires.
    let (shape, given) = unsafe { (per_axis(ndim, shape, "the shape")?, borrow_handler(handler)) };
    let order = if flags & flag::F_ORDER == 0 {
        Order::C
    } else {
        Order::F
    };
    let options = Buffer::options().order(order).align(align.max(1));
    let options = if handler.is_null() {
        options
    } else {
        options.handler(&given)
    };
    if flags & flag::ZEROED != 0 {
        return Ok(options.zeros(shape, dtype)?);
    }
    // SAFETY: no element is read here, and `ndalloc.h` tells the C caller that they are not set.
    Ok(unsafe { options.uninit(shape, dtype) }?)
}

/// A new buffer with the given handler, alignment and flags.
///
/// # Safety
/// `shape` is null or has `ndim` lengths, and `handler` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_new(
    dtype: c_int,
    ndim: usize,
    shape: *const usize,
    handler: *const HandlerRef,
    align: usize,
    flags: u32,
) -> *mut RawBuffer {
    // SAFETY: `shape` is null or has `ndim` lengths, and `handler` is null or a live reference, as
    // this function requires.
    hand_over(|| unsafe { make(dtype, ndim, shape, handler, align, flags) })
}

/// A buffer whose elements are not set.
///
/// # Safety
/// `shape` is null or has `ndim` lengths.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_empty(
    dtype: c_int,
    ndim: usize,
    shape: *const usize,
) -> *mut RawBuffer {
    // SAFETY: `shape` is null or has `ndim` lengths, as this function requires, and `make` accepts
    // a null handler.
    hand_over(|| unsafe { make(dtype, ndim, shape, ptr::null(), 0, 0) })
}

/// A buffer of zeros.
///
/// # Safety
/// `shape` is null or has `ndim` lengths.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_zeros(
    dtype: c_int,
    ndim: usize,
    shape: *const usize,
) -> *mut RawBuffer {
    // SAFETY: `shape` is null or has `ndim` lengths, as this function requires, and `make` accepts
    // a null handler.
    hand_over(|| unsafe { make(dtype, ndim, shape, ptr::null(), 0, flag::ZEROED) })
}

/// A 0-d buffer with a copy of `value`, in one block.
///
/// # Safety
/// `value` is null or points to an element of `dtype`.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_scalar(
    dtype: c_int,
    value: *const c_void,
) -> *mut RawBuffer {
    hand_over(|| {
        let (dtype, value) = (dtype_of(dtype)?, non_null(value, "the value")?);
        // SAFETY: `value` points to one element of `dtype`. The copy sets the new buffer's only
        // element before anything can read it.
        unsafe {
            let buffer = Buffer::options()
                .handler(&Handler::DEFAULT)
                .uninit(&[], dtype)?;
            buffer
                .data()
                .copy_from_nonoverlapping(value.as_ptr().cast(), dtype.size());
            Ok(buffer)
        }
    })
}

/// A read-only 0-d view of `value`, with no allocation.
///
/// # Safety
/// Each pointer is null, or as [`Buffer::scalar_in`] asks.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_view_scalar(
    room: *mut ScalarHeader,
    dtype: c_int,
    value: *const c_void,
) -> *mut RawBuffer {
    hand_over(|| {
        let (room, value) = (non_null(room, "the room")?, non_null(value, "the value")?);
        // SAFETY: neither pointer is null, so both stay valid and unchanged for as long as the
        // buffer is used, as this function requires.
        Ok(unsafe { Buffer::scalar_in(room, dtype_of(dtype)?, value.cast()) })
    })
}

/// A buffer over the caller's memory.
///
/// # Safety
/// `shape` and `strides` are each null or have `ndim` values, `deleter` works on any thread, and the
/// memory is as [`Buffer::from_raw_parts`] asks.
pub unsafe extern "C" fn ndalloc_buffer_wrap(
    data: *mut c_void,
    dtype: c_int,
    ndim: usize,
    shape: *const usize,
    strides: *const isize,
    flags: u32,
    deleter: Callback,
    context: *mut c_void,
) -> *mut RawBuffer {
    hand_over(|| {
        check_flags(flags, flag::READ_ONLY)?;
        let (dtype, read_only) = (dtype_of(dtype)?, flags & flag::READ_ONLY != 0);
        // SAFETY: this function requires that `shape` and `strides` have `ndim` values, that `data`
        // be valid for every element that they reach, and that `deleter` work on any thread.
        unsafe {
            let shape = per_axis(ndim, shape, "the shape")?;
            let strides = if strides.is_null() {
                None
            } else {
                Some(per_axis(ndim, strides, "the strides")?)
            };
            let deleter = closure(deleter, context);
            Ok(Buffer::from_raw_parts(
                data.cast(),
                dtype,
                shape,
                strides,
                read_only,
                deleter,
            )?)
        }
    })
}
