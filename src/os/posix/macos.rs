//! What is particular to macOS.

use super::memory::Advice;
use std::ffi::c_char;

pub(super) use super::memory::real::{map, page_size};

pub(super) const ADVICE: Option<Advice> = Some(Advice {
    free: libc::MADV_FREE_REUSABLE,
    reuse: libc::MADV_FREE_REUSE,
});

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
    // This is the footprint. The RSS also counts the pages that we have freed, until the system needs them.
    // SAFETY: all zeros is a valid `rusage_info_v0`, and the call writes only to `info`.
    super::keeping_errno(|| unsafe {
        let mut info: libc::rusage_info_v0 = std::mem::zeroed();
        let status =
            libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V0, (&raw mut info).cast());
        (status == 0).then_some(info.ri_phys_footprint as usize)
    })
}
