//! This module's own memory, which ndalloc's limit must not refuse.
//!
//! Under `--malloc` this memory counts against the limit, and Rust aborts when an allocation fails.
//! A profile does most of its work just when the program is near its limit.

use std::alloc::{GlobalAlloc, Layout, System};

use ndalloc::entry::granting;

struct OwnMemory;

#[global_allocator]
static GLOBAL: OwnMemory = OwnMemory;

// SAFETY: every block comes from `System` and goes back to it. We retry only after a failure, which
// changes nothing.
unsafe impl GlobalAlloc for OwnMemory {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `layout` has a non-zero size, as `GlobalAlloc::alloc` requires.
        granting(|| unsafe { System.alloc(layout) }).0
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is the system's, of that layout, and stays valid until a call succeeds.
        granting(|| unsafe { System.realloc(block, layout, size) }).0
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is the system's, of that layout.
        unsafe { System.dealloc(block, layout) }
    }
}
