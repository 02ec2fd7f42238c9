//! The record of one extent.

use crate::address::Pages;
use crate::meta::{Linked, Links, Record};
use crate::sync::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// A span, or a medium or large block.
    InUse,
    /// Held by a thread that has dropped the lock to make a system call on it.
    Busy,
    /// Free, and kept for reuse.
    Dirty,
    /// Dirty, but the system refused to purge it, or it covers only part of a system page.
    Unpurgeable,
    /// Free and zero. It costs no memory, and must be committed before it is used.
    Clean,
}

impl State {
    pub(super) const COUNT: usize = 5;
}

pub(super) const BY_SIZE: u8 = 0;
pub(super) const BY_AGE: u8 = 1;

pub(crate) struct Extent {
    pages: Cell<Pages>,
    state: Cell<State>,
    /// While it is part of a lease, the state that it had.
    pub(super) leased_from: Cell<State>,
    /// While it is free, its bin.
    pub(super) bin: Cell<u16>,
    arena: u8,
    /// For a large block, the bytes that its owner last asked for. Only that owner uses this.
    pub(crate) asked: Cell<usize>,
    before: Cell<Option<Record<Extent>>>,
    after: Cell<Option<Record<Extent>>>,
    by_size: Links<Extent>,
    by_age: Links<Extent>,
}

impl Extent {
    /// An extent with no neighbours, in no list.
    #[inline]
    pub(super) fn new(pages: Pages, arena: u8) -> Self {
        Self {
            pages: Cell::new(pages),
            state: Cell::new(State::InUse),
            leased_from: Cell::new(State::InUse),
            bin: Cell::new(0),
            arena,
            asked: Cell::new(0),
            before: Cell::new(None),
            after: Cell::new(None),
            by_size: Links::new(),
            by_age: Links::new(),
        }
    }

    /// The owner of an extent that is in use or busy may call this without the lock.
    #[inline]
    pub(crate) fn pages(&self) -> Pages {
        self.pages.get()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.pages().bytes()
    }

    pub(crate) fn arena(&self) -> u8 {
        self.arena
    }

    #[inline]
    pub(super) fn set_pages(&self, pages: Pages) {
        self.pages.set(pages);
    }

    #[inline]
    pub(super) fn state(&self) -> State {
        self.state.get()
    }

    #[inline]
    pub(super) fn set_state(&self, state: State) {
        self.state.set(state);
    }

    pub(super) fn is_cached(&self) -> bool {
        matches!(self.state(), State::Dirty | State::Unpurgeable)
    }

    pub(super) fn is_free(&self) -> bool {
        self.is_cached() || self.state() == State::Clean
    }

    #[inline]
    pub(super) fn before(&self) -> Option<Record<Self>> {
        self.before.get()
    }

    #[inline]
    pub(super) fn after(&self) -> Option<Record<Self>> {
        self.after.get()
    }

    /// Changes only its own links.
    pub(super) fn set_neighbours(&self, before: Option<Record<Self>>, after: Option<Record<Self>>) {
        self.before.set(before);
        self.after.set(after);
    }

    /// Takes it out of its region's chain. The result is the neighbours that it had.
    pub(super) fn unchain(&self) -> [Option<Record<Self>>; 2] {
        let (before, after) = (self.before.replace(None), self.after.replace(None));
        chain(before, None);
        chain(None, after);
        [before, after]
    }
}

impl Linked<BY_SIZE> for Extent {
    #[inline]
    fn links(&self) -> &Links<Self> {
        &self.by_size
    }
}

impl Linked<BY_AGE> for Extent {
    #[inline]
    fn links(&self) -> &Links<Self> {
        &self.by_age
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
