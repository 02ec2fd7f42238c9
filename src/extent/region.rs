//! Address space: maps regions, moves them and unmaps them.
//!
//! Regions are few, since a mapping for each block would run into `vm.max_map_count`. The address map
//! forgets addresses before the system does, because someone else's `mmap` may get them at once.

use super::policy::Refusal;
use super::pool::{Age, Extent, Pool, State, chain};
use super::{Space, Usage};
use crate::address::{HUGE_PAGE, MIB, round_up};
use crate::os::System;
use crate::record::Record;
use crate::sync::MODEL;

/// The first region is all that a small program needs.
const MIN_REGION: usize = 4 * MIB;

/// A region is at most this much larger than the request that it is mapped for.
const MAX_SPARE: usize = 1024 * MIB;

/// Clean extents of this size are unmapped before a new region is mapped, while they add up to more than
/// the heap holds and than [`SPARE_ADDRESSES`]. Otherwise one small survivor could pin each large region.
const LARGE_HOLE: usize = 16 * MIB;
const SPARE_ADDRESSES: usize = 256 * MIB;

/// How large a region to ask for first. Regions grow with the heap, and leave room for the next few
/// blocks like this one, since extents merge only within a region.
fn region_size(bytes: usize, mapped: usize, scarce: bool) -> usize {
    let spare = if scarce {
        mapped / 16
    } else {
        (mapped / 2).max(2 * bytes)
    };
    round_up(bytes + spare.min(MAX_SPARE), HUGE_PAGE).max(MIN_REGION)
}

impl Pool {
    /// Maps a clean extent of at least `bytes`. The caller has reserved a record.
    #[cold]
    pub(super) fn add_region(
        &mut self,
        bytes: usize,
        usage: Usage,
        space: &Space<impl System>,
    ) -> Result<Record<Extent>, Refusal> {
        self.unmap_holes(LARGE_HOLE, self.books.held().max(SPARE_ADDRESSES), space);
        let Space { system, map } = space;
        let least = round_up(bytes, system.page_size());
        let first_try = if usage == Usage::Growing || MODEL {
            least
        } else {
            region_size(least, self.books.mapped(), system.address_space_is_scarce())
        };
        let smaller = |&size: &usize| {
            (size > least).then(|| round_up(size / 2, system.page_size()).max(least))
        };
        let pages =
            std::iter::successors(Some(first_try), smaller).find_map(|size| system.map(size));
        let pages = pages.ok_or(Refusal::System)?;

        let covered = map.cover(pages, system);
        let Some(extent) =
            covered.and_then(|()| self.records.insert(Extent::new(pages, State::Clean)))
        else {
            // SAFETY: nothing knows of these pages.
            unsafe { system.unmap(pages) };
            return Err(Refusal::System);
        };
        map.set_owned(pages, true);
        self.list(extent, State::Clean, Age::Young);
        Ok(extent)
    }

    /// Unmaps clean extents of at least `smallest` bytes, largest first, until `kept` bytes are left.
    pub(super) fn unmap_holes(&mut self, smallest: usize, kept: usize, space: &Space<impl System>) {
        let largest = |pool: &Self| pool.clean.largest().next();
        while self.books.clean > kept
            && let Some(clean) = largest(self).filter(|clean| clean.bytes() >= smallest)
            && self.unmap(clean, space)
        {}
    }

    /// Unmaps a clean extent, which may cut its region in two. It is gone if this succeeds.
    pub(super) fn unmap(&mut self, extent: Record<Extent>, space: &Space<impl System>) -> bool {
        let pages = extent.pages();
        space.map.set_owned(pages, false);
        // SAFETY: the extent is free, and leaves the books below.
        if !unsafe { space.system.unmap(pages) } {
            space.map.set_owned(pages, true);
            return false;
        }
        self.unlist(extent);
        chain(extent.before.get(), None);
        chain(None, extent.after.get());
        // SAFETY: it is in no list and has no neighbours, and callers drop their copy.
        unsafe { self.records.remove(extent) };
        true
    }

    /// Grows a large block to `bytes` by moving its pages rather than their contents. That would leave
    /// a hole in a shared region, so only a block that is alone in its own can be.
    pub(super) fn remap(
        &mut self,
        extent: Record<Extent>,
        bytes: usize,
        space: &Space<impl System>,
    ) -> Option<()> {
        let Space { system, map } = space;
        let (mut last, block) = (extent, extent.pages());
        while let Some(after) = last.after.get() {
            last = Some(after).filter(|after| after.is_free())?;
        }
        let region = block.hull(last.pages());
        if extent.before.get().is_some() || region.bytes() >= bytes {
            return None;
        }

        // `mremap` takes one mapping, and advice has split this one.
        self.advice.withdraw(region, space);
        map.set_large(block.first_block(), None);
        map.set_owned(region, false);
        // SAFETY: the block's owner is the caller, who goes on with the new address; the rest is free.
        let new = map.cover_unknown(bytes, system, || unsafe { system.remap(region, bytes) });

        let pages = new.unwrap_or(block);
        map.set_owned(new.unwrap_or(region), true);
        map.set_large(pages.first_block(), Some(extent.erase()));
        self.unlist(extent);
        while let Some(after) = extent.after.get().filter(|_| new.is_some()) {
            self.unlist(after);
            self.absorb(extent, after);
        }
        extent.pages.set(pages);
        self.list(extent, State::InUse, Age::Young);
        if self.books.huge_pages {
            self.advice.ask(pages, space);
        }
        new.map(drop)
    }
}
