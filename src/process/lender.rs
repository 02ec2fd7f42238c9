//! What separate heaps need of the process's heap: pages, room for records, and the background thread.
//!
//! It is a table of functions, so that the separate heaps of a copy that has joined a host draw on the
//! host's heap, count against its limit, and are swept by its thread.
//!
//! No function here may be called with a lock held. The functions that give memory back never start
//! a sweep, so a sweep can call them.

use super::heaps::heap;
use super::thread::{EntryPoint, Slot};
use super::{borrowers, quietly, start, sweeper};
use crate::address::{Block, Pages};
use crate::cache::Cache;
use crate::heap::Loan;

/// Changing this makes a new version of [`Extras`](super::extras::Extras).
#[repr(C)]
pub(crate) struct Lender {
    /// At least `size` bytes, in whole pages.
    pub(crate) lend: extern "C" fn(size: usize, align: usize, zeroed: bool) -> Loan,
    /// Resizes a loan. The result replaces it, unless the result is a refusal.
    pub(crate) resize: unsafe extern "C" fn(loan: Loan, size: usize, align: usize) -> Loan,
    pub(crate) take_back: unsafe extern "C" fn(loan: Loan),
    /// Gives the memory of part of a loan to the system.
    pub(crate) purge: unsafe extern "C" fn(start: usize, bytes: usize) -> bool,
    /// Purges about `bytes` of cached memory, and returns how much was purged.
    pub(crate) purge_dirty: extern "C" fn(bytes: usize) -> usize,
    /// A zeroed block that hooks, tools and the thread's counters do not see, or null.
    pub(crate) allocate: extern "C" fn(size: usize, align: usize) -> *mut u8,
    pub(crate) free: unsafe extern "C" fn(block: *mut u8),
    /// See [`borrowers::add`].
    pub(crate) add_borrower: extern "C" fn(sweep: borrowers::Sweep) -> bool,
    /// Reports that what a borrower's sweep could return has changed from `old` to `new` bytes, and
    /// makes sure that a sweep will come. The sweep may run now, on this thread.
    pub(crate) report: extern "C" fn(old: usize, new: usize),
    /// Like `report`, but it starts no sweep, so a sweep can call it.
    pub(crate) report_quietly: extern "C" fn(old: usize, new: usize),
}

impl Lender {
    pub(crate) const fn of<D: EntryPoint>() -> Self {
        extern "C" fn report<D: EntryPoint>(old: usize, new: usize) {
            borrowers::report(old, new);
            sweeper::after_call(Some(D::slot()));
        }
        Self {
            lend: lend::<D>,
            resize: resize::<D>,
            take_back,
            purge,
            purge_dirty,
            allocate: allocate::<D>,
            free,
            add_borrower: borrowers::add,
            report: report::<D>,
            report_quietly: borrowers::report,
        }
    }
}

/// Calls `allocate` with the thread's cache.
fn new_block(
    slot: &Slot,
    allocate: impl Fn(Option<&'static Cache>) -> Option<Block>,
) -> Option<Block> {
    slot.prepare();
    borrowers::making_room(|| quietly(Some(slot), &allocate))
}

extern "C" fn allocate<D: EntryPoint>(size: usize, align: usize) -> *mut u8 {
    // SAFETY: `new_block` passes the calling thread's own cache.
    let allocate = |cache| unsafe { heap().allocate_uncounted(cache, size, align, true) };
    new_block(D::slot(), allocate).map_or(std::ptr::null_mut(), Block::as_ptr)
}

extern "C" fn lend<D: EntryPoint>(size: usize, align: usize, zeroed: bool) -> Loan {
    // SAFETY: `new_block` passes the calling thread's own cache, and the block is a new extent.
    unsafe {
        let allocate = |cache| heap().allocate_extent(cache, size, align, zeroed);
        let block = new_block(D::slot(), allocate);
        block.map_or(Loan::REFUSED, |block| heap().lend(block))
    }
}

unsafe extern "C" fn resize<D: EntryPoint>(loan: Loan, size: usize, align: usize) -> Loan {
    let slot = D::slot();
    // SAFETY: the caller owns `loan`. We recall it as a block, and lend out again either the
    // resized block or, on failure, the old one.
    unsafe {
        let old = heap().recall(loan);
        let resize = |cache| heap().reallocate_extent(cache, old, size, align);
        let new = new_block(slot, resize);
        let lent = heap().lend(new.unwrap_or(old));
        new.map_or(Loan::REFUSED, |_| lent)
    }
}

unsafe extern "C" fn take_back(loan: Loan) {
    // SAFETY: the caller gives up a loan from `lend` or `resize`, and `recall` turns it back into a
    // block of this heap.
    unsafe { free(heap().recall(loan).as_ptr()) }
}

unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: the caller gives up a block of this heap.
    let free = |_| unsafe { heap().free_uncounted(None, Block::from_ptr(block)) };
    quietly(Slot::current(), free);
}

unsafe extern "C" fn purge(start: usize, bytes: usize) -> bool {
    // SAFETY: the caller has these whole pages to itself, and does not need their contents.
    unsafe { heap().purge_lent(Pages::at(start, bytes)) }
}

extern "C" fn purge_dirty(bytes: usize) -> usize {
    start::start();
    quietly(Slot::current(), |_| heap().purge_dirty(bytes))
}
