//! Buffers made from another: views, and a copy.

use core::ffi::c_int;
use core::mem::MaybeUninit;

use ndalloc::array::{MAX_DIMS, Slice};

use crate::arguments::{RawBuffer, borrow, dtype_of, hand_over, per_axis};

/// `ndalloc_slice`.
#[repr(C)]
pub struct RawSlice {
    /// The first position, or [`OPEN`](Self::OPEN).
    pub start: isize,
    /// The position to stop before, or [`OPEN`](Self::OPEN).
    pub stop: isize,
    /// The distance between positions, or [`INDEX`](Self::INDEX).
    pub step: isize,
}

impl RawSlice {
    /// A bound that is left out.
    pub const OPEN: isize = isize::MIN;
    /// The step that takes `start` alone, and drops the axis.
    pub const INDEX: isize = isize::MIN;

    #[inline]
    fn to_slice(&self) -> Slice {
        let bound = |position| (position != Self::OPEN).then_some(position);
        match self.step {
            Self::INDEX => Slice::at(self.start),
            step => Slice::new(bound(self.start), bound(self.stop), step),
        }
    }
}

/// [`ndalloc::array::Buffer::slice`].
///
/// # Safety
/// `buffer` is null or a live reference, and `slices` is null or has `count` values.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_slice(
    buffer: *const RawBuffer,
    count: usize,
    slices: *const RawSlice,
) -> *mut RawBuffer {
    hand_over(|| {
        // SAFETY: `buffer` is null or live, and `slices` is null or has `count` values, as this
        // function requires.
        let (buffer, given) = unsafe { (borrow(buffer)?, per_axis(count, slices, "the slices")?) };
        let mut room = [const { MaybeUninit::uninit() }; MAX_DIMS];
        for (place, slice) in room.iter_mut().zip(given) {
            place.write(slice.to_slice());
        }
        // SAFETY: the loop initialised the first `given.len()` places, and `per_axis` allows no
        // more than `MAX_DIMS`.
        Ok(buffer
            .slice(unsafe { core::slice::from_raw_parts(room.as_ptr().cast(), given.len()) })?)
    })
}

/// [`ndalloc::array::Buffer::permute`].
///
/// # Safety
/// `buffer` is null or a live reference, and `axes` is null or has `ndim` values.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_permute(
    buffer: *const RawBuffer,
    ndim: usize,
    axes: *const usize,
) -> *mut RawBuffer {
    // SAFETY: `buffer` is null or live, and `axes` is null or has `ndim` values, as this function
    // requires.
    hand_over(|| unsafe { Ok(borrow(buffer)?.permute(per_axis(ndim, axes, "the axes")?)?) })
}

/// [`ndalloc::array::Buffer::reshape`].
///
/// # Safety
/// `buffer` is null or a live reference, and `shape` is null or has `ndim` values.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_reshape(
    buffer: *const RawBuffer,
    ndim: usize,
    shape: *const usize,
) -> *mut RawBuffer {
    // SAFETY: `buffer` is null or live, and `shape` is null or has `ndim` values, as this function
    // requires.
    hand_over(|| unsafe { Ok(borrow(buffer)?.reshape(per_axis(ndim, shape, "the shape")?)?) })
}

/// [`ndalloc::array::Buffer::broadcast_to`].
///
/// # Safety
/// `buffer` is null or a live reference, and `shape` is null or has `ndim` values.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_broadcast(
    buffer: *const RawBuffer,
    ndim: usize,
    shape: *const usize,
) -> *mut RawBuffer {
    // SAFETY: `buffer` is null or live, and `shape` is null or has `ndim` values, as this function
    // requires.
    hand_over(|| unsafe { Ok(borrow(buffer)?.broadcast_to(per_axis(ndim, shape, "the shape")?)?) })
}

/// [`ndalloc::array::Buffer::transpose`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_transpose(buffer: *const RawBuffer) -> *mut RawBuffer {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    hand_over(|| Ok(unsafe { borrow(buffer) }?.transpose()?))
}

/// [`ndalloc::array::Buffer::view_as`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_view_as(
    buffer: *const RawBuffer,
    dtype: c_int,
) -> *mut RawBuffer {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    hand_over(|| Ok(unsafe { borrow(buffer) }?.view_as(dtype_of(dtype)?)?))
}

/// [`ndalloc::array::Buffer::to_read_only`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_read_only(buffer: *const RawBuffer) -> *mut RawBuffer {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    hand_over(|| Ok(unsafe { borrow(buffer) }?.to_read_only()?))
}

/// [`ndalloc::array::Buffer::copy`].
///
/// # Safety
/// `buffer` is null or a live reference.
#[inline]
pub unsafe extern "C" fn ndalloc_buffer_copy(buffer: *const RawBuffer) -> *mut RawBuffer {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    hand_over(|| Ok(unsafe { borrow(buffer) }?.copy()?))
}
