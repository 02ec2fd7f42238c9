//! Clears and copies memory without writing to pages that were never used.
//!
//! On Linux, reading a page that was never written costs no memory, and after the first time no fault. Writing
//! to it would make it resident for as long as the block lives.

use crate::address::{Block, HUGE_PAGE, PAGE, Pages};
use crate::policy::{SEARCH_LENGTH, SOMETIMES_MAPPED};
use std::ffi::{c_int, c_void};

/// # Safety
/// The caller has the pages to itself.
#[inline]
pub(super) unsafe fn clear(pages: Pages) {
    // SAFETY: every call stays within `pages`.
    unsafe {
        // Sampling first would add a tenth to the cost of a short, sparse block.
        if pages.bytes() < SOMETIMES_MAPPED || pages.bytes() >= HUGE_PAGE / 4 && looks_dense(pages)
        {
            return fill(pages);
        }
        let mut start = pages.start;
        for page in pages
            .steps(PAGE)
            .filter(|&page| is_zero(page))
            .chain([pages.end])
        {
            fill(Pages::between(start, page));
            start = page + PAGE;
        }
    }
}

/// Copies `from` to `to`, which is zero outside `stale`.
///
/// # Safety
/// The caller owns both blocks, which are distinct and at least that long.
pub(crate) unsafe fn copy(from: Pages, to: Block, stale: Pages) {
    // SAFETY: every part lies within `from`, and goes to the same offset in `to`.
    unsafe {
        let copy = |part: Pages| {
            let target = to.as_ptr().add(part.start - from.start);
            target.copy_from_nonoverlapping(part.first_block().as_ptr(), part.bytes());
        };
        if from.bytes() < SOMETIMES_MAPPED || looks_dense(from) {
            return copy(from);
        }
        for page in from.steps(PAGE) {
            let target = to.0 + (page - from.start);
            let is_stale = (stale.start..stale.end).contains(&target);
            if !is_zero(page) || is_stale && !is_zero(target) {
                copy(Pages::at(page, PAGE));
            }
        }
    }
}

/// Samples a few evenly spread pages, and says whether most of them are not zero.
///
/// # Safety
/// The caller has the pages to itself.
pub(super) unsafe fn looks_dense(pages: Pages) -> bool {
    /// A prime, so that the samples do not line up with an array's rows.
    const SAMPLES: usize = SEARCH_LENGTH - 1;
    let count = pages.bytes() / PAGE;
    let samples = (0..SAMPLES).map(|part| (2 * part + 1) * count / (2 * SAMPLES));
    // SAFETY: the samples lie within `pages`.
    let written = samples.filter(|page| !unsafe { is_zero(pages.start + page * PAGE) });
    written.count() > SAMPLES / 2
}

/// # Safety
/// The caller has the page to itself.
unsafe fn is_zero(page: usize) -> bool {
    if crate::os::MEMCMP_IS_SLOW {
        let words = std::ptr::with_exposed_provenance::<u64>(page);
        // SAFETY: the words lie in the page. The reads are volatile, so the compiler assumes nothing of them.
        let word = |index| unsafe { words.add(index).read_volatile() };
        let line = |first: usize| (first..first + 8).fold(0, |bits, index| bits | word(index));
        return (0..PAGE / 64).all(|index| line(8 * index) == 0);
    }
    // The C library compares with the widest instructions there are. It also makes no assumption about
    // bytes that the last owner left uninitialised.
    unsafe extern "C" {
        fn memcmp(left: *const c_void, right: *const c_void, length: usize) -> c_int;
    }
    let start = std::ptr::with_exposed_provenance(page);
    // It is `mut` only so that it takes no room in the program's file, nor in memory.
    static mut ZEROS: [u8; PAGE] = [0; PAGE];
    // SAFETY: both are a page long, and nothing writes to `ZEROS`.
    unsafe { memcmp(start, (&raw const ZEROS).cast(), PAGE) == 0 }
}

/// Writes zeros.
///
/// # Safety
/// The caller has the pages to itself.
#[inline]
pub(super) unsafe fn fill(pages: Pages) {
    if !pages.is_empty() {
        // SAFETY: nobody else reads or writes these bytes.
        unsafe { pages.first_block().as_ptr().write_bytes(0, pages.bytes()) };
    }
}
