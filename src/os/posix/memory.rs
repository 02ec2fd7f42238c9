//! The [`System`] for macOS and FreeBSD.

use super::{flavor, keeping_errno, tls};
use crate::address::{HUGE_PAGE, PAGE, Pages, round_up};
use crate::os::unix::advise;
use crate::os::{System, Thread, Touch, unix};
use libc::{c_int, c_void};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

pub(crate) struct Os;

const USABLE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANON;

/// How to give pages back on a system where mapping over them frees nothing.
///
/// XNU keeps a page until no part of its *VM object*, of up to 128 MiB, is mapped. It also ignores the advice
/// to free a page once the object has two mappings. So a touched mapping must never be split there.
#[derive(Clone, Copy)]
pub(super) struct Advice {
    pub(super) free: c_int,
    /// Makes freed pages count as the process's again.
    pub(super) reuse: c_int,
}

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
    unix::pointer(pages)
}

fn map(bytes: usize, access: c_int) -> Option<Pages> {
    keeping_errno(|| flavor::map(round_up(bytes, Os.page_size()), access))
}

/// Maps fresh pages over these, in one step.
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

/// The first 2 MiB's worth of the real pages in `pages` that have memory, or swap on macOS. If the system
/// does not say, it is all of them.
fn pages_with_contents(pages: Pages) -> impl Iterator<Item = Pages> {
    /// `MINCORE_INCORE`, and macOS's `MINCORE_PAGED_OUT`.
    const HAS_CONTENTS: u8 = if cfg!(target_os = "macos") { 0x21 } else { 1 };
    let (mut states, page) = ([HAS_CONTENTS; HUGE_PAGE / PAGE], real::page_size());
    let pages = Pages::at(pages.start, pages.bytes().min(HUGE_PAGE)).inner(Os.page_size());
    // SAFETY: the call writes one byte for each page, and there is room for that.
    keeping_errno(|| unsafe {
        libc::mincore(pointer(pages), pages.bytes(), states.as_mut_ptr().cast())
    });
    let states = pages.steps(page).zip(states);
    states.filter_map(move |(start, state)| {
        (state & HAS_CONTENTS != 0).then_some(Pages::at(start, page))
    })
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

impl System for Os {
    fn page_size(&self) -> usize {
        flavor::page_size()
    }

    fn cores(&self) -> usize {
        configured(libc::_SC_NPROCESSORS_ONLN).unwrap_or(1)
    }

    fn address_limit(&self) -> Option<usize> {
        unix::resource_limit(libc::RLIMIT_AS as c_int)
    }

    fn reserve(&self, bytes: usize) -> Option<Pages> {
        map(bytes, libc::PROT_NONE)
    }

    fn commit(&self, pages: Pages) -> bool {
        let is_usable = unix::make_usable(pages);
        if let Some(advice) = flavor::ADVICE {
            // SAFETY: this advice changes no contents.
            unsafe { advise(pages, advice.reuse) };
        }
        is_usable
    }

    unsafe fn decommit(&self, pages: Pages) -> bool {
        // SAFETY: nothing needs the contents, as this function requires, and the pages are writable.
        unsafe {
            if !self.purge_is_lazy() {
                return replace(pages, libc::PROT_NONE);
            }
            // The system may leave the pages as they are, so they are zeroed first.
            let chunks = pages
                .steps(HUGE_PAGE)
                .map(|start| Pages::between(start, pages.end));
            for page in chunks.flat_map(pages_with_contents) {
                page.first_block().as_ptr().write_bytes(0, page.bytes());
            }
            self.purge(pages)
        }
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
        unsafe {
            flavor::ADVICE.map_or_else(
                || replace(pages, USABLE),
                |advice| advise(pages, advice.free),
            )
        }
    }

    fn purge_is_lazy(&self) -> bool {
        flavor::ADVICE.is_some()
    }

    fn unmaps_parts(&self) -> bool {
        flavor::ADVICE.is_none()
    }

    fn reset_advice(&self, pages: Pages) {
        self.commit(pages);
    }

    fn residency(&self, _: Touch) -> impl Fn(Pages) -> usize {
        |pages| pages_with_contents(pages).map(Pages::bytes).sum()
    }

    fn process_peak(&self) -> usize {
        unix::peak_rss(libc::RUSAGE_SELF, flavor::PEAK_UNIT)
    }

    fn process_resident(&self) -> Option<usize> {
        flavor::resident_size()
    }

    fn fence_all_threads(&self) -> bool {
        fence(SeqCst);
        let is_done = flavor::FENCE_OTHER_THREADS.is_none_or(keeping_errno);
        fence(SeqCst);
        is_done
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
