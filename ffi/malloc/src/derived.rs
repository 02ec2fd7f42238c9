//! The functions that glibc builds on `realloc` and `free`.
//!
//! A program with an allocator in its executable, such as Chromium, defines those two and often not these.
//! So these must call whichever definitions the program uses, which need not be ours.

use core::ffi::c_void;

use crate::lookup::{Free, Function, Realloc};

// SAFETY: glibc defines it, with this type.
static FREE: Function<Free> = unsafe { Function::first(c"free") };
// SAFETY: glibc defines it, with this type.
static REALLOC: Function<Realloc> = unsafe { Function::first(c"realloc") };

pub(crate) fn prepare() {
    let _ = (FREE.get(), REALLOC.get());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: *mut c_void, count: usize, size: usize) -> *mut c_void {
    match count.checked_mul(size) {
        // SAFETY: C requires that `block` is null or live, and the caller gives it up on success.
        Some(size) => unsafe { REALLOC.get()(block, size) },
        None => crate::fail(libc::ENOMEM),
    }
}

/// Programs linked before glibc 2.26 may call this.
#[unsafe(no_mangle)]
unsafe extern "C" fn cfree(block: *mut c_void) {
    // SAFETY: C requires that `block` is null or live, and the caller gives it up.
    unsafe { FREE.get()(block) }
}

/// The size is of no use. We need the page map anyway, to tell a foreign block from ours.
#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: *mut c_void, _size: usize) {
    // SAFETY: C requires that `block` is null or live, and the caller gives it up.
    unsafe { FREE.get()(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: *mut c_void, _align: usize, _size: usize) {
    // SAFETY: C requires that `block` is null or live, and the caller gives it up.
    unsafe { FREE.get()(block) }
}
