//! Converts C arguments to Rust values, with the null and range checks that C's types cannot make.

use core::ffi::{c_int, c_void};
use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::slice;

use ndalloc::array::{Buffer, DType, MAX_DIMS};

use crate::error::{Failed, or_null};

/// `ndalloc_buffer`: a pointer to this is one from [`Buffer::into_ptr`].
#[repr(C)]
pub struct RawBuffer([u8; 0]);

/// A function that C gives us to call once, with its context.
pub type Callback = Option<unsafe extern "C" fn(*mut c_void)>;

/// # Safety
/// Until the result is called or dropped, `function` may be called with `context`, on any thread.
pub(crate) unsafe fn closure(function: Callback, context: *mut c_void) -> impl FnOnce() + Send {
    let context = context.expose_provenance();
    move || {
        if let Some(function) = function {
            // SAFETY: `closure` requires that `function` accept `context` on any thread until now,
            // and a `FnOnce` calls it at most once.
            unsafe { function(core::ptr::with_exposed_provenance_mut(context)) }
        }
    }
}

#[inline]
pub(crate) fn non_null<T>(pointer: *const T, what: &'static str) -> Result<NonNull<T>, Failed> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| Failed::null(what))
}

#[inline]
pub(crate) fn dtype_of(code: c_int) -> Result<DType, Failed> {
    let dtype = DType::ALL.get(code as usize).copied();
    dtype.ok_or_else(move || Failed::invalid(format_args!("no element type has the code {code}")))
}

/// One value for each of `ndim` axes. With no axes, the pointer may be null.
///
/// # Safety
/// `values` is null, or points to `ndim` values that stay as they are for `'a`.
#[inline]
pub(crate) unsafe fn per_axis<'a, T>(
    ndim: usize,
    values: *const T,
    what: &'static str,
) -> Result<&'a [T], Failed> {
    match ndim {
        0 => Ok(&[]),
        1..=MAX_DIMS => {
            let values = non_null(values, what)?;
            // SAFETY: `values` is not null, so it points to `ndim` values that do not change during
            // `'a`, as this function requires.
            Ok(unsafe { slice::from_raw_parts(values.as_ptr(), ndim) })
        }
        _ => Err(Failed::too_many_dims(ndim)),
    }
}

/// Borrows the caller's buffer without changing its reference count.
///
/// # Safety
/// `buffer` is null, or a reference that is held while the result is used.
#[inline]
pub(crate) unsafe fn borrow_if_any(buffer: *const RawBuffer) -> Option<ManuallyDrop<Buffer>> {
    let buffer = NonNull::new(buffer.cast_mut())?.cast();
    // SAFETY: `buffer` is a live reference from `Buffer::into_ptr`, and `ManuallyDrop` keeps us
    // from releasing it.
    Some(ManuallyDrop::new(unsafe { Buffer::from_ptr(buffer) }))
}

/// Like [`borrow_if_any`], but null is an error.
///
/// # Safety
/// `buffer` is null, or a reference that is held while the result is used.
#[inline]
pub(crate) unsafe fn borrow(buffer: *const RawBuffer) -> Result<ManuallyDrop<Buffer>, Failed> {
    // SAFETY: `buffer` is null or a reference that outlives the result, as this function requires.
    unsafe { borrow_if_any(buffer) }.ok_or_else(|| Failed::null("the buffer"))
}

/// Gives C the buffer that `make` returns, or null.
#[inline(always)]
pub(crate) fn hand_over(make: impl FnOnce() -> Result<Buffer, Failed>) -> *mut RawBuffer {
    or_null(|| Ok(make()?.into_ptr().as_ptr().cast()))
}
