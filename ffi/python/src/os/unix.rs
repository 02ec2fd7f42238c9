//! Linux, macOS and the BSDs.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// A function of the running interpreter's that the stable ABI does not promise.
pub(crate) fn python_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}
