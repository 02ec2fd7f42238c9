//! Reads the kernel's files without allocating.
//!
//! The system calls are raw, because a preloaded wrapper of `open` may allocate, and libc's `open` and `read`
//! are cancellation points.

use super::keeping_errno;
use std::ffi::c_long;
use std::fmt::Arguments;
use std::io::Write;

/// A path is built on the stack of whichever thread allocates, so this is small.
const PATH_BYTES: usize = 1024;

pub(super) struct File(c_long);

impl File {
    pub(super) fn open(path: Arguments) -> Option<Self> {
        let (mut c_path, flags) = ([0_u8; PATH_BYTES], libc::O_RDONLY | libc::O_CLOEXEC);
        write!(&mut c_path[..], "{path}\0").ok()?;
        // SAFETY: the path ends in NUL.
        let open =
            || unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, c_path.as_ptr(), flags) };
        Some(keeping_errno(open))
            .filter(|&file| file >= 0)
            .map(Self)
    }

    /// The result is how many bytes were read.
    pub(super) fn read_at(&self, buffer: &mut [u8], offset: usize) -> Option<usize> {
        let (start, length) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the kernel writes only within `buffer`.
        let read = || unsafe { libc::syscall(libc::SYS_pread64, self.0, start, length, offset) };
        keeping_errno(read).try_into().ok()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and is not used again.
        keeping_errno(|| unsafe { libc::syscall(libc::SYS_close, self.0) });
    }
}

/// Reads as much of a text file as fits in `buffer`.
pub(super) fn read<'a>(path: Arguments, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = File::open(path)?.read_at(buffer, 0)?;
    str::from_utf8(buffer.get(..length)?).ok()
}
