//! Linux standing in for macOS on Arm, so that this port can be run: its pages are of 16 KiB.

use super::memory::real;
use crate::address::{KIB, Pages, round_up};
use std::ffi::{c_char, c_int};

pub(crate) use libc::__errno_location as errno_location;

/// The unit of `ru_maxrss`, in bytes.
pub(super) const PEAK_UNIT: usize = KIB;

pub(super) fn page_size() -> usize {
    real::page_size().max(16 * KIB)
}

pub(super) fn map(bytes: usize, access: c_int) -> Option<Pages> {
    let wide = real::map(bytes.checked_add(page_size())?, access)?;
    let pages = Pages::at(round_up(wide.start, page_size()), bytes);
    // SAFETY: nothing knows of the margins. Unmapping an empty one fails, and does nothing.
    unsafe {
        libc::munmap(wide.start as _, pages.start - wide.start);
        libc::munmap(pages.end as _, wide.end - pages.end);
    }
    Some(pages)
}

pub(super) fn environment() -> *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: nobody may change the environment while another thread reads it.
    unsafe { environ }
}

pub(super) fn name_thread(name: &std::ffi::CStr) {
    // SAFETY: the name is a C string, which the call copies.
    unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()) };
}

/// The memory that the process has resident, if the system says.
pub fn resident_size() -> Option<usize> {
    use std::io::Read;
    let mut text = [0; 128];
    let read = || std::fs::File::open("/proc/self/statm")?.read(&mut text);
    let length = super::keeping_errno(read).ok()?;
    let pages = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?;
    Some(pages.parse::<usize>().ok()? * real::page_size())
}
