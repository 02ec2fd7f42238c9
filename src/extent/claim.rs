//! Finds free pages for a request and takes them.
//!
//! Dirty pages are taken in one step. Clean ones need system calls first, so they are *leased*: made busy,
//! prepared with the lock dropped, and then either kept or put back.

use super::{Age, Extent, Extents, State};
use crate::address::{HUGE_PAGE, PAGE, Pages, round_up};
use crate::meta::Record;
use crate::policy::SEARCH_LENGTH;

/// Free memory from `start`, which lies in `extent`, onward. It may go on through free neighbours.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    extent: Record<Extent>,
    start: usize,
}

impl Site {
    pub(super) fn at(extent: Record<Extent>) -> Self {
        let start = extent.pages().start;
        Self { extent, start }
    }

    /// The site right after `extent`, if `bytes` are free there.
    pub(crate) fn after(extent: Record<Extent>, bytes: usize) -> Option<Self> {
        let goal = extent.pages().end + bytes;
        let after = extent.after().filter(|_| free_until(extent, goal) >= goal);
        after.map(Self::at)
    }

    /// A site of `bytes` that includes all of `extent`.
    fn around(mut extent: Record<Extent>, bytes: usize) -> Option<Self> {
        let own_start = extent.pages().start;
        let end = free_until(extent, own_start + bytes);
        let start = end.checked_sub(bytes)?.min(own_start);
        for _ in 0..SEARCH_LENGTH {
            if extent.pages().start <= start {
                return Some(Self { extent, start });
            }
            extent = extent.before().filter(|before| before.is_free())?;
        }
        None
    }
}

/// How far free memory reaches from the end of `extent`, stopping once it is past `goal`.
fn free_until(extent: Record<Extent>, goal: usize) -> usize {
    let mut end = extent.pages().end;
    let following = std::iter::successors(extent.after(), |extent| extent.after());
    for next in following.take(SEARCH_LENGTH) {
        if end >= goal || !next.is_free() {
            break;
        }
        end = next.pages().end;
    }
    end
}

/// The extent that holds `address`, searching forward from `extent`.
fn extent_at(mut extent: Record<Extent>, address: usize) -> Record<Extent> {
    while extent.pages().end <= address
        && let Some(next) = extent.after()
    {
        extent = next;
    }
    extent
}

/// A run of busy extents. Always: `wanted`, `touched` and `wide` each lie within the next.
pub(crate) struct Lease {
    first: Record<Extent>,
    pub(crate) wanted: Pages,
    /// What becomes resident on small pages: `wanted`, with its clean ends rounded to the system's pages.
    pub(crate) touched: Pages,
    /// All that is leased: `touched`, with its ends rounded to chunks that are wholly clean.
    pub(crate) wide: Pages,
    /// The shortest run that covers all the leased pages that were clean.
    pub(crate) clean: Pages,
    /// The bytes of `touched` that were clean.
    pub(crate) fresh: usize,
    /// Outside this, `wanted` is zero.
    pub(crate) stale: Pages,
}

impl Lease {
    /// The extent after `piece`, if it is part of the lease.
    fn next(&self, piece: Record<Extent>) -> Option<Record<Extent>> {
        piece.after().filter(|_| piece.pages().end < self.wide.end)
    }
}

impl Extents {
    /// Takes `bytes`, a multiple of [`PAGE`], from the dirty extent that fits best.
    #[inline(always)]
    pub(crate) fn take_dirty(&mut self, bytes: usize, align: usize) -> Option<Record<Extent>> {
        let extent = self.cached.aligned_fit(bytes, align)?;
        let wanted = Pages::at(round_up(extent.pages().start, align), bytes);
        self.unlist(extent);
        self.split(extent, wanted, State::Dirty, Age::Young);
        self.list(extent, State::InUse, Age::Young);
        Some(extent)
    }

    /// A site for `bytes` at a multiple of `align`, which uses as much dirty memory as is easily found.
    pub(crate) fn find(&self, bytes: usize, align: usize) -> Option<Site> {
        let mut largest = self.cached.largest().take(SEARCH_LENGTH / 2);
        let padded = bytes + align.saturating_sub(PAGE);
        let around_dirty = largest.find_map(|extent| Site::around(extent, padded));
        around_dirty.or_else(|| {
            let clean = self.clean.aligned_fit(bytes, align)?;
            let dirty = clean.before().filter(|before| before.is_cached());
            Some(Site::at(dirty.unwrap_or(clean)))
        })
    }

    /// Leases `bytes` at the first multiple of `align` in `site`, which has room for that.
    pub(crate) fn lease(&mut self, site: Site, bytes: usize, align: usize, page: usize) -> Lease {
        let wanted = Pages::at(round_up(site.start, align), bytes);
        let first = extent_at(site.extent, wanted.start);
        let last = extent_at(first, wanted.end - 1);
        // Round each end outward to a multiple of `unit`, if that whole unit is clean.
        let rounded = |pages: Pages, unit| {
            let outer = pages.outer(unit);
            let is_clean = |extent: Record<Extent>, start| {
                let unit = Pages::at(start, unit);
                extent.state() == State::Clean && extent.pages().overlap(unit) == unit
            };
            let (back, on) = (
                is_clean(first, outer.start),
                is_clean(last, outer.end - unit),
            );
            Pages::between(
                if back { outer.start } else { pages.start },
                if on { outer.end } else { pages.end },
            )
        };
        let touched = rounded(wanted, page);
        let mut lease = Lease {
            first,
            wanted,
            touched,
            wide: rounded(touched, HUGE_PAGE),
            clean: Pages::NONE,
            fresh: 0,
            stale: Pages::NONE,
        };
        let mut next = Some(first);
        while let Some(piece) = next {
            let state = piece.state();
            self.unlist(piece);
            self.split(piece, lease.wide, state, Age::Young);
            self.list(piece, State::Busy, Age::Young);
            piece.leased_from.set(state);
            if state == State::Clean {
                lease.clean = lease.clean.hull(piece.pages());
                lease.fresh += piece.pages().overlap(touched).bytes();
            } else {
                lease.stale = lease.stale.hull(piece.pages().overlap(wanted));
            }
            next = lease.next(piece);
        }
        lease
    }

    /// Ends a lease with its wanted pages in use. The rest of `resident`, which lies between its `touched`
    /// and its `wide`, becomes dirty.
    pub(crate) fn keep(&mut self, lease: &Lease, resident: Pages) -> Record<Extent> {
        let extent = lease.first;
        while let Some(next) = lease.next(extent) {
            self.merge(extent, next);
        }
        self.shrink(extent, resident, State::Clean);
        self.shrink(extent, lease.wanted, State::Dirty);
        extent
    }

    /// Ends a lease with everything as it was. The result is the extent that holds its end.
    pub(crate) fn put_back(&mut self, lease: &Lease) -> Record<Extent> {
        let mut piece = lease.first;
        loop {
            let next = lease.next(piece);
            let merged = self.free(piece, piece.leased_from.get(), Age::Young);
            let Some(next) = next else { return merged };
            piece = next;
        }
    }
}
