//! The process's heap as a NumPy memory handler (`PyDataMem_Handler`).

use core::ffi::{c_char, c_void};

use ndalloc::array::RawHandler;
use ndalloc::entry::array_align;

use crate::blocks::{allocate, allocate_zeroed, ndalloc_aligned_realloc, ndalloc_free};

struct Shared(RawHandler);

// SAFETY: the only pointer to data in it is a null context, and nothing ever writes to it.
unsafe impl Sync for Shared {}

static DEFAULT: Shared = Shared(RawHandler {
    name: padded(b"ndalloc"),
    version: 1,
    ctx: core::ptr::null_mut(),
    malloc: Some(malloc),
    calloc: Some(calloc),
    realloc: Some(realloc),
    free: Some(free),
});

pub(crate) const fn padded(text: &[u8]) -> [c_char; 127] {
    let mut name = [0; 127];
    let mut index = 0;
    while index < text.len() {
        name[index] = text[index] as c_char;
        index += 1;
    }
    name
}

extern "C" fn malloc(_: *mut c_void, size: usize) -> *mut c_void {
    allocate(size, array_align(size))
}

extern "C" fn calloc(_: *mut c_void, count: usize, size: usize) -> *mut c_void {
    let size = count.saturating_mul(size);
    allocate_zeroed(size, array_align(size))
}

unsafe extern "C" fn realloc(_: *mut c_void, block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the handler's contract is that `block` is null or a live block from this handler.
    unsafe { ndalloc_aligned_realloc(block, array_align(size), size) }
}

/// Ignores the size, which NumPy computes from the array's current shape and so can be wrong.
unsafe extern "C" fn free(_: *mut c_void, block: *mut c_void, _size: usize) {
    // SAFETY: the handler's contract is that `block` is null or a live block from this handler.
    unsafe { ndalloc_free(block) }
}

/// The heap as a handler.
#[inline]
pub extern "C" fn ndalloc_default_handler() -> *const RawHandler {
    &DEFAULT.0
}
