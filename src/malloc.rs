//! The feature `override`: C's `malloc` family, for the program that this crate is linked into.
//!
//! Unlike the preloaded library, these need no dynamic loader, so a static program can have them.
//! Such a program fails to link if it gets any of them from the C library as well, so all are here.

use crate::entry::{self, Malloc};
use crate::os::{self, Os, System};
use std::ffi::c_int;
use std::ptr;

/// What glibc and musl give every block.
const MIN_ALIGN: usize = 16;

os::at_load! {
    entry::serve_as_malloc();
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut u8 {
    entry::allocate::<Malloc>(size, MIN_ALIGN)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    entry::allocate_zeroed::<Malloc>(count.saturating_mul(size), MIN_ALIGN)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: C requires that `block` is null or live, and the caller gives it up on success.
    unsafe {
        if block.is_null() {
            malloc(size)
        } else if size == 0 && cfg!(target_env = "gnu") {
            free(block);
            ptr::null_mut()
        } else {
            entry::reallocate::<Malloc>(block, size, MIN_ALIGN)
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut u8) {
    unsafe extern "C" fn report(foreign: *mut u8) {
        // SAFETY: the pointer is not ours, so this only stops the program with a message.
        unsafe { entry::free::<Malloc>(foreign) }
    }
    // SAFETY: C requires that `block` is null or live, and the caller gives it up.
    unsafe { entry::free_as_malloc(block, report) }
}

/// Rounds the alignment up to a power of two, as glibc does.
#[unsafe(no_mangle)]
extern "C" fn memalign(align: usize, size: usize) -> *mut u8 {
    let Some(align) = align.max(MIN_ALIGN).checked_next_power_of_two() else {
        os::set_errno(libc::EINVAL);
        return ptr::null_mut();
    };
    entry::allocate::<Malloc>(size, align)
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut u8 {
    memalign(align, size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut u8, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<usize>() {
        return libc::EINVAL;
    }
    match memalign(align, size) {
        block if block.is_null() => return libc::ENOMEM,
        // SAFETY: the caller passes a place for the result.
        block => unsafe { out.write(block) },
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> *mut u8 {
    memalign(Os.page_size(), size)
}

#[unsafe(no_mangle)]
extern "C" fn pvalloc(size: usize) -> *mut u8 {
    valloc(
        size.checked_next_multiple_of(Os.page_size())
            .unwrap_or(usize::MAX),
    )
}

#[unsafe(no_mangle)]
extern "C" fn malloc_usable_size(block: *mut u8) -> usize {
    entry::usable_size(block).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    (crate::trim() > 0).into()
}
