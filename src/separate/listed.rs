//! A heap that allocates each block from the process's heap, so that checked mode or an outside
//! tool sees it. It keeps a table of addresses and layouts, and destroying it frees the blocks one
//! by one.

use super::Core;
use crate::NdAlloc;
use crate::address::Block;
use crate::backend::AllocError;
use crate::entry::{self, Native};
use crate::os::tools;
use crate::process::forward;
use crate::sync::Lock;
use std::alloc::{GlobalAlloc, Layout};

/// A prime, so that aligned addresses spread evenly.
const ROWS: usize = 251;

/// The table uses the program's global allocator while locked. That cannot deadlock, because no
/// sweep visits this kind of heap.
pub(super) struct Listed(Lock<Table>);

/// A hash table: empty at first, and then [`ROWS`] rows that are each sorted by address. Valgrind
/// would report a `HashMap` as "possibly lost", and a `BTreeMap` aborts if it is refused memory.
#[derive(Default)]
struct Table(Vec<Vec<(usize, Layout)>>);

impl Table {
    fn find(&self, block: Block) -> Option<(usize, usize)> {
        let row = self.0.get(block.0 % ROWS)?;
        let index = row.binary_search_by_key(&block.0, |entry| entry.0).ok()?;
        Some((block.0 % ROWS, index))
    }

    fn insert(&mut self, block: Block, layout: Layout) -> Option<()> {
        self.0.try_reserve_exact(ROWS - self.0.len()).ok()?;
        self.0.resize_with(ROWS, Vec::new);
        let row = &mut self.0[block.0 % ROWS];
        row.try_reserve(1).ok()?;
        let index = row.partition_point(|entry| entry.0 < block.0);
        row.insert(index, (block.0, layout));
        Some(())
    }

    fn remove(&mut self, block: Block) -> Option<Layout> {
        let (row, index) = self.find(block)?;
        Some(self.0[row].remove(index).1)
    }
}

impl Listed {
    pub(super) fn new() -> Self {
        Self(Lock::new(Table::default()))
    }

    /// Locks the table. ThreadSanitizer sees the table's allocations but not our lock, so we tell
    /// it of the lock.
    fn with_table<T>(&self, work: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.0.lock();
        tools::note_acquire(self);
        let result = work(&mut table);
        tools::note_release(self);
        result
    }

    pub(super) fn size_of(&self, block: Block) -> Option<usize> {
        self.with_table(|table| {
            (table.find(block)).map(|(row, index)| table.0[row][index].1.size())
        })
    }

    pub(super) fn contains(&self, address: usize) -> bool {
        let holds =
            |&(start, layout): &(usize, Layout)| address.wrapping_sub(start) < layout.size();
        self.with_table(|table| table.0.iter().flatten().any(holds))
    }

    pub(super) fn metadata_bytes(&self) -> usize {
        let bytes = |row: &Vec<_>| size_of_val(row) + row.capacity() * size_of::<(usize, Layout)>();
        self.with_table(|table| table.0.iter().map(bytes).sum())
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
            if self
                .with_table(|table| table.insert(block, layout))
                .is_none()
            {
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
        let Some(layout) = self.with_table(|table| table.remove(block)) else {
            let has_tool = crate::os::HAS_HEAP && forward::is_always_on();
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
    /// None of its blocks is used again.
    pub(super) unsafe fn destroy(self) {
        for (start, layout) in self.with_table(std::mem::take).0.into_iter().flatten() {
            // SAFETY: it was listed, so it is a live block of this layout.
            unsafe { NdAlloc.dealloc(Block(start).as_ptr(), layout) };
        }
    }
}
