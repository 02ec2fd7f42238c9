//! What is particular to macOS.

use std::ffi::c_char;

pub(super) use super::memory::real::{map, page_size};
pub(crate) use libc::__error as errno_location;

/// The unit of `ru_maxrss`, in bytes.
pub(super) const PEAK_UNIT: usize = 1;

pub(super) fn environment() -> *const *const c_char {
    // SAFETY: `_NSGetEnviron` returns the address of `environ`, which is always valid.
    unsafe { *libc::_NSGetEnviron() }.cast_const().cast()
}

pub(super) fn name_thread(name: &std::ffi::CStr) {
    // SAFETY: the name is a C string, which the call copies.
    unsafe { libc::pthread_setname_np(name.as_ptr()) };
}

/// The memory that the process has resident, if the system says.
pub fn resident_size() -> Option<usize> {
    let size = size_of::<libc::proc_taskinfo>() as i32;
    // SAFETY: all zeros is a valid `proc_taskinfo`, and the call writes at most `size` bytes to
    // `info`.
    super::keeping_errno(|| unsafe {
        let mut info: libc::proc_taskinfo = std::mem::zeroed();
        let place = (&raw mut info).cast();
        let written = libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDTASKINFO, 0, place, size);
        (written == size).then_some(info.pti_resident_size as usize)
    })
}
