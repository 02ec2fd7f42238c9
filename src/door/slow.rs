//! Where the fast paths go when they miss.
//!
//! Each function here is `extern "C"` so that it cannot unwind, which lets a fast path end in a jump.

use super::process::HEAP;
use super::thread::{Door, Slot};
use super::{host, owns};
use crate::address::Block;
use std::ptr;

#[cold]
#[inline(never)]
pub(super) extern "C" fn allocate<D: Door>(size: usize, align: usize) -> *mut u8 {
    allocate_for(D::slot(), D::IS_MALLOC, size, align, false)
}

#[cold]
#[inline(never)]
pub(super) extern "C" fn allocate_zeroed<D: Door>(size: usize, align: usize) -> *mut u8 {
    allocate_for(D::slot(), D::IS_MALLOC, size, align, true)
}

/// # Safety
/// As for [`super::free`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn free<D: Door>(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: the caller's promise.
        unsafe { free_for(D::slot(), D::IS_MALLOC, block) };
    }
}

/// # Safety
/// As for [`super::free_or`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn free_or<D: Door>(block: *mut u8, foreign: impl FnOnce()) {
    if block.is_null() {
    } else if owns(block) {
        // SAFETY: the caller's promise.
        unsafe { free_for(D::slot(), D::IS_MALLOC, block) };
    } else {
        foreign();
    }
}

/// # Safety
/// As for [`super::reallocate`].
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn reallocate<D: Door>(
    block: *mut u8,
    size: usize,
    align: usize,
) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe { reallocate_for(D::slot(), D::IS_MALLOC, block, size, align) }
}

// The rest is the same for every door, and is compiled once.

#[inline(never)]
fn allocate_for(slot: &Slot, is_malloc: bool, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    if let Some(host) = host::get() {
        return (host.allocate)(size, align, zeroed);
    }
    let block = HEAP.allocate(slot.caller(is_malloc), size, align, zeroed);
    block.map_or(ptr::null_mut(), Block::as_ptr)
}

#[inline(never)]
unsafe fn free_for(slot: &Slot, is_malloc: bool, block: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        match host::get() {
            Some(host) => (host.free)(block),
            None => HEAP.free(slot.caller(is_malloc), Block::from_ptr(block)),
        }
    }
}

#[inline(never)]
unsafe fn reallocate_for(
    slot: &Slot,
    is_malloc: bool,
    block: *mut u8,
    size: usize,
    align: usize,
) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(host) = host::get() {
            return (host.reallocate)(block, size, align);
        }
        let block = HEAP.reallocate(slot.caller(is_malloc), Block::from_ptr(block), size, align);
        block.map_or(ptr::null_mut(), Block::as_ptr)
    }
}
