//! Linux, macOS and the BSDs.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// A function of the running interpreter's that the stable ABI does not promise.
pub fn python_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// Has every forked child call `handler` first, also if Python does not hear of the fork.
pub(crate) fn in_forked_child(handler: extern "C" fn()) {
    // SAFETY: the handler is in this module, which Python never unloads.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}
