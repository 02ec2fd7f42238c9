//! Pages that the heap lends to a separate heap.
//!
//! A loan is a medium or large block that has been taken out of the page map. So it counts against the
//! limit like any other, and a free of an address in it is found to be invalid.

use super::MainHeap;
use crate::address::{Block, Pages};
use crate::backend::Deadline;
use crate::cache::Cache;
use crate::class::{Class, MAX_SMALL};
use crate::extent::Order;
use crate::os::System;
use crate::pagemap::Large;

#[derive(Clone, Copy)]
pub(crate) struct Loan {
    start: usize,
    bytes: usize,
    entry: Large,
}

impl Loan {
    pub(crate) fn pages(self) -> Pages {
        Pages::at(self.start, self.bytes)
    }
}

impl<S: System> MainHeap<S> {
    /// A block that is an extent of its own, however small.
    ///
    /// # Safety
    /// The caller owns `cache`.
    pub(crate) unsafe fn allocate_extent(
        &self,
        cache: Option<&Cache>,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Option<Block> {
        let attempt = || (self.arenas().large()).allocate(self.home(cache)?, size, align, zeroed);
        // SAFETY: the caller owns the cache, and each attempt gives a new block of `size` bytes or more.
        unsafe { self.allocate_by(cache, size, zeroed, attempt) }
    }

    /// As [`MainHeap::reallocate`], for a block that is an extent of its own and is to remain one.
    ///
    /// # Safety
    /// As for [`MainHeap::reallocate`].
    pub(crate) unsafe fn reallocate_extent(
        &self,
        cache: Option<&Cache>,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        let (old_size, size) = (self.page_map().large_size(block), size.max(MAX_SMALL + 1));
        // SAFETY: the caller owns the cache and the block, and neither size is small.
        unsafe { self.reallocate_large(cache, block, old_size, size, align) }
    }

    /// Takes a block that is an extent of its own out of the page map. It takes no lock.
    ///
    /// # Safety
    /// The caller owns the block.
    pub(crate) unsafe fn lend(&self, block: Block) -> Loan {
        let loan = Loan {
            start: block.0,
            bytes: self.page_map().large_size(block),
            entry: self.large_entry(block),
        };
        self.page_map().set_large(loan.pages(), None);
        loan
    }

    /// Undoes [`MainHeap::lend`]. The block has no class, so its free goes straight to its arena.
    ///
    /// # Safety
    /// The loan is this heap's, and the caller gives it up.
    pub(crate) unsafe fn recall(&self, loan: Loan) -> Block {
        (self.page_map()).set_large(loan.pages(), Some((loan.entry, Class::NONE)));
        Block(loan.start)
    }

    /// Gives the memory of part of a loan to the system. It takes no lock.
    ///
    /// # Safety
    /// The caller has these whole pages to itself, and does not need their contents.
    pub(crate) unsafe fn purge_lent(&self, pages: Pages) -> bool {
        // SAFETY: the caller has these whole pages to itself, and does not need their contents.
        unsafe { self.backend().purge(pages) }
    }

    /// Purges about `bytes` of dirty memory, and says how many the system took.
    pub(crate) fn purge_dirty(&self, bytes: usize) -> usize {
        let returned = self.arenas().purge(bytes, Order::Largest, Deadline::Never);
        self.arenas().reset_marks();
        returned
    }
}
