//! `malloc` and its relatives, by C's conventions: failure is null with `errno` set, and freeing
//! null does nothing.

use core::ffi::c_void;
use core::ptr;

use ndalloc::entry::{self, Native};

/// `alignof(max_align_t)` on every 64-bit system.
pub(crate) const MIN_ALIGN: usize = 16;

#[cold]
pub(crate) fn bad_alignment() -> *mut c_void {
    entry::set_errno(libc::EINVAL);
    ptr::null_mut()
}

#[inline(always)]
pub(crate) fn allocate(size: usize, align: usize) -> *mut c_void {
    entry::allocate::<Native>(size, align).cast()
}

#[inline(always)]
pub(crate) fn allocate_zeroed(size: usize, align: usize) -> *mut c_void {
    entry::allocate_zeroed::<Native>(size, align).cast()
}

/// A block of `size` bytes.
#[inline]
pub extern "C" fn ndalloc_malloc(size: usize) -> *mut c_void {
    allocate(size, MIN_ALIGN)
}

/// A block of `count * size` zero bytes.
#[inline]
pub extern "C" fn ndalloc_calloc(count: usize, size: usize) -> *mut c_void {
    // No heap can give `usize::MAX` bytes, so an overflow fails like any impossible size.
    allocate_zeroed(count.saturating_mul(size), MIN_ALIGN)
}

/// A block at a multiple of `align`.
#[inline]
pub extern "C" fn ndalloc_aligned_alloc(align: usize, size: usize) -> *mut c_void {
    if !align.is_power_of_two() {
        return bad_alignment();
    }
    allocate(size, align.max(MIN_ALIGN))
}

/// Resizes `block`.
///
/// # Safety
/// `block` is null or a live block of this heap, which the caller gives up unless the result is null.
#[inline]
pub unsafe extern "C" fn ndalloc_realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: `block` is null or a live block of this heap, as this function requires.
    unsafe { ndalloc_aligned_realloc(block, MIN_ALIGN, size) }
}

/// Resizes `block`, to lie at a multiple of `align`.
///
/// # Safety
/// As for [`ndalloc_realloc`].
#[inline]
pub unsafe extern "C" fn ndalloc_aligned_realloc(
    block: *mut c_void,
    align: usize,
    size: usize,
) -> *mut c_void {
    if block.is_null() {
        return ndalloc_aligned_alloc(align, size);
    }
    if !align.is_power_of_two() {
        return bad_alignment();
    }
    // SAFETY: the caller gives up a live block of this heap, and it is not null.
    unsafe { entry::reallocate::<Native>(block.cast(), size, align.max(MIN_ALIGN)) }.cast()
}

/// Frees `block`.
///
/// # Safety
/// `block` is null or a live block of this heap, which the caller gives up.
#[inline]
pub unsafe extern "C" fn ndalloc_free(block: *mut c_void) {
    // SAFETY: `block` is null or a live block of this heap that is not used again, as this function
    // requires.
    unsafe { entry::free::<Native>(block.cast()) }
}

/// Frees `block` without looking it up.
///
/// # Safety
/// As for [`ndalloc_free`], and `block` was last given `size` by a call that takes no alignment.
#[inline]
pub unsafe extern "C" fn ndalloc_free_sized(block: *mut c_void, size: usize) {
    if !block.is_null() {
        // SAFETY: `block` is live and was allocated with `size` by a call that takes no alignment,
        // as this function requires. All such calls use `MIN_ALIGN`.
        unsafe { entry::free_sized::<Native>(block.cast(), size, MIN_ALIGN) }
    }
}

/// The bytes that `block` can hold, or 0 if it is not of this heap.
#[inline]
pub extern "C" fn ndalloc_usable_size(block: *const c_void) -> usize {
    entry::usable_size(block.cast()).unwrap_or(0)
}

/// Whether `address` lies in this heap.
#[inline]
pub extern "C" fn ndalloc_owns(address: *const c_void) -> bool {
    entry::owns(address.cast())
}
