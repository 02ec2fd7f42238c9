//! Simulates Arm macOS, with its 16 KiB pages, on Linux, so that this port can be tested there.

use super::memory::{Advice, real};
use crate::address::{KIB, Pages, round_up};
use std::ffi::{c_char, c_int};

pub(super) const ADVICE: Option<Advice> = Some(Advice {
    free: libc::MADV_DONTNEED,
    reuse: libc::MADV_NORMAL,
});

pub(super) const FENCE_OTHER_THREADS: Option<fn() -> bool> = Some(super::unix::membarrier);

/// The unit of `ru_maxrss`, in bytes.
pub(super) const PEAK_UNIT: usize = KIB;

pub(super) fn page_size() -> usize {
    real::page_size().max(16 * KIB)
}

pub(super) fn map(bytes: usize, access: c_int) -> Option<Pages> {
    let wide = real::map(bytes.checked_add(page_size())?, access)?;
    let pages = Pages::at(round_up(wide.start, page_size()), bytes);
    // SAFETY: the mapping is new, and its margins are never handed out. Unmapping an empty margin
    // fails harmlessly.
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
    // SAFETY: this only reads `environ`, and `setenv` must not run while another thread reads the
    // environment.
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
