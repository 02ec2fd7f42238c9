//! Gives free memory back to the system.
//!
//! Purging is slow, so it goes slice by slice with the pool's lock dropped. The `returning` lock is
//! held for each slice instead, and whoever must know that none is under way waits for that.

use super::huge::is_advised;
use super::policy::Books;
use super::pool::{Age, Extent, Pool, State};
use super::{Extents, Space};
use crate::address::{HUGE_PAGE, MIB, Pages, round_down};
use crate::os::System;
use crate::record::Record;

/// The kernel makes other threads' `mmap` and `madvise` wait for a purge. This much takes well under
/// a millisecond.
const SLICE: usize = 4 * MIB;

/// The map's entries are purged under the lock, so only once in this many bytes of a long extent.
const MAP_STRIDE: usize = 128 * MIB;

/// Holes smaller than this are not worth splitting a mapping for, even when addresses have run out.
const WORTH_UNMAPPING: usize = MIB;

/// How many of the oldest extents are searched for a whole huge page.
const SEARCHED: usize = 16;

/// Why memory is returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// A limit, a sweep or the program demands it.
    Demand,
    /// To keep the peak down, in a program that is at work. That is not worth waiting for, and the
    /// pages may soon be wanted again, so it is best done in huge ones, which are cheap to fault in.
    Peak,
}

impl Pool {
    /// The dirty extent to return from next, and the unit to cut it by.
    fn choose(&self, reason: Reason, page_size: usize) -> Option<(Record<Extent>, usize)> {
        if reason == Reason::Peak && self.books.huge_pages {
            let mut candidates = self
                .dirty
                .iter()
                .take(SEARCHED)
                .chain(self.cached.largest().take(1));
            let has_huge_page = |extent: &Record<Extent>| {
                extent.is(State::Dirty) && !extent.pages().inner(HUGE_PAGE).is_empty()
            };
            if let Some(extent) = candidates.find(has_huge_page) {
                return Some((extent, HUGE_PAGE));
            }
        }
        Some((self.dirty.front()?, page_size))
    }

    /// Sets aside about `bytes` in whole `unit`s from the end of `extent`, as claims take from the
    /// start. `None` if there is no whole unit in it.
    fn begin_return(
        &mut self,
        extent: Record<Extent>,
        bytes: usize,
        unit: usize,
        space: &Space<impl System>,
    ) -> Option<Pages> {
        let whole = extent.pages().inner(unit);
        // What is left of one of the system's pages cannot be returned.
        let tail = if unit == HUGE_PAGE {
            State::Dirty
        } else {
            State::Stuck
        };
        let unit = if bytes >= HUGE_PAGE { HUGE_PAGE } else { unit };
        let start = round_down(whole.end.saturating_sub(bytes.min(SLICE)), unit);
        // With no records to be had, the extent cannot be cut.
        let can_cut = self.records.reserve(2, &space.system).is_some();
        let slice = if can_cut {
            whole.overlap(Pages::between(start, whole.end))
        } else {
            whole
        };

        self.unlist(extent);
        if slice.is_empty() || !can_cut && slice != extent.pages() {
            self.put(extent, State::Stuck, Age::Old);
            return None;
        }
        let with_head = Pages::between(extent.pages().start, slice.end);
        self.narrow(extent, with_head, tail, Age::Old);
        self.narrow(extent, slice, State::Dirty, Age::Old);
        self.list(extent, State::Returning, Age::Old);
        let mut huge_pages = slice.outer(HUGE_PAGE).steps(HUGE_PAGE);
        if huge_pages.any(|page| is_advised(page, space)) {
            // One call serves the slices to come as well, as it is made under the lock.
            let to_come = Pages::between(whole.end.saturating_sub(bytes), whole.end).overlap(whole);
            self.advice.withdraw(slice.hull(to_come), space);
        }
        Some(slice)
    }

    fn end_return(&mut self, extent: Record<Extent>, purged: bool, space: &Space<impl System>) {
        let slice = extent.pages();
        self.unlist(extent);
        if !purged {
            self.put(extent, State::Stuck, Age::Old);
            return;
        }
        let clean = self.put(extent, State::Clean, Age::Old);
        let more_to_come = clean
            .before
            .get()
            .is_some_and(|before| before.is(State::Dirty));
        if !more_to_come || round_down(slice.end - 1, MAP_STRIDE) >= slice.start {
            let changed = Pages::at(slice.start, slice.bytes() + MAP_STRIDE);
            space.map.purge(changed, clean.pages(), &space.system);
        }
        // An empty region still counts against `ulimit -v`, and can make `fork` fail.
        if clean.before.get().is_none() && clean.after.get().is_none() {
            self.unmap(clean, space);
        }
    }
}

impl<S: System> Extents<S> {
    /// Returns dirty memory, oldest first, for as long as `wanted` asks for more. It is given the books
    /// and the bytes dealt with so far. The result is the bytes that the system took.
    #[cold]
    pub(super) fn shed(&self, reason: Reason, wanted: &dyn Fn(&Books, usize) -> usize) -> usize {
        let (mut dealt_with, mut returned) = (0, 0);
        loop {
            let turn = match reason {
                Reason::Demand => Some(self.returning.lock()),
                Reason::Peak => self.returning.try_lock(),
            };
            let step = turn.as_ref().and_then(|_| {
                self.with_pool(|pool| {
                    let (bytes, dirty) = (wanted(&pool.books, dealt_with), pool.books.dirty);
                    let chosen = pool.choose(reason, self.space.system.page_size());
                    let (extent, unit) = chosen.filter(|_| bytes > 0)?;
                    let slice = pool.begin_return(extent, bytes, unit, &self.space);
                    // Progress is the fall in dirty bytes. They can also rise, when what is left of the
                    // extent takes in a stuck neighbour.
                    dealt_with = (dealt_with + dirty).saturating_sub(pool.books.dirty);
                    Some(slice.map(|slice| (extent, slice)))
                })
            });
            match step {
                None => return returned,
                Some(None) => {}
                Some(Some((extent, slice))) => {
                    // SAFETY: the slice is free, and nobody can claim it while it is returning.
                    let purged = unsafe { self.space.system.purge(slice) };
                    self.with_pool(|pool| pool.end_return(extent, purged, &self.space));
                    returned += if purged { slice.bytes() } else { 0 };
                }
            }
        }
    }

    /// Returns what the limits do not allow us to keep.
    #[inline]
    pub(crate) fn enforce_limits(&self) {
        if self.gauges.over_limits() {
            self.shed(Reason::Demand, &|books, _| books.over_limits(0));
        }
    }

    /// Returns about `bytes` of dirty memory, and says how much the system took.
    pub(crate) fn shed_oldest(&self, bytes: usize) -> usize {
        // Other threads may go on freeing for ever.
        let bytes = bytes.min(self.pool.lock().books.dirty);
        self.shed(Reason::Demand, &|_, done| bytes.saturating_sub(done))
    }

    /// The dirty bytes that have lain unused since [`Extents::sweep`] last ran.
    pub(crate) fn idle_bytes(&self) -> usize {
        self.pool.lock().books.idle()
    }

    /// Returns `bytes` of dirty memory and the records that it needed, and starts a new period.
    pub(crate) fn sweep(&self, bytes: usize) -> usize {
        let returned = self.shed_oldest(bytes);
        self.enforce_limits();
        while self.pool.lock().records.shrink(&self.space.system) {}
        self.with_pool(|pool| pool.books.begin_period());
        returned
    }

    /// Gives stuck extents another chance: the program may have unlocked their pages since.
    pub(crate) fn unstick(&self) {
        self.with_pool(|pool| {
            while let Some(stuck) = pool.stuck.front() {
                pool.unlist(stuck);
                pool.put(stuck, State::Dirty, Age::Old);
            }
        });
    }

    /// Gives up the addresses of large clean extents, for when the system has no more.
    pub(crate) fn unmap_clean(&self) {
        self.with_pool(|pool| pool.unmap_holes(WORTH_UNMAPPING, 0, &self.space));
    }

    /// Returns pages from within a span. Those that the system takes must be reported to
    /// [`Extents::note_hollow`].
    ///
    /// # Safety
    /// They are whole pages of the system's, and hold only free blocks until this returns.
    pub(crate) unsafe fn purge_within(&self, pages: Pages) -> bool {
        self.pool.lock().advice.withdraw(pages, &self.space);
        // SAFETY: the caller's promise.
        unsafe { self.space.system.purge(pages) }
    }
}
