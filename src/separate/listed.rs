//! A heap that allocates each block from the process's heap, so that checked mode or an outside
//! tool sees it. It keeps a table of addresses and layouts, and destroying it frees the blocks one
//! by one.

use super::Core;
use super::parent::Parent;
use crate::NdAlloc;
use crate::address::Block;
use crate::backend::AllocError;
use crate::entry::{self, Native};
use crate::meta::AddressTable;
use crate::os::tools;
use crate::process::{forward, route};
use crate::sync::{Guard, Lock};
use std::alloc::{GlobalAlloc, Layout};

pub(super) struct Listed(Lock<AddressTable<Layout>>);

impl Listed {
    pub(super) fn new() -> Self {
        Self(Lock::new(AddressTable::new()))
    }

    /// Runs `work` on the locked table. ThreadSanitizer sees the table's memory but not our lock, so
    /// we tell it of the lock.
    fn with<T>(
        &self,
        mut table: Guard<AddressTable<Layout>>,
        work: impl FnOnce(&mut AddressTable<Layout>) -> T,
    ) -> T {
        tools::note_acquire(self);
        let result = work(&mut table);
        tools::note_release(self);
        result
    }

    fn with_table<T>(&self, work: impl FnOnce(&mut AddressTable<Layout>) -> T) -> T {
        self.with(self.0.lock(), work)
    }

    pub(super) fn size_of(&self, block: Block) -> Option<usize> {
        self.with_table(|table| Some(table.get(block.0)?.size()))
    }

    pub(super) fn contains(&self, address: usize) -> bool {
        let holds = |(start, layout): (usize, Layout)| address.wrapping_sub(start) < layout.size();
        self.with_table(|table| table.get(address).is_some() || table.iter().any(holds))
    }

    pub(super) fn metadata_bytes(&self) -> usize {
        self.with_table(|table| table.bytes())
    }

    pub(super) fn allocate(
        &self,
        heap: &Core,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<Block, AllocError> {
        let layout = Layout::from_size_align(size.max(1), align).or(Err(AllocError::Impossible))?;
        // SAFETY: `layout` has a non-zero size. A block that could not be listed is freed before
        // anything refers to it.
        heap.charged(layout.size(), || unsafe {
            let block = match zeroed {
                true => NdAlloc.alloc_zeroed(layout),
                false => NdAlloc.alloc(layout),
            };
            let block = Some(Block::from_ptr(block)).filter(|_| !block.is_null())?;
            let table = AddressTable::lock_with_room(&self.0, |table| table, &heap.parent);
            if (self.with(table, |table| table.insert(block.0, layout))).is_none() {
                NdAlloc.dealloc(block.as_ptr(), layout);
                return None;
            }
            heap.large.add(layout.size());
            Some(block)
        })
    }

    /// # Safety
    /// If the block is this heap's, the caller gives it up.
    pub(super) unsafe fn free(&self, heap: &Core, block: Block) {
        let Some(layout) = self.with_table(|table| table.remove(block.0)) else {
            let has_tool = crate::os::HAS_HEAP && route::always_forwards();
            if !has_tool || forward::owns(block.as_ptr()) {
                heap.bad_pointer(block);
            }
            // SAFETY: the pointer is not a live block of ours, so it is forwarded to the tool,
            // which reports where it was freed before.
            return unsafe { entry::free::<Native>(block.as_ptr()) };
        };
        heap.large.sub(layout.size());
        heap.usage.uncharge(layout.size());
        // SAFETY: it was listed, so it is a live block of this layout, which the caller gives up.
        unsafe { NdAlloc.dealloc(block.as_ptr(), layout) };
    }

    /// # Safety
    /// Its heap has this parent, and none of its blocks is used again.
    pub(super) unsafe fn destroy(self, parent: Parent) {
        let table = self.with_table(|table| std::mem::replace(table, AddressTable::new()));
        // SAFETY: each entry is a live block of its layout, and the table grew from `parent`.
        unsafe {
            for (start, layout) in table.iter() {
                NdAlloc.dealloc(Block(start).as_ptr(), layout);
            }
            table.destroy(&parent);
        }
    }
}
