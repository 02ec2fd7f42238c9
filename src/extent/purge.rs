//! Chooses the free pages that go back to the system, and makes them busy while they do.

use super::{Age, Extent, Extents, State};
use crate::address::{HUGE_PAGE, Pages, round_down, round_up};
use crate::meta::Record;
use crate::policy::{SEARCH_LENGTH, WORTH_UNMAPPING};

/// Which dirty memory goes first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Oldest,
    Largest,
    /// Whole huge pages and nothing else. They are the cheapest to purge, and to fault in again.
    HugePages,
    /// Extents that share no huge page with their neighbours, so that purging them splits none.
    SmallPages,
}

impl Extents {
    fn choose(&self, order: Order, is_huge: impl Fn(usize) -> bool) -> Option<Record<Extent>> {
        let largest = self.cached.largest().take(SEARCH_LENGTH);
        let mut largest = largest.filter(|extent| extent.state() == State::Dirty);
        let oldest = self.dirty.iter().take(2 * SEARCH_LENGTH);
        match order {
            Order::Oldest => self.dirty.front(),
            Order::Largest => largest.next(),
            Order::HugePages => {
                (oldest.chain(largest)).find(|extent| !extent.pages().inner(HUGE_PAGE).is_empty())
            }
            Order::SmallPages => (oldest.chain(largest))
                .find(|extent| !is_huge(extent.pages().start) && !is_huge(extent.pages().end - 1)),
        }
    }

    /// Makes about `bytes` of one dirty extent busy. It takes them from the extent's end, because
    /// requests take from the start. `None` if no extent suits `order`. `is_huge` says whether an
    /// address may lie in a huge page.
    ///
    /// The chosen extent may hold no whole `page`, or need cutting when `can_cut` is false. It is
    /// then marked unpurgeable, and the error is its size.
    pub(crate) fn begin_purge(
        &mut self,
        bytes: usize,
        order: Order,
        page: usize,
        can_cut: bool,
        is_huge: impl Fn(usize) -> bool,
    ) -> Option<Result<Record<Extent>, usize>> {
        let extent = self.choose(order, &is_huge)?;
        let (unit, tail) = match order {
            Order::HugePages => (HUGE_PAGE, State::Dirty),
            _ => (page, State::Unpurgeable),
        };
        let (all, whole) = (extent.pages(), extent.pages().inner(unit));
        let grain = if bytes >= HUGE_PAGE { HUGE_PAGE } else { unit };
        let start = round_down(whole.end.saturating_sub(bytes), grain);
        // Splitting a huge page takes half a millisecond, so do only one end at a time.
        let next_chunk = round_up(start.max(whole.start), HUGE_PAGE);
        let splits_both = next_chunk < whole.end
            && !whole.end.is_multiple_of(HUGE_PAGE)
            && is_huge(next_chunk - 1);
        let start = if splits_both { next_chunk } else { start };
        let slice = whole.overlap(Pages::between(if can_cut { start } else { 0 }, whole.end));

        self.unlist(extent);
        if slice.is_empty() || !can_cut && slice != all {
            self.merge_and_list(extent, State::Unpurgeable, Age::Old);
            return Some(Err(all.bytes()));
        }
        self.split(extent, Pages::between(all.start, slice.end), tail, Age::Old);
        self.split(extent, slice, State::Dirty, Age::Old);
        self.list(extent, State::Busy, Age::Old);
        Some(Ok(extent))
    }

    /// Makes unpurgeable extents dirty again: the program may have unlocked their pages since.
    pub(crate) fn retry_unpurgeable(&mut self) {
        while let Some(extent) = self.unpurgeable.front() {
            self.free(extent, State::Dirty, Age::Old);
        }
    }

    /// Makes a clean `extent` busy, to be unmapped, if it is all that is left of its region. If addresses are
    /// `scarce`, it is enough that it is long, or lies at an end of its region.
    pub(crate) fn take_to_unmap(
        &mut self,
        extent: Record<Extent>,
        scarce: bool,
    ) -> Option<Record<Extent>> {
        let is_worth_it = match (extent.before(), extent.after()) {
            (None, None) => true,
            (Some(_), Some(_)) => scarce && extent.bytes() >= WORTH_UNMAPPING,
            _ => scarce,
        };
        (is_worth_it && extent.state() == State::Clean).then(|| self.make_busy(extent))
    }

    /// Makes the largest clean extent busy, to be unmapped, if it has at least `bytes`.
    pub(crate) fn take_hole(&mut self, bytes: usize) -> Option<Record<Extent>> {
        let hole = self.clean.largest().next()?;
        (hole.bytes() >= bytes).then(|| self.make_busy(hole))
    }

    fn make_busy(&mut self, extent: Record<Extent>) -> Record<Extent> {
        self.unlist(extent);
        self.list(extent, State::Busy, Age::Old);
        extent
    }
}
