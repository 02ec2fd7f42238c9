//! The five functions that allocate an aligned block. They differ in how they treat a bad alignment.

use core::ffi::{CStr, c_int, c_void};

use crate::{MIN_ALIGN, allocate, fail};

/// Rounds the alignment up to a power of two.
#[inline]
fn allocate_rounding(align: usize, size: usize) -> *mut c_void {
    match align.max(MIN_ALIGN).checked_next_power_of_two() {
        Some(align) => allocate(size, align),
        None => fail(libc::EINVAL),
    }
}

fn page_size() -> usize {
    // SAFETY: `sysconf` has no conditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Before glibc 2.38, `aligned_alloc` was another name for `memalign`.
#[cold]
fn aligned_alloc_is_strict() -> bool {
    // SAFETY: glibc returns a string constant.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let numbers = version.to_str().unwrap_or_default().split('.');
    numbers
        .map_while(|number| number.parse::<u32>().ok())
        .ge([2, 38])
}

#[unsafe(no_mangle)]
extern "C" fn memalign(align: usize, size: usize) -> *mut c_void {
    allocate_rounding(align, size)
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    if !align.is_power_of_two() && aligned_alloc_is_strict() {
        return fail(libc::EINVAL);
    }
    allocate_rounding(align, size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<*mut c_void>() {
        return libc::EINVAL;
    }
    let block = allocate(size, align.max(MIN_ALIGN));
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller passes a place for the result.
    unsafe { out.write(block) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> *mut c_void {
    allocate_rounding(page_size(), size)
}

#[unsafe(no_mangle)]
extern "C" fn pvalloc(size: usize) -> *mut c_void {
    let page = page_size();
    match size.checked_next_multiple_of(page) {
        Some(size) => allocate_rounding(page, size),
        None => fail(libc::ENOMEM),
    }
}
