//! The workloads on the least that an allocator can do: a free list per thread and size, which
//! never gives anything back. It marks the limit for small blocks.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

const STEP: usize = 16;
const LARGEST: usize = 1024;

thread_local! {
    /// The first word of a free block points to the next.
    static HEADS: [Cell<*mut u8>; LARGEST / STEP + 1] =
        const { [const { Cell::new(null_mut()) }; _] };
}

struct BareList;

fn list_for(layout: Layout) -> Option<usize> {
    (layout.size() <= LARGEST && layout.align() <= STEP).then(|| layout.size().div_ceil(STEP))
}

/// Out of line, so that the fast path needs no stack frame.
#[cold]
#[inline(never)]
fn new_block(list: usize) -> *mut u8 {
    // SAFETY: no request has size 0, so `list` is from 1 to `LARGEST / STEP`.
    unsafe { System.alloc(Layout::from_size_align_unchecked(list * STEP, STEP)) }
}

// SAFETY: a block is on at most one list, whose blocks all fit every layout that maps to it.
unsafe impl GlobalAlloc for BareList {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(list) = list_for(layout) else {
            // SAFETY: our caller's promises are those that `System` needs.
            return unsafe { System.alloc(layout) };
        };
        HEADS.with(|heads| {
            let block = heads[list].get();
            if block.is_null() {
                return new_block(list);
            }
            // SAFETY: `dealloc` wrote this word, and nobody has used the block since.
            heads[list].set(unsafe { block.cast::<*mut u8>().read() });
            block
        })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(list) = list_for(layout) else {
            // SAFETY: `alloc` passed this layout to `System`.
            return unsafe { System.dealloc(block, layout) };
        };
        let next = HEADS.with(|heads| heads[list].replace(block));
        // SAFETY: the block is ours again, and is aligned to `STEP` and at least that large.
        unsafe { block.cast::<*mut u8>().write(next) };
    }
}

#[global_allocator]
static GLOBAL: BareList = BareList;

fn main() {
    workloads::main();
}
