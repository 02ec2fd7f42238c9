//! The process's heap, as a separate heap sees it.

use super::registry;
use crate::NdAlloc;
use crate::address::{KIB, Pages};
use crate::entry;
use crate::meta::{SlabSource, TableMemory};
use crate::process::extras::Extras;
use crate::process::forward;
use crate::process::lender::Lender;
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

/// Small, as most heaps need few records.
const SLAB_PAGE: usize = 4 * KIB;

/// The process's heap, or `None` if it cannot lend pages. Records are then ordinary blocks, and
/// nothing is swept.
#[derive(Clone, Copy)]
pub(super) struct Parent(Option<&'static Lender>);

/// Whether checked mode or a tool must see each block. Blocks then cannot be cut from lent pages.
fn is_watched() -> bool {
    entry::guards_blocks() || forward::may_have_blocks()
}

/// Aligns records to a cache line, to avoid false sharing between threads.
fn layout_of<T>(count: usize) -> Option<Layout> {
    let layout = Layout::array::<T>(count).ok()?.align_to(64).ok()?;
    (layout.size() > 0).then_some(layout)
}

impl Parent {
    pub(super) fn find() -> Self {
        let lender = Extras::get().map(|extras| &extras.lender);
        Self(lender.filter(|lender| !is_watched() && (lender.add_borrower)(registry::sweep)))
    }

    #[inline]
    pub(super) fn lender(self) -> Option<&'static Lender> {
        self.0
    }

    /// Zeroed room for `count` records.
    pub(super) fn allocate<T>(self, count: usize) -> Option<NonNull<T>> {
        let layout = layout_of::<T>(count)?;
        let block = match self.0 {
            Some(lender) => (lender.allocate)(layout.size(), layout.align()),
            // SAFETY: `layout_of` gives no size of 0.
            None => unsafe { NdAlloc.alloc_zeroed(layout) },
        };
        NonNull::new(block.cast())
    }

    /// # Safety
    /// It came from [`Parent::allocate`] with this `count`, and is not used again.
    pub(super) unsafe fn free<T>(self, records: NonNull<T>, count: usize) {
        let block = records.as_ptr().cast();
        // SAFETY: `allocate` got the block from this same source, with this same layout, and it is
        // not used again.
        unsafe {
            match self.0 {
                Some(lender) => (lender.free)(block),
                None => _ = layout_of::<T>(count).map(|layout| NdAlloc.dealloc(block, layout)),
            }
        }
    }

    pub(super) fn purge_dirty(self, bytes: usize) -> usize {
        self.0.map_or(0, |lender| (lender.purge_dirty)(bytes))
    }

    #[inline]
    pub(super) fn report(self, old: usize, new: usize) {
        self.0.inspect(|lender| (lender.report)(old, new));
    }

    pub(super) fn report_quietly(self, old: usize, new: usize) {
        self.0.inspect(|lender| (lender.report_quietly)(old, new));
    }
}

impl SlabSource for Parent {
    fn slab_page(&self) -> Option<Pages> {
        let start = self.allocate::<u8>(SLAB_PAGE)?;
        Some(Pages::at(start.as_ptr().expose_provenance(), SLAB_PAGE))
    }

    unsafe fn free_slab_page(&self, page: Pages) -> bool {
        // SAFETY: it is a block from `slab_page`, which nothing uses again.
        NonNull::new(page.first_block().as_ptr())
            .inspect(|&page| unsafe { self.free(page, SLAB_PAGE) });
        true
    }
}

impl TableMemory for Parent {
    fn allocate_table(&self, bytes: usize) -> Option<NonNull<u8>> {
        self.allocate(bytes)
    }

    unsafe fn free_table(&self, table: NonNull<u8>, bytes: usize) {
        // SAFETY: it is a block from `allocate_table`, which nothing uses again.
        unsafe { self.free(table, bytes) };
    }
}
