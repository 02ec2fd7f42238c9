//! Clears and copies memory without writing to pages that were never used.
//!
//! On Linux, reading a page that was never written costs no memory, and after the first time no fault. Writing
//! to it would make it resident for as long as the block lives.

use super::{Backend, huge};
use crate::address::{Block, HUGE_PAGE, PAGE, Pages, round_down};
use crate::os::{System, Touch};
use crate::policy::{
    self, ALWAYS_MAPPED, DENSITY_SAMPLES, FILLED_PERCENT, LARGEST_GUESS, QUICK_TO_SCAN,
    SCANNED_PERCENT, SOMETIMES_MAPPED, SPARSE_PERCENT,
};
use std::ffi::{c_int, c_void};

impl<S: System> Backend<S> {
    /// Makes the `stale` part of a new block of `size` bytes zero. False if the system took its pages and
    /// would not commit them again; then the block must not be touched.
    ///
    /// # Safety
    /// The caller has the pages to itself.
    #[inline]
    #[must_use]
    pub(crate) unsafe fn make_zero(&self, stale: Pages, size: usize) -> bool {
        let may_drop = stale.bytes() >= SOMETIMES_MAPPED
            && (size > QUICK_TO_SCAN || !self.system.has_zero_page());
        // SAFETY: the pages are the caller's alone, and it wants none of their contents.
        unsafe {
            if !(may_drop && self.drop_if_sparse(stale, size)) {
                clear(stale);
                return true;
            }
        }
        !self.system.purge_is_lazy() || self.commit(stale.inner(self.system.page_size())).is_ok()
    }

    /// Zeroes `pages` by purging them, if they look little used. False if the caller must still clear them.
    ///
    /// Purging costs a fault for each page that is used again, while clearing costs a little for every page.
    /// From [`ALWAYS_MAPPED`], programs expect to pay only for what they touch. So such a block is purged,
    /// unless it is under [`LARGEST_GUESS`] and the program filled the last two.
    ///
    /// # Safety
    /// As for [`Backend::make_zero`].
    unsafe fn drop_if_sparse(&self, pages: Pages, size: usize) -> bool {
        let (system, whole) = (&self.system, pages.inner(self.system.page_size()));
        let percent = |touch| huge::percent_touched(whole, touch, system);
        // SAFETY: all these calls stay within `pages`.
        unsafe {
            let is_filled = if size >= ALWAYS_MAPPED {
                let is_dense = percent(Touch::Written) >= FILLED_PERCENT && looks_dense(pages);
                self.zeroed_was_dense.swap(is_dense.into()) != 0 && is_dense
            } else if system.has_zero_page() {
                // One look spares a filled block the system calls. A table that is read throughout would
                // fault on every page after a purge, however little of it is written.
                let streak = self.sparse_streak.get();
                let is_filled = !is_zero(round_down(whole.start + whole.bytes() / 2, PAGE))
                    || policy::doubts_sparse(streak)
                        && match percent(Touch::ReadOrWritten) {
                            ..SPARSE_PERCENT => false,
                            SCANNED_PERCENT.. => true,
                            _ => percent(Touch::Written) >= SPARSE_PERCENT,
                        };
                (self.sparse_streak).set(if is_filled { 0 } else { streak + 1 });
                is_filled
            } else {
                // Here clearing makes every page resident.
                percent(Touch::Written) >= FILLED_PERCENT
            };
            if !is_filled {
                huge::withdraw(whole, &self.map, system);
            } else if size < LARGEST_GUESS {
                return false;
            } else {
                self.huge_pages.ask(whole, &self.map, system);
                huge::withdraw_from_ends(whole, &self.map, system);
            }
            fill(Pages::between(pages.start, whole.start));
            fill(Pages::between(whole.end, pages.end));
            match system.purge_is_lazy() {
                true => self.decommit(whole),
                false => system.purge(whole),
            }
        }
    }
}

/// # Safety
/// The caller has the pages to itself.
#[inline]
unsafe fn clear(pages: Pages) {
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
            if !are_equal(page, if is_stale { target } else { zeros() }) {
                copy(Pages::at(page, PAGE));
            }
        }
    }
}

/// Samples a few evenly spread pages, and says whether most of them are not zero.
///
/// # Safety
/// The caller has the pages to itself.
unsafe fn looks_dense(pages: Pages) -> bool {
    let count = pages.bytes() / PAGE;
    let samples = (0..DENSITY_SAMPLES).map(|part| (2 * part + 1) * count / (2 * DENSITY_SAMPLES));
    // SAFETY: the samples lie within `pages`.
    let written = samples.filter(|page| !unsafe { is_zero(pages.start + page * PAGE) });
    written.count() > DENSITY_SAMPLES / 2
}

/// The address of a page's worth of zeros.
fn zeros() -> usize {
    // It is `mut` only so that it takes no room in the program's file, nor in memory. Nothing writes to it.
    static mut ZEROS: [u64; PAGE / 8] = [0; PAGE / 8];
    (&raw const ZEROS).expose_provenance()
}

/// # Safety
/// The caller has the page to itself.
unsafe fn is_zero(page: usize) -> bool {
    // SAFETY: nobody writes to either page.
    unsafe { are_equal(page, zeros()) }
}

/// Compares two pages. The compiler must assume nothing of bytes that the last owner left uninitialised.
///
/// # Safety
/// Both can be read, and nobody writes to them.
unsafe fn are_equal(left: usize, right: usize) -> bool {
    let [left, right] = [left, right].map(std::ptr::with_exposed_provenance::<u64>);
    if crate::os::MEMCMP_IS_SLOW {
        // SAFETY: the words lie in the pages.
        let word =
            |index| unsafe { left.add(index).read_volatile() ^ right.add(index).read_volatile() };
        let line = |first: usize| (first..first + 8).fold(0, |bits, index| bits | word(index));
        return (0..PAGE / 64).all(|index| line(8 * index) == 0);
    }
    // The C library compares with the widest instructions there are.
    unsafe extern "C" {
        fn memcmp(left: *const c_void, right: *const c_void, length: usize) -> c_int;
    }
    // SAFETY: both are a page long.
    unsafe { memcmp(left.cast(), right.cast(), PAGE) == 0 }
}

/// Writes zeros.
///
/// # Safety
/// The caller has the pages to itself.
#[inline]
unsafe fn fill(pages: Pages) {
    if !pages.is_empty() {
        // SAFETY: nobody else reads or writes these bytes.
        unsafe { pages.first_block().as_ptr().write_bytes(0, pages.bytes()) };
    }
}
