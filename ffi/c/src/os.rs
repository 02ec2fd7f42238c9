//! How C spells a path and an error on each system.

use core::ffi::{CStr, c_int};
use std::io;
use std::path::Path;

/// On Unix, any bytes are a valid path.
#[cfg(unix)]
pub(crate) fn path(text: &CStr) -> Option<&Path> {
    use std::os::unix::ffi::OsStrExt;
    Some(std::ffi::OsStr::from_bytes(text.to_bytes()).as_ref())
}

/// Elsewhere, a path must be UTF-8.
#[cfg(not(unix))]
pub(crate) fn path(text: &CStr) -> Option<&Path> {
    text.to_str().ok().map(Path::new)
}

pub(crate) fn errno_of(error: io::Error) -> c_int {
    match (error.raw_os_error(), error.kind()) {
        (Some(code), _) if cfg!(unix) => code,
        (_, io::ErrorKind::NotFound) => libc::ENOENT,
        (_, io::ErrorKind::PermissionDenied) => libc::EACCES,
        (_, io::ErrorKind::StorageFull) => libc::ENOSPC,
        _ => libc::EIO,
    }
}
