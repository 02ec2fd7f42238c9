//! Export and import by DLPack.

use ndalloc::array::Buffer;
use ndalloc::array::dlpack::{DLManagedTensor, DLManagedTensorVersioned};

use crate::arguments::{RawBuffer, borrow, hand_over, non_null};
use crate::error::or_null;

/// [`Buffer::to_dlpack`].
///
/// # Safety
/// `buffer` is null or a live reference.
pub unsafe extern "C" fn ndalloc_buffer_to_dlpack(
    buffer: *const RawBuffer,
) -> *mut DLManagedTensorVersioned {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    or_null(|| Ok(unsafe { borrow(buffer) }?.to_dlpack()?.as_ptr()))
}

/// [`Buffer::from_dlpack`].
///
/// # Safety
/// `tensor` is null, or as that function asks.
pub unsafe extern "C" fn ndalloc_buffer_from_dlpack(
    tensor: *mut DLManagedTensorVersioned,
) -> *mut RawBuffer {
    // SAFETY: a `tensor` that is not null is a valid DLPack tensor that the caller hands over, as
    // this function requires.
    hand_over(|| Ok(unsafe { Buffer::from_dlpack(non_null(tensor, "the tensor")?) }?))
}

/// [`Buffer::to_dlpack_legacy`].
///
/// # Safety
/// `buffer` is null or a live reference.
pub unsafe extern "C" fn ndalloc_buffer_to_dlpack_legacy(
    buffer: *const RawBuffer,
) -> *mut DLManagedTensor {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    or_null(|| Ok(unsafe { borrow(buffer) }?.to_dlpack_legacy()?.as_ptr()))
}

/// [`Buffer::from_dlpack_legacy`].
///
/// # Safety
/// `tensor` is null, or as that function asks.
pub unsafe extern "C" fn ndalloc_buffer_from_dlpack_legacy(
    tensor: *mut DLManagedTensor,
) -> *mut RawBuffer {
    // SAFETY: a `tensor` that is not null is a valid DLPack tensor that the caller hands over, as
    // this function requires.
    hand_over(|| Ok(unsafe { Buffer::from_dlpack_legacy(non_null(tensor, "the tensor")?) }?))
}
