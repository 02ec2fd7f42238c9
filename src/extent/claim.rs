//! Finds free pages for a request and takes them, cached memory before clean.

use super::policy::Refusal;
use super::pool::{Age, Extent, Pool, State};
use super::{Space, Usage};
use crate::address::{PAGE, Pages, round_up};
use crate::os::System;
use crate::record::Record;

/// A new region needs one record, and a claim can cut each of its ends twice.
const RECORDS: usize = 5;

/// When no cached extent is large enough, this many of the largest are tried together with their free
/// neighbours, and a run has at most [`RUN_LENGTH`] extents on either side.
const RUNS: usize = 4;
const RUN_LENGTH: usize = 8;

/// Free memory from `start`, which lies in `extent`, onward. It may go on through free neighbours.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub(super) extent: Record<Extent>,
    pub(super) start: usize,
}

impl Site {
    pub(super) fn at(extent: Record<Extent>) -> Self {
        let start = extent.pages().start;
        Self { extent, start }
    }
}

pub(super) struct Claim {
    pub(super) extent: Record<Extent>,
    /// Outside this, the extent is zero.
    pub(super) stale: Pages,
}

/// How far free memory reaches from the end of `extent`, stopping once it is past `goal`.
pub(super) fn free_until(extent: Record<Extent>, goal: usize) -> usize {
    let mut end = extent.pages().end;
    let following = std::iter::successors(extent.after.get(), |extent| extent.after.get());
    for next in following.take(RUN_LENGTH) {
        if end >= goal || !next.is_free() {
            break;
        }
        end = next.pages().end;
    }
    end
}

/// A site of `bytes` that includes all of `extent`.
fn run_around(mut extent: Record<Extent>, bytes: usize) -> Option<Site> {
    let own_start = extent.pages().start;
    let end = free_until(extent, own_start + bytes);
    let start = end.checked_sub(bytes)?.min(own_start);
    for _ in 0..RUN_LENGTH {
        if extent.pages().start <= start {
            return Some(Site { extent, start });
        }
        extent = extent.before.get().filter(|before| before.is_free())?;
    }
    None
}

impl Pool {
    /// Takes `bytes`, a multiple of [`PAGE`], mapping more if it must.
    #[inline]
    pub(super) fn allocate(
        &mut self,
        bytes: usize,
        align: usize,
        usage: Usage,
        space: &Space<impl System>,
    ) -> Result<Claim, Refusal> {
        self.books.admit(bytes, 0)?;
        self.reserve_records(space)?;
        let room = bytes + align.saturating_sub(PAGE);
        let mut site = match self.cached.best_fit(room) {
            Some(extent) => Site::at(extent),
            None => self.find_fresh(bytes, room, usage, space)?,
        };
        site.start = round_up(site.start, align);
        Ok(self.claim(site, bytes, usage, space))
    }

    pub(super) fn reserve_records(&mut self, space: &Space<impl System>) -> Result<(), Refusal> {
        self.records
            .reserve(RECORDS, &space.system)
            .ok_or(Refusal::System)
    }

    /// Whether the limit allows a claim of `bytes` that may be all clean, and rounded at both ends.
    pub(super) fn admit_fresh(
        &self,
        bytes: usize,
        space: &Space<impl System>,
    ) -> Result<(), Refusal> {
        self.books.admit(bytes, bytes + space.rounding())
    }

    fn find_fresh(
        &mut self,
        bytes: usize,
        room: usize,
        usage: Usage,
        space: &Space<impl System>,
    ) -> Result<Site, Refusal> {
        self.admit_fresh(bytes, space)?;
        let mut largest = self.cached.largest().take(RUNS);
        if let Some(site) = largest.find_map(|extent| run_around(extent, room)) {
            return Ok(site);
        }
        drop(largest);
        if usage != Usage::Growing
            && let Some(clean) = self.clean.best_fit(room)
        {
            let cached = clean.before.get().filter(|before| before.is_cached());
            return Ok(Site::at(cached.unwrap_or(clean)));
        }
        self.add_region(room, usage, space).map(Site::at)
    }

    /// Takes `bytes` at `site`. The caller has checked the limit and reserved records.
    #[inline]
    pub(super) fn claim(
        &mut self,
        site: Site,
        bytes: usize,
        usage: Usage,
        space: &Space<impl System>,
    ) -> Claim {
        let wanted = Pages::at(site.start, bytes);
        let first = extent_at(site.extent, wanted.start);
        let last = extent_at(first, wanted.end - 1);
        let taken = self.widen(wanted, [&first, &last], usage, space);

        let mut stale = Pages::NONE;
        let mut take = |pool: &mut Self, extent: Record<Extent>| {
            let state = extent.state.get();
            pool.unlist(extent);
            pool.narrow(extent, taken, state, Age::Young);
            if state != State::Clean {
                stale = stale.hull(extent.pages().overlap(wanted));
            }
        };
        take(self, first);
        while first.pages().end < taken.end
            && let Some(next) = first.after.get()
        {
            take(self, next);
            self.absorb(first, next);
        }
        if taken != wanted {
            self.narrow(first, wanted, State::Dirty, Age::Young);
        }
        self.list(first, State::InUse, Age::Young);
        Claim {
            extent: first,
            stale,
        }
    }
}

/// The extent that holds `address`, searching forward from `extent`.
#[inline]
fn extent_at(mut extent: Record<Extent>, address: usize) -> Record<Extent> {
    while extent.pages().end <= address
        && let Some(next) = extent.after.get()
    {
        extent = next;
    }
    extent
}
