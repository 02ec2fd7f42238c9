//! The allocator that the process would have had without this library: glibc's, unless the program
//! links another.
//!
//! Code can still reach it, by `__libc_malloc` or from a library opened with `RTLD_DEEPBIND`, and
//! hand the block to code that calls our `free`. We pass such a block back to it, in `realloc` too.

use core::ffi::{CStr, c_int, c_void};
use core::mem;
use std::sync::LazyLock;

struct Functions {
    free: unsafe extern "C" fn(*mut c_void),
    realloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    usable_size: unsafe extern "C" fn(*mut c_void) -> usize,
    trim: extern "C" fn(usize) -> c_int,
}

/// Lazy, because the constructors of other libraries run before ours.
static DISPLACED: LazyLock<Functions> = LazyLock::new(|| {
    // SAFETY: glibc defines all four, with the types of these fields.
    unsafe {
        Functions {
            free: next(c"free"),
            realloc: next(c"realloc"),
            usable_size: next(c"malloc_usable_size"),
            trim: next(c"malloc_trim"),
        }
    }
});

/// # Safety
/// A library after this one defines `name`, as a function that `F` points to.
pub(crate) unsafe fn next<F>(name: &CStr) -> F {
    // SAFETY: this function requires that a later library defines `name` as an `F`, so `dlsym`
    // returns a valid `F`.
    unsafe { mem::transmute_copy(&libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) }
}

/// Does two things that are only safe this early.
///
/// First, it looks the functions up. In a later `free`, `dlsym` would take the loader's lock under
/// whatever locks the program holds, and clear the error that `dlerror` was about to report.
///
/// Second, it makes glibc initialise its heap, which takes no memory. glibc does that on first use
/// with no lock, and relies on a `malloc` before the second thread starts. Without this, two
/// threads in `mallopt` would abort.
pub(crate) fn prepare() {
    trim(0);
}

/// # Safety
/// `block` is a live block of the displaced allocator, which the caller gives up.
#[cold]
pub(crate) unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: `block` is a live block of the displaced allocator, and the caller gives it up.
    unsafe { (DISPLACED.free)(block.cast()) }
}

/// # Safety
/// As for [`free`], but the caller keeps the block if this fails.
#[cold]
pub(crate) unsafe fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: `block` is a live block of the displaced allocator, and the caller gives it up on success.
    unsafe { (DISPLACED.realloc)(block, size) }
}

/// # Safety
/// `block` is null or a live block of the displaced allocator.
#[cold]
pub(crate) unsafe fn usable_size(block: *mut c_void) -> usize {
    // SAFETY: `block` is null or a live block of the displaced allocator.
    unsafe { (DISPLACED.usable_size)(block) }
}

pub(crate) fn trim(pad: usize) -> c_int {
    (DISPLACED.trim)(pad)
}
