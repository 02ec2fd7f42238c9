//! The [`System`] for macOS and FreeBSD.

use super::{flavor, keeping_errno, tls};
use crate::address::{HUGE_PAGE, PAGE, Pages, round_up};
use crate::os::{System, Thread, unix};
use libc::{c_int, c_void};
use std::time::Duration;

pub(crate) struct Os;

const USABLE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANON;

/// The calls whose results [`flavor`] may simulate.
pub(super) mod real {
    use super::{PRIVATE, Pages, c_int};

    pub(crate) fn page_size() -> usize {
        // SAFETY: this only reads a constant, and cannot fail.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    pub(crate) fn map(bytes: usize, access: c_int) -> Option<Pages> {
        // SAFETY: the kernel chooses addresses that nothing uses.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, PRIVATE, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Pages::at(start.expose_provenance(), bytes))
    }
}

fn pointer(pages: Pages) -> *mut c_void {
    // The real pages under `simulated.rs` are smaller, so the kernel would not catch a misaligned
    // address.
    debug_assert!(pages.start.is_multiple_of(Os.page_size()));
    pages.first_block().as_ptr().cast()
}

fn map(bytes: usize, access: c_int) -> Option<Pages> {
    keeping_errno(|| flavor::map(round_up(bytes, Os.page_size()), access))
}

/// Maps fresh pages over these, in one step. No other call both zeroes pages and lowers the RSS on
/// every system: on macOS, `MADV_DONTNEED` succeeds and does neither.
///
/// # Safety
/// The pages are ours, and nothing needs their contents.
unsafe fn replace(pages: Pages, access: c_int) -> bool {
    debug_assert!(pages.end.is_multiple_of(Os.page_size()));
    let flags = PRIVATE | libc::MAP_FIXED;
    // SAFETY: nothing needs what is replaced, as this function requires.
    let map = || unsafe { libc::mmap(pointer(pages), pages.bytes(), access, flags, -1, 0) };
    keeping_errno(map) != libc::MAP_FAILED
}

fn configured(name: c_int) -> Option<usize> {
    // SAFETY: this only reads a setting.
    keeping_errno(|| unsafe { libc::sysconf(name) })
        .try_into()
        .ok()
}

/// The machine's memory.
pub(crate) fn memory_size() -> usize {
    configured(libc::_SC_PHYS_PAGES).map_or(usize::MAX, |pages| pages * real::page_size())
}

fn resident_bytes(pages: Pages) -> usize {
    let mut states = [0_u8; HUGE_PAGE / PAGE];
    let pages = Pages::at(pages.start, pages.bytes().min(HUGE_PAGE)).inner(Os.page_size());
    // SAFETY: the call writes one byte for each page, and there is room for that.
    keeping_errno(|| unsafe {
        libc::mincore(pointer(pages), pages.bytes(), states.as_mut_ptr().cast())
    });
    states.iter().filter(|&state| state & 1 == 1).count() * real::page_size()
}

impl System for Os {
    fn page_size(&self) -> usize {
        flavor::page_size()
    }

    fn cores(&self) -> usize {
        configured(libc::_SC_NPROCESSORS_ONLN).unwrap_or(1)
    }

    fn address_space_is_scarce(&self) -> bool {
        // SAFETY: all zeros is a valid `rlimit`, and the call writes only to `limit`.
        keeping_errno(|| unsafe {
            let mut limit: libc::rlimit = std::mem::zeroed();
            libc::getrlimit(libc::RLIMIT_AS, &mut limit) == 0
                && limit.rlim_cur != libc::RLIM_INFINITY
        })
    }

    fn reserve(&self, bytes: usize) -> Option<Pages> {
        map(bytes, libc::PROT_NONE)
    }

    fn commit(&self, pages: Pages) -> bool {
        // SAFETY: making pages readable and writable changes no contents, and invalidates no
        // reference.
        keeping_errno(|| unsafe { libc::mprotect(pointer(pages), pages.bytes(), USABLE) }) == 0
    }

    unsafe fn decommit(&self, pages: Pages) -> bool {
        // SAFETY: nothing needs the contents, as this function requires.
        unsafe { replace(pages, libc::PROT_NONE) }
    }

    fn map_metadata(&self, bytes: usize) -> Option<Pages> {
        map(bytes, USABLE)
    }

    unsafe fn unmap(&self, pages: Pages) -> bool {
        let bytes = round_up(pages.bytes(), self.page_size());
        // SAFETY: nothing uses the pages again, as this function requires.
        keeping_errno(|| unsafe { libc::munmap(pointer(pages), bytes) }) == 0
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        // SAFETY: nothing needs the contents, as this function requires.
        unsafe { replace(pages, USABLE) }
    }

    fn reset_advice(&self, pages: Pages) {
        self.commit(pages);
    }

    fn residency(&self) -> impl Fn(Pages) -> usize {
        resident_bytes
    }

    fn process_peak(&self) -> usize {
        // SAFETY: all zeros is a valid `rusage`, and the call writes only to `usage`.
        keeping_errno(|| unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            match libc::getrusage(libc::RUSAGE_SELF, &mut usage) {
                0 => usage.ru_maxrss as usize * flavor::PEAK_UNIT,
                _ => usize::MAX,
            }
        })
    }

    unsafe fn process_resident(&self) -> Option<usize> {
        flavor::resident_size()
    }

    fn now(&self) -> Duration {
        unix::now()
    }

    fn current_thread(&self) -> Thread {
        Thread {
            process: unix::process_id() as i32,
            id: tls::thread_number(),
        }
    }
}
