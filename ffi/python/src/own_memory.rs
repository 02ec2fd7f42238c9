//! This module's own memory, which ndalloc's limit must not refuse.
//!
//! Under `--malloc` this memory counts against the limit, and Rust aborts when an allocation fails.
//! A profile does most of its work just when the program is near its limit.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::reach::{Headroom, is_malloc};

struct OwnMemory;

#[global_allocator]
static GLOBAL: OwnMemory = OwnMemory;

/// Raises the limit while a thread starts, or first uses a thread-local that has a destructor. The C
/// library and Python abort if they cannot allocate what those need. The margin is wide, because
/// the program's other threads can take from it too.
pub(crate) fn room_for_thread() -> Option<Headroom> {
    // `is_malloc` allocates, so it needs room of its own.
    let _room = Headroom::new(1 << 20);
    is_malloc().then(|| Headroom::new(32 << 20))
}

#[inline]
fn insist(size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() {
        return block;
    }
    // The program's threads may take the extra room first, so retry with growing margins.
    let attempt = |margin: usize| {
        let _room = Headroom::new(size + margin);
        Some(allocate()).filter(|block| !block.is_null())
    };
    let margins = [1 << 20, 16 << 20, 256 << 20];
    margins.into_iter().find_map(attempt).unwrap_or(block)
}

// SAFETY: every block comes from `System` and goes back to it. We retry only after a failure, which
// changes nothing.
unsafe impl GlobalAlloc for OwnMemory {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `layout` has a non-zero size, as `GlobalAlloc::alloc` requires.
        insist(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is the system's, of that layout, and stays valid until a call succeeds.
        insist(size, || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is the system's, of that layout.
        unsafe { System.dealloc(block, layout) }
    }
}
