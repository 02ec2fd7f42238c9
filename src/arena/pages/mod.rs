//! An arena's page heap: its extents under one lock, and the code that moves pages between them and
//! the backend.
//!
//! Whatever needs a system call goes in four steps: make the pages busy, unlock, call, and lock again.

mod fresh;
mod purge;

use crate::address::{PAGE, Pages};
use crate::backend::{AllocError, Backend, Mark};
use crate::extent::{Age, Extent, Extents, RECORDS, State};
use crate::meta::{self, Record};
use crate::os::System;
use crate::policy::{Evidence, Kind};
use crate::sync::{Counter, Guard, Lock, Recover, constructor};

/// Pages that have been taken.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) extent: Record<Extent>,
    /// Outside this, the extent is zero.
    pub(super) stale: Pages,
}

struct Inner {
    extents: Extents,
    /// The least memory that has been dirty since the last sweep, which is how much went unused all
    /// that time. Extents have no timestamps, because one busy block would reset the age of every
    /// extent that it merges with.
    idle: usize,
    evidence: [Evidence; Kind::COUNT],
}

impl Recover for Inner {
    fn recover(&mut self) {
        self.extents.recover();
        self.evidence = [Evidence::NONE; Kind::COUNT];
    }
}

pub(super) struct PageHeap {
    inner: Lock<Inner>,
    /// Copies of the extents' figures, which can be read without the lock.
    in_use: Counter,
    dirty: Counter,
    pub(super) dirty_mark: Mark,
    /// Bytes freed while the heap's count of churns has been `freed_at`.
    freed: Counter,
    freed_at: Counter,
}

impl PageHeap {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                inner: Lock::new(Inner {
                    extents: Extents::new(),
                    idle: 0,
                    evidence: [Evidence::NONE; Kind::COUNT],
                }),
                in_use: Counter::new(),
                dirty: Counter::new(),
                dirty_mark: Mark::new(),
                freed: Counter::new(),
                freed_at: Counter::new(),
            }
        }
    }

    /// Bytes in spans and in medium and large blocks.
    #[inline]
    pub(super) fn in_use(&self) -> usize {
        self.in_use.get()
    }

    #[inline]
    pub(super) fn dirty(&self) -> usize {
        self.dirty.get()
    }

    pub(super) fn metadata_bytes(&self) -> usize {
        self.inner.lock().extents.records().bytes()
    }

    /// See [`Extents::for_each_resident`]. `each` is called under the lock.
    pub(super) fn for_each_resident(&self, each: impl FnMut(Pages, bool)) {
        self.inner.lock().extents.for_each_resident(each);
    }

    /// Takes the lock, with enough records for any one change.
    #[inline]
    fn lock_with_room(&self, system: &impl System) -> Result<Guard<'_, Inner>, AllocError> {
        meta::lock_with_room(
            &self.inner,
            |inner| inner.extents.records(),
            RECORDS,
            system,
        )
        .ok_or(AllocError::System)
    }

    /// Ends a change: brings the copies up to date, and unlocks.
    #[inline]
    fn publish(&self, mut inner: Guard<Inner>, backend: &Backend<impl System>) {
        let dirty = inner.extents.bytes(State::Dirty);
        inner.idle = inner.idle.min(dirty);
        self.in_use.set(inner.extents.bytes(State::InUse));
        self.dirty.set(dirty);
        backend.usage().dirty.report(&self.dirty_mark, dirty);
    }

    /// Takes `bytes`, a multiple of [`PAGE`], if one dirty extent has them.
    #[inline]
    pub(super) fn take_dirty(
        &self,
        bytes: usize,
        align: usize,
        backend: &Backend<impl System>,
    ) -> Option<Claim> {
        let mut inner = self.lock_with_room(backend.system()).ok()?;
        let extent = inner.extents.take_dirty(bytes, align)?;
        self.publish(inner, backend);
        let stale = extent.pages();
        Some(Claim { extent, stale })
    }

    /// Takes up to `count` extents of `bytes` for `each`. It makes no system call, so the caller may hold
    /// a lock.
    #[inline]
    pub(super) fn take_dirty_batch(
        &self,
        bytes: usize,
        count: usize,
        backend: &Backend<impl System>,
        mut each: impl FnMut(Record<Extent>),
    ) {
        let mut inner = self.inner.lock();
        for _ in 0..count {
            let has_room = inner.extents.records().room() >= RECORDS;
            match has_room.then(|| inner.extents.take_dirty(bytes, PAGE)) {
                Some(Some(extent)) => each(extent),
                _ => break,
            }
        }
        self.publish(inner, backend);
    }

    fn lock_maybe_with_room(&self, system: &impl System) -> (Guard<'_, Inner>, bool) {
        match self.lock_with_room(system) {
            Ok(inner) => (inner, true),
            Err(_) => (self.inner.lock(), false),
        }
    }

    /// Frees all but the first `bytes` of an extent in use, if there are records for that.
    pub(super) fn shrink(
        &self,
        extent: Record<Extent>,
        bytes: usize,
        backend: &Backend<impl System>,
    ) {
        if let Ok(mut inner) = self.lock_with_room(backend.system()) {
            let keep = Pages::at(extent.pages().start, bytes);
            inner.extents.shrink(extent, keep, State::Dirty);
            self.publish(inner, backend);
        }
    }

    /// Records that the backend has remapped an extent in use to `pages`.
    pub(super) fn relocate(
        &self,
        extent: Record<Extent>,
        pages: Pages,
        backend: &Backend<impl System>,
    ) {
        let mut inner = self.inner.lock();
        let neighbours = inner.extents.relocate(extent, pages);
        self.publish_and_unmap(inner, neighbours, backend);
    }

    /// Frees the in-use extents that `next` returns. `next` is called under the lock. There is no
    /// system call, so the caller may hold a lock too.
    #[inline]
    pub(super) fn free(
        &self,
        age: Age,
        backend: &Backend<impl System>,
        mut next: impl FnMut() -> Option<Record<Extent>>,
    ) {
        let mut inner = self.inner.lock();
        let churns = backend.usage().churns();
        let mut freed = self.freed_since(churns);
        while let Some(extent) = next() {
            freed += extent.bytes();
            inner.idle += if age == Age::Old { extent.bytes() } else { 0 };
            inner.extents.free(extent, State::Dirty, age);
        }
        self.freed.set(freed);
        self.freed_at.set(churns);
        self.publish(inner, backend);
    }

    /// The bytes freed since the heap's count of churns reached `churns`.
    #[inline]
    pub(super) fn freed_since(&self, churns: usize) -> usize {
        if self.freed_at.get() == churns {
            self.freed.get()
        } else {
            0
        }
    }

    /// For the heap checker.
    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(super) fn check(&self, backend: &Backend<crate::os::fake::Fake>) -> Vec<(Pages, State)> {
        let extents = &self.inner.lock().extents;
        assert_eq!(self.in_use(), extents.bytes(State::InUse));
        assert_eq!(self.dirty(), extents.bytes(State::Dirty));
        assert!(self.dirty() <= backend.usage().dirty.get());
        extents.check(backend.system().page_size())
    }
}
