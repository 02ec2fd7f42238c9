//! `libndalloc_malloc.so`: glibc's malloc family, for `LD_PRELOAD`.
//!
//! Where the C standard leaves a choice, these functions do as glibc does; `tests/edges.c` compares
//! the two. Any of them may be called before the constructor below has run.
//!
//! C++'s `new` and `delete` are left to the C++ library, which calls these. Replacing them would
//! bypass a program that defines one form of each and counts on the other forms calling it.

#![cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]

mod aligned;
mod derived;
mod displaced;
mod lookup;
mod report;
mod wrapped;

use core::ffi::{c_int, c_void};
use core::ptr;

use ndalloc::entry::{self, Malloc};

/// glibc's `MALLOC_ALIGNMENT` on 64-bit targets, which it gives to the smallest blocks too.
const MIN_ALIGN: usize = 16;

/// How other copies of ndalloc find this heap, so that the process has only one.
#[unsafe(export_name = "ndalloc_host")]
static HOST: ndalloc::Host = ndalloc::HOST;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    wrapped::prepare();
    derived::prepare();
    displaced::prepare();
    entry::serve_as_malloc();
}

#[cold]
fn fail(code: c_int) -> *mut c_void {
    // SAFETY: libc gives each thread an `errno` that lives as long as the thread.
    unsafe { *libc::__errno_location() = code };
    ptr::null_mut()
}

// The exported functions share this and the next two, and never call each other: such a call would
// go through the dynamic linker's table, perhaps to a wrapper that counts it twice.
#[inline(always)]
fn allocate(size: usize, align: usize) -> *mut c_void {
    entry::allocate::<Malloc>(size, align).cast()
}

/// # Safety
/// `block` is null or a live block of this heap or the displaced one, which the caller gives up.
#[inline(always)]
unsafe fn release(block: *mut c_void) {
    // SAFETY: the block goes to whichever of the two heaps made it.
    unsafe { entry::free_as_malloc(block.cast(), displaced::free) }
}

/// # Safety
/// As for [`release`], but the caller keeps the block if this fails.
#[inline(always)]
unsafe fn resize(block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() {
        return allocate(size, MIN_ALIGN);
    }
    // SAFETY: the block is not null, and goes to whichever of the two heaps made it.
    unsafe {
        if size == 0 {
            release(block);
            return ptr::null_mut();
        }
        let foreign = |block: *mut u8, size| displaced::realloc(block.cast(), size).cast();
        entry::reallocate_or::<Malloc>(block.cast(), size, MIN_ALIGN, foreign).cast()
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    allocate(size, MIN_ALIGN)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    // No heap can give `usize::MAX` bytes, so an overflow fails like any impossible size.
    let size = count.saturating_mul(size);
    entry::allocate_zeroed::<Malloc>(size, MIN_ALIGN).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: C requires that `block` is null or live, and the caller gives it up on success.
    unsafe { resize(block, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: C requires that `block` is null or live, and the caller gives it up.
    unsafe { release(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    // SAFETY: the caller passes null or a live block. If it is not ours, it is the displaced allocator's.
    entry::usable_size(block.cast()).unwrap_or_else(|| unsafe { displaced::usable_size(block) })
}

/// `pad` is how much to leave at the top of a heap that grows by `sbrk`, so only the displaced
/// allocator uses it.
#[unsafe(no_mangle)]
extern "C" fn malloc_trim(pad: usize) -> c_int {
    c_int::from(ndalloc::trim() > 0) | displaced::trim(pad)
}
