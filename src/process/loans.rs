//! What separate heaps need of the process's heap: pages, room for records, and sweeps.
//!
//! No function here may be called with a lock held. None starts a sweep but [`ask_for_sweep`], so a
//! sweep can call the others.

use super::calls::making_room;
use super::route::heap;
use super::start::start;
use super::thread::{EntryPoint, Native, ThreadSlot, with_cache};
use super::{attach, sweeper};
use crate::address::Block;
use crate::cache::Cache;
use crate::heap::Loan;

pub(crate) use super::sweeper::{IN_SEPARATE_HEAPS, SWEEP_SEPARATE_HEAPS};

/// Calls `allocate` with the thread's cache.
fn new_block(allocate: impl Fn(Option<&'static Cache>) -> Option<Block>) -> Option<Block> {
    if start() {
        attach::to_own_heap(Native::slot());
    }
    making_room(|| with_cache(Some(Native::slot()), &allocate))
}

/// A zeroed block that hooks, tools and the thread's counters do not see.
pub(crate) fn allocate_records(size: usize, align: usize) -> Option<Block> {
    // SAFETY: `new_block` passes the calling thread's own cache.
    new_block(|cache| unsafe { heap().allocate_uncounted(cache, size, align, true) })
}

/// # Safety
/// The caller gives up a block of this heap.
pub(crate) unsafe fn free(block: Block) {
    // SAFETY: the caller gives the block up, and we pass no cache.
    with_cache(ThreadSlot::current(), |_| unsafe {
        heap().free_uncounted(None, block)
    });
}

/// At least `size` bytes, in whole pages.
pub(crate) fn borrow(size: usize, align: usize, zeroed: bool) -> Option<Loan> {
    // SAFETY: `new_block` passes the calling thread's own cache, and the block is a new extent.
    unsafe {
        let block = new_block(|cache| heap().allocate_extent(cache, size, align, zeroed))?;
        Some(heap().lend(block))
    }
}

/// # Safety
/// The caller owns the loan, and gives it up on success.
pub(crate) unsafe fn resize(loan: Loan, size: usize, align: usize) -> Option<Loan> {
    // SAFETY: we recall the loan as a block, and lend out again either the resized block or, on
    // failure, the old one.
    unsafe {
        let old = heap().recall(loan);
        let new = new_block(|cache| heap().reallocate_extent(cache, old, size, align));
        new.and(Some(heap().lend(new.unwrap_or(old))))
    }
}

/// # Safety
/// The caller gives the loan up.
pub(crate) unsafe fn give_back(loan: Loan) {
    // SAFETY: `recall` turns the loan back into a block of this heap.
    unsafe { free(heap().recall(loan)) }
}

/// Makes sure that a sweep will return what is cached. The sweep may run now, on this thread.
#[inline]
pub(crate) fn ask_for_sweep(slot: &ThreadSlot) {
    sweeper::after_call(Some(slot));
}
