//! Takes pages that may be clean: leases them, has the backend prepare them, and keeps them.

use super::{Claim, Inner, PageHeap};
use crate::address::{HUGE_PAGE, PAGE, Pages};
use crate::backend::{AllocError, Backend};
use crate::extent::{Extent, Lease, Site};
use crate::meta::Record;
use crate::os::System;
use crate::policy::{CLEAN_KEPT, Evidence, HUGE_ON_TRUST, Kind, LARGE_HOLE, SMALL_HEAP};
use crate::sync::Guard;

impl PageHeap {
    /// Takes `bytes` that may be partly or wholly clean, and reserves a region if it must.
    pub(in crate::arena) fn take_fresh(
        &self,
        arena: u8,
        bytes: usize,
        align: usize,
        kind: Kind,
        backend: &Backend<impl System>,
    ) -> Result<Claim, AllocError> {
        let (system, room) = (backend.system(), bytes + align.saturating_sub(PAGE));
        let inner = self.lock_with_room(system)?;
        if let Some(site) = inner.extents.find(bytes, align) {
            return self.claim(inner, site, bytes, align, kind, backend);
        }
        let mapped = inner.extents.mapped();
        drop(inner);
        self.unmap_holes(LARGE_HOLE, self.in_use().max(CLEAN_KEPT), backend);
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

    /// Counts and commits the clean part of a lease, and asks for huge pages where the evidence
    /// supports them. Returns all the pages that become resident when the wanted pages are touched.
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
        // Huge pages can be filled faster than scattered ones can be purged, which would raise the peak.
        let huge = match usage.is_far_over_cache_limit() {
            true => Pages::at(chunks.start, 0),
            false => huge_pages.choose(evidence, kind, [block, chunks], backend.system()),
        };
        // The rest of the block's huge pages becomes dirty memory for later blocks, if the limits allow.
        let mut resident = lease.touched.hull(huge);
        let rest = resident.bytes() - lease.touched.bytes();
        let has_room = usage.resident() + rest <= usage.limit();
        if usage.cache_limit() < 2 * HUGE_PAGE || !has_room || usage.charge(rest).is_err() {
            resident = lease.touched;
        }
        huge_pages.ask(huge.overlap(resident), backend.map(), backend.system());
        if kind != Kind::Shared
            && huge_pages.watch(Pages::between(huge.end, block.end), backend.map())
        {
            backend.summons.set(1);
        }
        Ok(resident)
    }

    /// Grows an extent in use by `bytes`, if they are free right after it.
    pub(in crate::arena) fn grow(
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
}
