//! Gives a page heap's free pages, addresses and records back to the system.

use super::{Inner, PageHeap};
use crate::address::Pages;
use crate::backend::{Backend, percent_touched};
use crate::extent::{Age, Extent, Order, State};
use crate::meta::{self, Record};
use crate::os::{System, Touch};
use crate::pagemap::ChunkFlag;
use crate::sync::Guard;

/// What one step of purging did.
pub(in crate::arena) struct Purged {
    /// Bytes that are no longer dirty.
    pub(in crate::arena) dealt_with: usize,
    /// Bytes that the system took.
    pub(in crate::arena) returned: usize,
}

impl PageHeap {
    /// Purges up to about `bytes` of one extent. `None` if no extent suits `order`.
    pub(in crate::arena) fn purge(
        &self,
        bytes: usize,
        order: Order,
        backend: &Backend<impl System>,
    ) -> Option<Purged> {
        let (system, usage) = (backend.system(), backend.usage());
        let (mut inner, can_cut) = self.lock_maybe_with_room(system);
        let is_huge = |address| backend.map().has_flag(address, ChunkFlag::Huge);
        let begun =
            (inner.extents).begin_purge(bytes, order, system.page_size(), can_cut, is_huge)?;
        // Uncharge before the purge, so that a thread at the memory limit does not have to wait for it.
        usage.uncharge(begun.map_or(0, |extent| extent.bytes()));
        let pages = begun.map_or(Pages::NONE, |extent| extent.pages());
        if order == Order::Oldest {
            inner.idle = inner.idle.saturating_sub(pages.bytes());
        }
        let samples = inner.evidence.map(|evidence| evidence.sample_within(pages));
        self.publish(inner, backend);
        for (kind, sample) in samples.into_iter().enumerate() {
            if let Some(percent) =
                sample.map(|sample| percent_touched(sample, Touch::Written, system))
            {
                self.inner.lock().evidence[kind].judge(percent);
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

    /// Frees an extent in use that may be partly decommitted, and so must become clean and not
    /// dirty. If the system refuses to make it clean, the extent stays in use.
    ///
    /// # Safety
    /// The caller gives up the extent, which is made of whole system pages.
    pub(in crate::arena) unsafe fn discard(
        &self,
        extent: Record<Extent>,
        backend: &Backend<impl System>,
    ) {
        // SAFETY: nobody else can take the pages while they count as in use.
        if unsafe { backend.make_clean(extent.pages()) } {
            backend.usage().uncharge(extent.bytes());
            let mut inner = self.inner.lock();
            let merged = inner.extents.free(extent, State::Clean, Age::Old);
            self.publish_and_unmap(inner, [Some(merged), None], backend);
        }
    }

    pub(in crate::arena) fn reset_mark(&self, backend: &Backend<impl System>) {
        backend.usage().dirty.reset(&self.dirty_mark, &self.dirty);
    }

    /// As [`PageHeap::publish`], and then unmaps those of `extents` that are worth it. Even an empty
    /// region can make `fork` fail.
    pub(super) fn publish_and_unmap(
        &self,
        mut inner: Guard<Inner>,
        extents: [Option<Record<Extent>>; 2],
        backend: &Backend<impl System>,
    ) {
        let scarce = backend.usage().addresses_are_limited();
        let empty = extents.map(|extent| inner.extents.take_to_unmap(extent?, scarce));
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
    pub(in crate::arena) fn unmap_holes(
        &self,
        smallest: usize,
        kept: usize,
        backend: &Backend<impl System>,
    ) {
        let next = || {
            let extents = &mut self.inner.lock().extents;
            (extents.bytes(State::Clean) > kept).then(|| extents.take_hole(smallest))?
        };
        while backend.system().unmaps_parts()
            && next().is_some_and(|hole| self.unmap(hole, backend))
        {}
    }

    /// The bytes that a sweep should purge: those that lay idle since the last, or else all.
    pub(in crate::arena) fn to_sweep(
        &self,
        everything: bool,
        backend: &Backend<impl System>,
    ) -> usize {
        let mut inner = self.inner.lock();
        if everything {
            inner.extents.retry_unpurgeable();
        }
        let idle = inner.idle;
        self.publish(inner, backend);
        if everything { usize::MAX } else { idle }
    }

    /// Returns unused records, and starts a new period.
    pub(in crate::arena) fn end_sweep(&self, backend: &Backend<impl System>) {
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
}
