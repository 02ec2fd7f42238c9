//! Memory that the caller provides, cut into extents.
//!
//! We make no system call on this memory and keep no metadata in it. We touch it only to clear or
//! copy a block. It may lie inside another heap's block, so it has a page map of its own.

use super::parent::Parent;
use crate::address::{Block, PAGE, Pages};
use crate::extent::{Age, Extent, Extents, RECORDS, Site, State};
use crate::meta::{self, Record, Slab};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicPtr, Guard, Lock};
use std::ptr::{self, NonNull};

pub(super) struct Fixed {
    pages: Pages,
    /// For each page, a pointer to its piece, set by the same rules as in the [page
    /// map](crate::pagemap).
    map: NonNull<[AtomicPtr<()>]>,
    /// Free extents always count as dirty, because this memory is never purged.
    extents: NonNull<Lock<Extents>>,
}

impl Fixed {
    /// `pages` are whole pages.
    pub(super) fn new(pages: Pages, parent: Parent) -> Option<Self> {
        let count = pages.bytes() / PAGE;
        let map = parent.allocate(count)?;
        let Some(extents) = parent.allocate(1) else {
            // SAFETY: `map` was just allocated with this count, and nothing refers to it.
            unsafe { parent.free(map, count) };
            return None;
        };
        let fixed = Self {
            pages,
            map: NonNull::slice_from_raw_parts(map, count),
            extents,
        };
        // SAFETY: `extents` is new and sized for this value. If adding the region fails, no extent
        // has been handed out, so `fixed` can be destroyed.
        unsafe {
            extents.write(Lock::new(Extents::new()));
            let added = (fixed.lock_with_room(parent)).map(|mut all| all.add_dirty_region(pages));
            if added.flatten().is_none() {
                fixed.destroy(parent);
                return None;
            }
        }
        Some(fixed)
    }

    /// # Safety
    /// It was made with `parent`, and none of its extents is used again.
    pub(super) unsafe fn destroy(self, parent: Parent) {
        let records = std::mem::replace(self.extents().lock().records(), Slab::new());
        // SAFETY: all three came from `parent`, and only `self`, which is consumed, refers to them.
        unsafe {
            records.destroy(&parent);
            parent.free(self.extents, 1);
            parent.free(self.map.cast::<AtomicPtr<()>>(), self.map.len());
        }
    }

    pub(super) fn pages(&self) -> Pages {
        self.pages
    }

    pub(super) fn metadata_bytes(&self) -> usize {
        size_of_val(self.map()) + size_of::<Extents>() + self.extents().lock().records().bytes()
    }

    #[inline(always)]
    fn map(&self) -> &[AtomicPtr<()>] {
        // SAFETY: the map was allocated zeroed, which is all null pointers, and is freed only by
        // `destroy`.
        unsafe { self.map.as_ref() }
    }

    fn extents(&self) -> &Lock<Extents> {
        // SAFETY: `new` initialises it before any use, and only `destroy` frees it.
        unsafe { self.extents.as_ref() }
    }

    fn lock_with_room(&self, parent: Parent) -> Option<Guard<'_, Extents>> {
        meta::lock_with_room(self.extents(), Extents::records, RECORDS, &parent)
    }

    #[inline(always)]
    fn entry(&self, address: usize) -> Option<&AtomicPtr<()>> {
        self.map()
            .get(address.wrapping_sub(self.pages.start) / PAGE)
    }

    #[inline(always)]
    pub(super) fn piece(&self, block: Block) -> Option<NonNull<()>> {
        NonNull::new(self.entry(block.0)?.load(Relaxed))
    }

    pub(super) fn set_piece(&self, pages: Pages, record: Option<NonNull<()>>) {
        for entry in pages.steps(PAGE).filter_map(|address| self.entry(address)) {
            entry.store(record.map_or(ptr::null_mut(), NonNull::as_ptr), Relaxed);
        }
    }

    pub(super) fn take(
        &self,
        bytes: usize,
        align: usize,
        parent: Parent,
    ) -> Option<Record<Extent>> {
        self.lock_with_room(parent)?.take_dirty(bytes, align)
    }

    pub(super) fn give(&self, extent: Record<Extent>) {
        self.extents().lock().free(extent, State::Dirty, Age::Young);
    }

    /// Changes the length of an extent in use, if that can be done where it lies.
    pub(super) fn resize(&self, extent: Record<Extent>, bytes: usize, parent: Parent) -> bool {
        let Some(mut extents) = self.lock_with_room(parent) else {
            return false;
        };
        let Some(more @ 1..) = bytes.checked_sub(extent.bytes()) else {
            extents.shrink(extent, Pages::at(extent.pages().start, bytes), State::Dirty);
            return true;
        };
        let grown = Site::after(extent, more).map(|site| {
            let lease = extents.lease(site, more, PAGE, PAGE);
            let added = extents.keep(&lease, lease.touched);
            extents.extend(extent, added);
        });
        grown.is_some()
    }
}
