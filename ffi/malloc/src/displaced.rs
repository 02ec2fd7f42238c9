//! The allocator that the process would have had without this library: glibc's, unless the program
//! links another.
//!
//! Code can still reach it, by `__libc_malloc` or from a library opened with `RTLD_DEEPBIND`, and
//! hand the block to code that calls our `free`. We pass such a block back to it, in `realloc` too.

use core::ffi::{c_int, c_void};

use crate::lookup::{Free, Function, Realloc};

// SAFETY: glibc defines it, with this type.
static FREE: Function<Free> = unsafe { Function::next(c"free") };
// SAFETY: glibc defines it, with this type.
static REALLOC: Function<Realloc> = unsafe { Function::next(c"realloc") };
// SAFETY: glibc defines it, with this type.
static USABLE_SIZE: Function<unsafe extern "C" fn(*mut c_void) -> usize> =
    unsafe { Function::next(c"malloc_usable_size") };
// SAFETY: glibc defines it, with this type.
static TRIM: Function<extern "C" fn(usize) -> c_int> = unsafe { Function::next(c"malloc_trim") };

/// Looks the functions up, and makes glibc initialise its heap, which takes no memory. glibc does that on
/// first use with no lock, and relies on a `malloc` before the second thread starts. Without this, two
/// threads in `mallopt` would abort.
pub(crate) fn prepare() {
    let _ = (FREE.get(), REALLOC.get(), USABLE_SIZE.get());
    trim(0);
}

/// # Safety
/// `block` is a live block of the displaced allocator, which the caller gives up.
#[cold]
pub(crate) unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: `block` is a live block of the displaced allocator, and the caller gives it up.
    unsafe { FREE.get()(block.cast()) }
}

/// # Safety
/// As for [`free`], but the caller keeps the block if this fails.
#[cold]
pub(crate) unsafe fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: `block` is a live block of the displaced allocator, and the caller gives it up on success.
    unsafe { REALLOC.get()(block, size) }
}

/// # Safety
/// `block` is null or a live block of the displaced allocator.
#[cold]
pub(crate) unsafe fn usable_size(block: *mut c_void) -> usize {
    // SAFETY: `block` is null or a live block of the displaced allocator.
    unsafe { USABLE_SIZE.get()(block) }
}

pub(crate) fn trim(pad: usize) -> c_int {
    TRIM.get()(pad)
}
