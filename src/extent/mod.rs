//! Extents: runs of pages that are split to fit a request and merged when they are free.
//!
//! This layer only keeps the lists. It makes no system call and takes no lock: an arena's lock guards
//! each set of extents. Each region of address space is cut into a chain of extents, in address order.
//! Always:
//!
//! - no two free neighbours have the same state;
//! - a clean extent is made of whole system pages.

mod bins;
#[cfg(any(all(test, not(loom)), fuzzing))]
mod check;
mod claim;
mod purge;
mod record;
mod recover;

pub(crate) use claim::{Lease, Site};
pub(crate) use purge::Order;
pub(crate) use record::{Extent, State};

use crate::address::Pages;
use crate::meta::{List, Record, Slab};
use bins::Bins;
use record::{BY_AGE, chain};

/// The most records that one change needs: a new region has one, and a lease cuts each end three times.
pub(crate) const RECORDS: usize = 7;

/// Which end of the queue for purging a dirty extent joins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Age {
    Young,
    /// It has lain unused for a period already.
    Old,
}

pub(crate) struct Extents {
    records: Slab<Extent>,
    /// The oldest is first.
    dirty: List<Extent, BY_AGE>,
    unpurgeable: List<Extent, BY_AGE>,
    /// Dirty and unpurgeable extents.
    cached: Bins,
    clean: Bins,
    bytes: [usize; State::COUNT],
}

impl Extents {
    pub(crate) const fn new() -> Self {
        Self {
            records: Slab::new(),
            dirty: List::new(),
            unpurgeable: List::new(),
            cached: Bins::new(),
            clean: Bins::new(),
            bytes: [0; State::COUNT],
        }
    }

    /// Whatever splits an extent needs room for [`RECORDS`] here. Without it, the extent stays whole.
    #[inline]
    pub(crate) fn records(&mut self) -> &mut Slab<Extent> {
        &mut self.records
    }

    #[inline]
    pub(crate) fn bytes(&self, state: State) -> usize {
        self.bytes[state as usize]
    }

    pub(crate) fn mapped(&self) -> usize {
        self.bytes.iter().sum()
    }

    /// Adds a new region, as one clean extent.
    pub(crate) fn add_region(&mut self, pages: Pages, arena: u8) -> Option<Site> {
        let extent = self.records.insert(Extent::new(pages, arena))?;
        self.list(extent, State::Clean, Age::Young);
        Some(Site::at(extent))
    }

    /// Adds a region that is always usable and need not be zero, as one dirty extent.
    pub(crate) fn add_dirty_region(&mut self, pages: Pages) -> Option<()> {
        let extent = self.records.insert(Extent::new(pages, 0))?;
        self.list(extent, State::Dirty, Age::Young);
        Some(())
    }

    /// Tells `each` of the extents that are in use or cached, and whether they are in use.
    pub(crate) fn for_each_resident(&self, mut each: impl FnMut(Pages, bool)) {
        self.records.for_each(|extent| {
            if extent.is_cached() || extent.state() == State::InUse {
                each(extent.pages(), !extent.is_cached());
            }
        });
    }

    /// Frees an extent that is in use or busy. The result is what it has merged into.
    #[inline]
    pub(crate) fn free(
        &mut self,
        extent: Record<Extent>,
        state: State,
        age: Age,
    ) -> Record<Extent> {
        self.unlist(extent);
        self.merge_and_list(extent, state, age)
    }

    /// Frees all of an extent in use that lies outside `keep`, as `state`.
    #[inline]
    pub(crate) fn shrink(&mut self, extent: Record<Extent>, keep: Pages, state: State) {
        self.unlist(extent);
        self.split(extent, keep, state, Age::Young);
        self.list(extent, State::InUse, Age::Young);
    }

    /// Joins two neighbours that are in use. `after` is gone afterwards.
    pub(crate) fn extend(&mut self, extent: Record<Extent>, after: Record<Extent>) {
        self.merge(extent, after);
    }

    /// Records that an extent in use now lies at `pages`, as a region of its own. The result is the
    /// neighbours that it has left.
    pub(crate) fn relocate(
        &mut self,
        extent: Record<Extent>,
        pages: Pages,
    ) -> [Option<Record<Extent>>; 2] {
        self.unlist(extent);
        let neighbours = extent.unchain();
        extent.set_pages(pages);
        self.list(extent, State::InUse, Age::Young);
        neighbours
    }

    /// Forgets a busy extent whose addresses are gone, which may cut its region in two.
    ///
    /// # Safety
    /// The caller does not use the record again.
    pub(crate) unsafe fn remove(&mut self, extent: Record<Extent>) {
        self.unlist(extent);
        extent.unchain();
        // SAFETY: it is in no list and has no neighbours, and the caller drops its copy.
        unsafe { self.records.remove(extent) };
    }

    /// Counts an extent under `state`, and puts it in that state's lists.
    #[inline(always)]
    fn list(&mut self, extent: Record<Extent>, state: State, age: Age) {
        extent.set_state(state);
        self.bytes[state as usize] += extent.bytes();
        match state {
            State::Dirty if age == Age::Old => self.dirty.push_front(extent),
            State::Dirty => self.dirty.push_back(extent),
            State::Unpurgeable => self.unpurgeable.push_back(extent),
            State::Clean => return self.clean.insert(extent),
            State::InUse | State::Busy => return,
        }
        self.cached.insert(extent);
    }

    /// Undoes [`Extents::list`], as must be done while an extent's size changes.
    #[inline(always)]
    fn unlist(&mut self, extent: Record<Extent>) {
        let state = extent.state();
        self.bytes[state as usize] -= extent.bytes();
        match state {
            State::Dirty => self.dirty.remove(extent),
            State::Unpurgeable => self.unpurgeable.remove(extent),
            State::Clean => return self.clean.remove(extent),
            State::InUse | State::Busy => return,
        }
        self.cached.remove(extent);
    }

    /// Lists an unlisted extent as free, and merges it with neighbours in the same state. A dirty
    /// extent also absorbs unpurgeable neighbours, so that purging them is tried again.
    #[inline(always)]
    fn merge_and_list(
        &mut self,
        mut extent: Record<Extent>,
        state: State,
        age: Age,
    ) -> Record<Extent> {
        let merges = |other: &Record<Extent>| {
            other.state() == state || state == State::Dirty && other.state() == State::Unpurgeable
        };
        while let Some(after) = extent.after().filter(merges) {
            self.unlist(after);
            self.merge(extent, after);
        }
        while let Some(before) = extent.before().filter(merges) {
            self.unlist(before);
            self.merge(before, extent);
            extent = before;
        }
        self.list(extent, state, age);
        extent
    }

    /// Joins two neighbours that are in no list. `after` is gone afterwards.
    #[inline(always)]
    fn merge(&mut self, extent: Record<Extent>, after: Record<Extent>) {
        extent.set_pages(Pages::at(
            extent.pages().start,
            extent.bytes() + after.bytes(),
        ));
        chain(Some(extent), after.after());
        // SAFETY: only its neighbours pointed to it, and callers drop their copy.
        unsafe { self.records.remove(after) };
    }

    /// Cuts an unlisted extent down to the part within `keep`, and frees its ends as `rest`.
    #[inline(always)]
    fn split(&mut self, extent: Record<Extent>, keep: Pages, rest: State, age: Age) {
        let (whole, arena) = (extent.pages(), extent.arena());
        // Mark it in use, so that the ends which are cut off do not merge back into it.
        extent.set_state(State::InUse);
        if keep.end < whole.end
            && let Some(tail) =
                (self.records).insert(Extent::new(Pages::between(keep.end, whole.end), arena))
        {
            extent.set_pages(Pages::between(whole.start, keep.end));
            chain(Some(tail), extent.after());
            chain(Some(extent), Some(tail));
            self.merge_and_list(tail, rest, age);
        }
        if whole.start < keep.start {
            self.split_head(extent, keep.start, rest, age);
        }
    }

    #[inline(never)]
    fn split_head(&mut self, extent: Record<Extent>, at: usize, rest: State, age: Age) {
        let whole = extent.pages();
        let head = Extent::new(Pages::between(whole.start, at), extent.arena());
        if let Some(head) = self.records.insert(head) {
            extent.set_pages(Pages::between(at, whole.end));
            chain(extent.before(), Some(head));
            chain(Some(head), Some(extent));
            self.merge_and_list(head, rest, age);
        }
    }
}
