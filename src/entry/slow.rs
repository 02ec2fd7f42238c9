//! Where the fast paths go when they miss.
//!
//! Each function here is `extern "C"` so that it cannot unwind, which lets a fast path end in a jump.

use crate::address::Block;
use crate::os;
use crate::process::thread::EntryPoint;
use crate::process::{self, FAST, forward, host};
#[cfg(feature = "track")]
use crate::track::{calls, flags::TRACKING};

#[cold]
#[inline(never)]
pub(super) extern "C" fn allocate<D: EntryPoint>(size: usize, align: usize) -> *mut u8 {
    reported::<D>(size, || allocate_through::<D>(size, align, false))
}

#[cold]
#[inline(never)]
pub(super) extern "C" fn allocate_zeroed<D: EntryPoint>(size: usize, align: usize) -> *mut u8 {
    reported::<D>(size, || allocate_through::<D>(size, align, true))
}

/// Makes `attempt` for `size` bytes, and reports a refusal.
#[inline(always)]
fn reported<D: EntryPoint>(size: usize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
    let mut block = attempt();
    if block.is_null() {
        process::control::count_refusal();
        if D::IS_MALLOC {
            block = process::overdraft::retry_malloc(size, attempt);
        }
        if block.is_null() {
            os::report_no_memory();
        }
    }
    block
}

#[inline(always)]
fn allocate_through<D: EntryPoint>(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    #[cfg(feature = "track")]
    if TRACKING.is_on() {
        return calls::allocate::<D>(size, align, zeroed);
    }
    process::allocate(D::slot(), size, align, zeroed)
}

/// # Safety
/// As for [`super::free`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn free<D: EntryPoint>(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: the block is not null, and the caller gives it up.
        unsafe { free_through::<D>(block, None) };
    }
}

/// For a block whose size does not tell its class.
///
/// # Safety
/// As for [`super::free`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn free_by_address<D: EntryPoint>(block: *mut u8) {
    // SAFETY: the caller gives the block up.
    unsafe { super::free::<D>(block) }
}

/// # Safety
/// As for [`super::free_or`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn free_or<D: EntryPoint>(block: *mut u8, foreign: impl FnOnce()) {
    if block.is_null() {
    } else if super::owns(block) {
        // SAFETY: the block is ours and not null, so the caller gives it up.
        unsafe { free_through::<D>(block, None) };
    } else {
        foreign();
    }
}

/// # Safety
/// As for [`super::free`]; and the block is not null.
#[inline(always)]
#[cfg_attr(not(feature = "track"), expect(unused_variables))]
unsafe fn free_through<D: EntryPoint>(block: *mut u8, size: Option<usize>) {
    // SAFETY: the block is not null, and the caller gives it up. Only one of these calls frees it.
    unsafe {
        #[cfg(feature = "track")]
        if TRACKING.is_on() {
            return calls::free::<D>(block, size);
        }
        process::free(D::slot(), block);
    }
}

/// # Safety
/// As for [`super::reallocate`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn reallocate<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    align: usize,
) -> *mut u8 {
    // SAFETY: the block is ours and not null. The caller owns it, and gives it up on success.
    unsafe {
        #[cfg(feature = "track")]
        if TRACKING.is_on() {
            return reallocate_tracked::<D>(block, NO_SIZE, size, align);
        }
        if FAST.fits(D::slot().cache(), Block::from_ptr(block), size, align) {
            return block;
        }
        reported::<D>(size, || process::reallocate(D::slot(), block, size, align))
    }
}

/// # Safety
/// As for [`super::reallocate_or`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn reallocate_or<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    align: usize,
    foreign: impl FnOnce(*mut u8, usize) -> *mut u8,
) -> *mut u8 {
    if !super::owns(block) {
        return foreign(block, size);
    }
    // SAFETY: the block is ours, and the caller owns it.
    match unsafe { reallocate::<D>(block, size, align) } {
        // `malloc` never frees by size, so a block that cannot move to a smaller one may stay.
        new if new.is_null() && super::usable_size(block) >= Some(size) => block,
        new => new,
    }
}

/// For a block that is not in the fast paths' page map: a checked block, a forwarded one, or a host's.
#[inline(never)]
pub(super) fn usable_size(block: *const u8) -> Option<usize> {
    #[cfg(feature = "track")]
    if process::is_checked() {
        return calls::usable_size(block);
    }
    forward::usable_size(block).or_else(|| host::get()?.usable_size(block))
}

/// For an address that is not in the fast paths' page map.
#[inline(never)]
pub(super) extern "C" fn owns(address: *const u8) -> bool {
    #[cfg(feature = "track")]
    if process::is_checked() && process::heap().page_map().owns(address.addr()) {
        return true;
    }
    forward::owns(address) || host::get().is_some_and(|host| (host.owns)(address))
}

/// Stands for a size that the caller does not know. No block has it.
#[cfg(feature = "track")]
pub(super) const NO_SIZE: usize = usize::MAX;

/// # Safety
/// As for [`super::free_sized`].
#[cfg(feature = "track")]
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn free_sized<D: EntryPoint>(block: *mut u8, size: usize) {
    // SAFETY: the caller gives up a live block, and it goes either to a stack or to the slow path.
    unsafe {
        if !super::push_unsized::<D>(block) {
            free_through::<D>(block, Some(size));
        }
    }
}

/// # Safety
/// As for [`super::reallocate`]; and `size` is the block's, or [`NO_SIZE`].
#[cfg(feature = "track")]
#[inline(never)]
pub(super) unsafe extern "C" fn reallocate_tracked<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    new_size: usize,
    align: usize,
) -> *mut u8 {
    let old_size = (size != NO_SIZE).then_some(size);
    // SAFETY: the caller owns the block, and gives it up on success.
    reported::<D>(new_size, || unsafe {
        calls::reallocate::<D>(block, old_size, new_size, align)
    })
}
