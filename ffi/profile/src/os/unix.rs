//! Linux, macOS and the BSDs.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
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

/// Runs `action` with the file locked against other processes. None if one of them has the lock.
pub(crate) fn while_locked<T>(file: &mut File, action: impl FnOnce(&mut File) -> T) -> Option<T> {
    let descriptor = file.as_raw_fd();
    // SAFETY: the descriptor is open until this function returns.
    let flock = |operation| unsafe { libc::flock(descriptor, operation) } == 0;
    let result = flock(libc::LOCK_EX | libc::LOCK_NB).then(|| action(file));
    // Closing the file would not unlock it, if another thread has forked meanwhile.
    flock(libc::LOCK_UN);
    result
}
