//! What is particular to FreeBSD.

use std::ffi::c_char;

pub(super) use super::memory::real::{map, page_size};

pub(super) const ADVICE: Option<super::memory::Advice> = None;

pub(super) const FENCE_OTHER_THREADS: Option<fn() -> bool> = None;

/// The unit of `ru_maxrss`, in bytes.
pub(super) const PEAK_UNIT: usize = 1024;

pub(super) fn environment() -> *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: this only reads `environ`, and `setenv` must not run while another thread reads the
    // environment.
    unsafe { environ }
}

pub(super) fn name_thread(name: &std::ffi::CStr) {
    // SAFETY: the name is a C string, which the call copies.
    unsafe { libc::pthread_set_name_np(libc::pthread_self(), name.as_ptr()) };
}

/// The memory that the process has resident, if the system says.
pub fn resident_size() -> Option<usize> {
    None
}
