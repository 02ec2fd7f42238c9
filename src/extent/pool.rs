//! The pool's books: every extent, its state, and the splitting and merging that the rest builds on.
//!
//! Each region that we have mapped is cut into a chain of extents, in address order. Only the holder
//! of the pool's lock changes one. Always:
//!
//! - `mapped == in_use + dirty + stuck + clean + returning`;
//! - no two free neighbours have the same state;
//! - a clean or returning extent is made of whole pages of the system's.

use super::bins::Bins;
use super::density::Density;
use super::huge::Advice;
use super::policy::Books;
use crate::address::Pages;
use crate::record::{Linked, Links, List, Record, Slab};
use crate::sync::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// A span or a large block.
    InUse,
    /// Free, and kept for reuse.
    Dirty,
    /// Dirty, but the system would not take it, or it is only part of one of the system's pages.
    Stuck,
    /// On its way back to the system, in the hands of a thread that has dropped the lock.
    Returning,
    /// Free and zero, and costs no memory.
    Clean,
}

pub(super) const BY_SIZE: u8 = 0;
const BY_AGE: u8 = 1;

pub(crate) struct Extent {
    pub(super) pages: Cell<Pages>,
    pub(super) state: Cell<State>,
    /// For a large block, the bytes that its owner last asked for, in whole pages.
    pub(super) asked: Cell<usize>,
    pub(super) before: Cell<Option<Record<Extent>>>,
    pub(super) after: Cell<Option<Record<Extent>>>,
    by_size: Links<Extent>,
    by_age: Links<Extent>,
}

impl Extent {
    /// An extent with no neighbours, in no list.
    pub(super) fn new(pages: Pages, state: State) -> Self {
        Self {
            pages: Cell::new(pages),
            state: Cell::new(state),
            asked: Cell::new(0),
            before: Cell::new(None),
            after: Cell::new(None),
            by_size: Links::new(),
            by_age: Links::new(),
        }
    }

    pub(crate) fn pages(&self) -> Pages {
        self.pages.get()
    }

    pub(super) fn bytes(&self) -> usize {
        self.pages().bytes()
    }

    pub(super) fn is(&self, state: State) -> bool {
        self.state.get() == state
    }

    pub(super) fn is_cached(&self) -> bool {
        matches!(self.state.get(), State::Dirty | State::Stuck)
    }

    pub(super) fn is_free(&self) -> bool {
        self.is_cached() || self.is(State::Clean)
    }
}

impl Linked<BY_SIZE> for Extent {
    fn links(&self) -> &Links<Self> {
        &self.by_size
    }
}

impl Linked<BY_AGE> for Extent {
    fn links(&self) -> &Links<Self> {
        &self.by_age
    }
}

/// Which end of the queue for returning an extent joins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    Young,
    Old,
}

pub(super) struct Pool {
    pub(super) books: Books,
    pub(super) advice: Advice,
    /// Of blocks that are smaller than a huge page, and of very large zeroed ones.
    pub(super) density: Density,
    pub(super) zeroed_density: Density,
    pub(super) records: Slab<Extent>,
    /// The oldest is first.
    pub(super) dirty: List<Extent, BY_AGE>,
    pub(super) stuck: List<Extent, BY_AGE>,
    /// Dirty and stuck extents.
    pub(super) cached: Bins,
    pub(super) clean: Bins,
}

impl Pool {
    pub(super) const fn new() -> Self {
        Self {
            books: Books::new(),
            advice: Advice::new(),
            density: Density::new(),
            zeroed_density: Density::new(),
            records: Slab::new(),
            dirty: List::new(),
            stuck: List::new(),
            cached: Bins::new(),
            clean: Bins::new(),
        }
    }

    /// Enters an extent in the books under `state`.
    #[inline]
    pub(super) fn list(&mut self, extent: Record<Extent>, state: State, age: Age) {
        extent.state.set(state);
        *self.books.bytes_in(state) += extent.bytes();
        match state {
            State::Dirty if age == Age::Old => self.dirty.push_front(extent),
            State::Dirty => self.dirty.push_back(extent),
            State::Stuck => self.stuck.push_back(extent),
            State::Clean => return self.clean.insert(extent),
            State::InUse | State::Returning => return,
        }
        self.cached.insert(extent);
    }

    /// Takes an extent out of the books, as it must be while its size changes.
    #[inline]
    pub(super) fn unlist(&mut self, extent: Record<Extent>) {
        let state = extent.state.get();
        *self.books.bytes_in(state) -= extent.bytes();
        match state {
            State::Dirty => self.dirty.remove(extent),
            State::Stuck => self.stuck.remove(extent),
            State::Clean => return self.clean.remove(extent),
            State::InUse | State::Returning => return,
        }
        self.cached.remove(extent);
    }

    /// Lists an unlisted extent as free, merged with its like on either side. A dirty one also takes
    /// in stuck neighbours, which gives them another chance.
    #[inline]
    pub(super) fn put(
        &mut self,
        mut extent: Record<Extent>,
        state: State,
        age: Age,
    ) -> Record<Extent> {
        let merges = |other: &Record<Extent>| {
            other.is(state) || state == State::Dirty && other.is(State::Stuck)
        };
        while let Some(after) = extent.after.get().filter(merges) {
            self.unlist(after);
            self.absorb(extent, after);
        }
        while let Some(before) = extent.before.get().filter(merges) {
            self.unlist(before);
            self.absorb(before, extent);
            extent = before;
        }
        self.list(extent, state, age);
        extent
    }

    /// Joins two unlisted neighbours. `after` is gone afterwards.
    #[inline]
    pub(super) fn absorb(&mut self, extent: Record<Extent>, after: Record<Extent>) {
        extent.pages.set(Pages::at(
            extent.pages().start,
            extent.bytes() + after.bytes(),
        ));
        chain(Some(extent), after.after.get());
        // SAFETY: only its neighbours pointed to it, and callers drop their copy.
        unsafe { self.records.remove(after) };
    }

    /// Narrows an unlisted extent to the part within `keep`. What is cut off either end is put back as
    /// `rest`. The caller has reserved two records; without them the extent would stay whole.
    #[inline]
    pub(super) fn narrow(&mut self, extent: Record<Extent>, keep: Pages, rest: State, age: Age) {
        let whole = extent.pages();
        // The pieces must not merge with it again.
        extent.state.set(State::InUse);
        if keep.end < whole.end
            && let Some(tail) = self
                .records
                .insert(Extent::new(Pages::between(keep.end, whole.end), rest))
        {
            extent.pages.set(Pages::between(whole.start, keep.end));
            chain(Some(tail), extent.after.get());
            chain(Some(extent), Some(tail));
            self.put(tail, rest, age);
        }
        if whole.start < keep.start
            && let Some(head) = self
                .records
                .insert(Extent::new(Pages::between(whole.start, keep.start), rest))
        {
            extent
                .pages
                .set(Pages::between(keep.start, extent.pages().end));
            chain(extent.before.get(), Some(head));
            chain(Some(head), Some(extent));
            self.put(head, rest, age);
        }
    }
}

/// Makes two extents neighbours. `None` is the end of a region.
#[inline]
pub(super) fn chain(before: Option<Record<Extent>>, after: Option<Record<Extent>>) {
    if let Some(before) = before {
        before.after.set(after);
    }
    if let Some(after) = after {
        after.before.set(before);
    }
}
