//! The process's heap, as a separate heap sees it.

use crate::NdAlloc;
use crate::address::{Block, KIB, Pages};
use crate::entry;
use crate::meta::{SlabSource, TableMemory};
use crate::os::tools;
use crate::process::{loans, route};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

/// Small, as most heaps need few records.
const SLAB_PAGE: usize = 4 * KIB;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parent {
    Lends,
    /// Checked mode or a tool must see each block, so blocks cannot be cut from lent pages. Records
    /// are ordinary blocks, and nothing is swept.
    Watched,
}

/// Aligns records to a cache line, to avoid false sharing between threads.
fn layout_of<T>(count: usize) -> Option<Layout> {
    let layout = Layout::array::<T>(count).ok()?.align_to(64).ok()?;
    (layout.size() > 0).then_some(layout)
}

impl Parent {
    pub(super) fn find() -> Self {
        match entry::guards_blocks() || route::may_have_forwarded() {
            true => Self::Watched,
            false => Self::Lends,
        }
    }

    /// Zeroed room for `count` records.
    pub(super) fn allocate<T>(self, count: usize) -> Option<NonNull<T>> {
        let layout = layout_of::<T>(count)?;
        let block = match self {
            Self::Lends => loans::allocate_records(layout.size(), layout.align())?.as_ptr(),
            // SAFETY: `layout_of` gives no size of 0.
            Self::Watched => unsafe { NdAlloc.alloc_zeroed(layout) },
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
            match self {
                Self::Lends => loans::free(Block::from_ptr(block)),
                Self::Watched => {
                    _ = layout_of::<T>(count).map(|layout| NdAlloc.dealloc(block, layout))
                }
            }
        }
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
        // ThreadSanitizer cannot see the lock under which the table reaches the thread that frees it.
        (self.allocate(bytes)).inspect(|table: &NonNull<u8>| tools::note_release(table.as_ptr()))
    }

    unsafe fn free_table(&self, table: NonNull<u8>, bytes: usize) {
        tools::note_acquire(table.as_ptr());
        // SAFETY: it is a block from `allocate_table`, which nothing uses again.
        unsafe { self.free(table, bytes) };
    }
}
