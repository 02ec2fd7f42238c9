//! An arena's page heap: its extents under one lock, and the way between them and the backend.
//!
//! Whatever needs a system call goes in four steps: make the pages busy, unlock, call, and lock again.

use crate::address::{HUGE_PAGE, MIB, PAGE, Pages};
use crate::backend::{AllocError, Backend, Mark, is_filled};
use crate::extent::{Age, Extent, Extents, Lease, Order, RECORDS, Site, State};
use crate::meta::{self, Record};
use crate::os::System;
use crate::policy::{
    Evidence, HUGE_ON_TRUST, Kind, LARGEST_GUESS, PURGE_SLICE, REMAPPED, SMALL_HEAP,
};
use crate::sync::{Counter, Guard, Lock, constructor};

/// Pages that have been taken.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) extent: Record<Extent>,
    /// Outside this, the extent is zero.
    pub(super) stale: Pages,
}

/// What one step of purging did.
pub(super) struct Purged {
    /// Bytes that are no longer dirty.
    pub(super) dealt_with: usize,
    /// Bytes that the system took.
    pub(super) returned: usize,
}

struct Inner {
    extents: Extents,
    /// The least that has been dirty since the last sweep: this much has lain unused throughout. An age on
    /// each extent would not do, as a busy block would renew all that it merges with.
    idle: usize,
    evidence: [Evidence; Kind::COUNT],
}

pub(super) struct PageHeap {
    inner: Lock<Inner>,
    /// Copies of the extents' figures, which can be read without the lock.
    in_use: Counter,
    dirty: Counter,
    dirty_mark: Mark,
    /// Bytes freed lately, up to about a huge page.
    freed: Counter,
}

impl PageHeap {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                inner: Lock::new(Inner {
                    extents: Extents::new(),
                    idle: 0,
                    evidence: [Evidence::NONE; _],
                }),
                in_use: Counter::new(),
                dirty: Counter::new(),
                dirty_mark: Mark::new(),
                freed: Counter::new(),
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

    /// Takes `bytes` that may be partly or wholly clean, and reserves a region if it must.
    pub(super) fn take_fresh(
        &self,
        arena: u8,
        bytes: usize,
        align: usize,
        kind: Kind,
        backend: &Backend<impl System>,
    ) -> Result<Claim, AllocError> {
        let (system, room) = (backend.system(), bytes + align.saturating_sub(PAGE));
        let inner = self.lock_with_room(system)?;
        if let Some(site) = inner.extents.find(room) {
            return self.claim(inner, site, bytes, align, kind, backend);
        }
        let mapped = inner.extents.mapped();
        drop(inner);
        // Otherwise one small survivor could pin the addresses of each large region.
        self.unmap_holes(REMAPPED, self.in_use().max(LARGEST_GUESS), backend);
        let region = backend.reserve(room, mapped).ok_or(AllocError::System)?;
        if let Ok(mut inner) = self.lock_with_room(system)
            && let Some(site) = inner.extents.add_region(region, arena)
        {
            return self.claim(inner, site, bytes, align, kind, backend);
        }
        // SAFETY: nothing knows of the region.
        unsafe { backend.unmap(region) };
        Err(AllocError::System)
    }

    fn claim(
        &self,
        mut inner: Guard<Inner>,
        site: Site,
        bytes: usize,
        align: usize,
        kind: Kind,
        backend: &Backend<impl System>,
    ) -> Result<Claim, AllocError> {
        let system = backend.system();
        let lease = inner.extents.lease(site, bytes, align, system.page_size());
        let mut evidence = inner.evidence[kind as usize];
        self.publish(inner, backend);

        let prepared = self.prepare(&lease, kind, &mut evidence, backend);
        let (mut inner, has_room) = self.lock_maybe_with_room(system);
        inner.evidence[kind as usize] = evidence;
        match prepared {
            Ok(resident) if has_room => {
                let (extent, stale) = (inner.extents.keep(&lease, resident), lease.stale);
                self.publish(inner, backend);
                Ok(Claim { extent, stale })
            }
            _ => {
                if let Ok(resident) = prepared {
                    drop(inner);
                    backend.unprepare(
                        resident,
                        lease.fresh + resident.bytes() - lease.touched.bytes(),
                    );
                    inner = self.inner.lock();
                }
                let extent = inner.extents.put_back(&lease);
                self.publish_and_unmap(inner, [Some(extent), None], backend);
                Err(prepared.err().unwrap_or(AllocError::System))
            }
        }
    }

    /// Counts and commits the clean part of a lease, and asks for huge pages where they are earned. The
    /// result is all that becomes resident when the wanted pages are touched.
    fn prepare(
        &self,
        lease: &Lease,
        kind: Kind,
        evidence: &mut Evidence,
        backend: &Backend<impl System>,
    ) -> Result<Pages, AllocError> {
        let (usage, huge_pages) = (backend.usage(), backend.huge_pages());
        if lease.clean.is_empty() {
            return Ok(lease.touched);
        }
        usage.charge(lease.fresh)?;
        (backend.commit(lease.clean)).inspect_err(|_| usage.uncharge(lease.fresh))?;

        let chunks = (lease.wide.inner(HUGE_PAGE)).overlap(lease.clean.outer(HUGE_PAGE));
        if chunks.is_empty() || !huge_pages.are_allowed() {
            return Ok(lease.touched);
        }
        let block = lease.touched.overlap(lease.clean);
        if kind == Kind::Shared && self.in_use() < SMALL_HEAP && usage.resident() < HUGE_ON_TRUST {
            evidence.take_sample(chunks);
            return Ok(lease.touched);
        }
        let huge = huge_pages.choose(evidence, kind, [block, chunks], backend.system());
        // What the block leaves of its huge pages is cached for the next, if the limits allow.
        let mut resident = lease.touched.hull(huge);
        let rest = resident.bytes() - lease.touched.bytes();
        if usage.cache_limit() < 2 * HUGE_PAGE || usage.charge(rest).is_err() {
            resident = lease.touched;
        }
        huge_pages.ask(huge.overlap(resident), backend.map(), backend.system());
        Ok(resident)
    }

    fn lock_maybe_with_room(&self, system: &impl System) -> (Guard<'_, Inner>, bool) {
        match self.lock_with_room(system) {
            Ok(inner) => (inner, true),
            Err(_) => (self.inner.lock(), false),
        }
    }

    /// Grows an extent in use by `bytes`, if they are free right after it.
    pub(super) fn grow(
        &self,
        extent: Record<Extent>,
        bytes: usize,
        backend: &Backend<impl System>,
    ) -> Result<bool, AllocError> {
        let inner = self.lock_with_room(backend.system())?;
        let Some(site) = Site::after(extent, bytes) else {
            return Ok(false);
        };
        let kind = Kind::of(bytes, false);
        let added = self.claim(inner, site, bytes, PAGE, kind, backend)?;
        self.inner.lock().extents.extend(extent, added.extent);
        Ok(true)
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

    /// Frees the extents that `next` gives, which are in use. It is called under the lock. There is no
    /// system call, so the caller may hold a lock too.
    #[inline]
    pub(super) fn free(
        &self,
        age: Age,
        backend: &Backend<impl System>,
        mut next: impl FnMut() -> Option<Record<Extent>>,
    ) {
        let mut inner = self.inner.lock();
        while let Some(extent) = next() {
            if self.freed.get() < HUGE_PAGE {
                self.freed.set(self.freed.get() + extent.bytes());
            }
            inner.idle += if age == Age::Old { extent.bytes() } else { 0 };
            inner.extents.free(extent, State::Dirty, age);
        }
        self.publish(inner, backend);
    }

    /// Whether a fair amount has been freed since this last said so.
    pub(super) fn has_been_freeing(&self) -> bool {
        self.freed.get() >= HUGE_PAGE && self.freed.swap(0) > 0
    }

    /// Purges up to about `bytes` of one extent. `None` if no extent suits `order`.
    pub(super) fn purge(
        &self,
        bytes: usize,
        order: Order,
        backend: &Backend<impl System>,
    ) -> Option<Purged> {
        let (system, usage) = (backend.system(), backend.usage());
        let (mut inner, can_cut) = self.lock_maybe_with_room(system);
        let bytes = bytes.min(16 * PURGE_SLICE);
        let begun = (inner.extents).begin_purge(bytes, order, system.page_size(), can_cut)?;
        // Uncounted at once, so that nobody at the limit has to wait for this purge.
        usage.uncharge(begun.map_or(0, |extent| extent.bytes()));
        let pages = begun.map_or(Pages::NONE, |extent| extent.pages());
        let samples = inner.evidence.map(|evidence| evidence.sample_within(pages));
        self.publish(inner, backend);
        for (kind, sample) in samples.into_iter().enumerate() {
            if let Some(was_filled) = sample.map(|sample| is_filled(sample, system)) {
                self.inner.lock().evidence[kind].judge(was_filled);
            }
        }
        let (dealt_with, returned) = match begun {
            Err(bytes) => (bytes, 0),
            Ok(extent) => {
                let bytes = extent.bytes();
                // SAFETY: the extent was free, and nobody can take it while it is busy.
                let (state, returned) = match unsafe { backend.make_clean(extent.pages()) } {
                    true => (State::Clean, bytes),
                    false => (State::Unpurgeable, 0),
                };
                usage.overcharge(bytes - returned);
                let mut inner = self.inner.lock();
                let merged = inner.extents.free(extent, state, Age::Old);
                self.publish_and_unmap(inner, [Some(merged), None], backend);
                (bytes, returned)
            }
        };
        Some(Purged {
            dealt_with,
            returned,
        })
    }

    pub(super) fn reset_mark(&self, backend: &Backend<impl System>) {
        backend.usage().dirty.reset(&self.dirty_mark, &self.dirty);
    }

    /// As [`PageHeap::publish`], and then unmaps those of `extents` that are empty regions. Such a region
    /// still counts against `ulimit -v`, and can make `fork` fail.
    fn publish_and_unmap(
        &self,
        mut inner: Guard<Inner>,
        extents: [Option<Record<Extent>>; 2],
        backend: &Backend<impl System>,
    ) {
        let empty = extents.map(|extent| inner.extents.take_empty_region(extent?));
        self.publish(inner, backend);
        for region in empty.into_iter().flatten() {
            self.unmap(region, backend);
        }
    }

    /// `extent` is busy, and was clean.
    fn unmap(&self, extent: Record<Extent>, backend: &Backend<impl System>) -> bool {
        // SAFETY: nobody can take the pages while they are busy, and on success the record goes too.
        unsafe {
            let unmapped = backend.unmap(extent.pages());
            let extents = &mut self.inner.lock().extents;
            match unmapped {
                true => extents.remove(extent),
                false => _ = extents.free(extent, State::Clean, Age::Old),
            }
            unmapped
        }
    }

    /// Unmaps clean extents of at least `smallest` bytes, largest first, until `kept` bytes are left.
    fn unmap_holes(&self, smallest: usize, kept: usize, backend: &Backend<impl System>) {
        let next = || {
            let extents = &mut self.inner.lock().extents;
            (extents.bytes(State::Clean) > kept).then(|| extents.take_hole(smallest))?
        };
        while next().is_some_and(|hole| self.unmap(hole, backend)) {}
    }

    /// Gives up the addresses of clean extents, for when the system has no more. Small ones are not worth
    /// splitting a mapping for.
    pub(super) fn unmap_clean(&self, backend: &Backend<impl System>) {
        self.unmap_holes(MIB, 0, backend);
    }

    /// The bytes that a sweep should purge: those that lay idle since the last, or else all.
    pub(super) fn begin_sweep(&self, everything: bool, backend: &Backend<impl System>) -> usize {
        let mut inner = self.inner.lock();
        if everything {
            inner.extents.retry_unpurgeable();
        }
        let idle = inner.idle;
        self.publish(inner, backend);
        if everything { usize::MAX } else { idle }
    }

    /// Returns unused records, and starts a new period.
    pub(super) fn end_sweep(&self, backend: &Backend<impl System>) {
        meta::shrink(
            &self.inner,
            |inner| inner.extents.records(),
            backend.system(),
        );
        let mut inner = self.inner.lock();
        inner.idle = self.dirty();
        for evidence in &mut inner.evidence {
            evidence.forget_beyond(self.in_use());
        }
        drop(inner);
        self.reset_mark(backend);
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
