//! The system's allocator, presented as a `malloc`-watching tool that is always there, so that
//! every request is forwarded to it.
//!
//! ```text
//! | padding to the alignment | Layout | the caller's bytes |     a block of the system's
//! ```

pub(crate) use crate::os::absent::tools::{
    current_malloc, linked_malloc, map_unseen, note_acquire, note_release, reallocate,
};
use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

pub(crate) fn is_present() -> bool {
    true
}

/// The size of the padding and `Layout` that precede the caller's bytes. It is also the block's
/// alignment.
fn front(align: usize) -> usize {
    const { assert!(size_of::<Layout>().is_power_of_two()) };
    align.max(size_of::<Layout>())
}

/// A block, or null. `align` is a power of two.
pub(crate) fn allocate(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let front = front(align);
    // Allocate at least one byte after the front, so that the caller's pointer lies inside the
    // block.
    let Ok(layout) = Layout::from_size_align(size.max(1).saturating_add(front), front) else {
        return ptr::null_mut();
    };
    // SAFETY: `layout` has a non-zero size. The `Layout` is written to the end of the front, which
    // is large enough and aligned for it.
    unsafe {
        let start = match zeroed {
            true => System.alloc_zeroed(layout),
            false => System.alloc(layout),
        };
        if start.is_null() {
            return start;
        }
        // The pointer that is later freed may have provenance for the caller's bytes only, so
        // `whole` uses this.
        start.expose_provenance();
        start.add(front).cast::<Layout>().sub(1).write(layout);
        start.add(front)
    }
}

/// The system's block around one of ours.
///
/// # Safety
/// The block is a live one from [`allocate`].
unsafe fn whole(block: *const u8) -> (*mut u8, Layout) {
    let block = ptr::with_exposed_provenance_mut::<u8>(block.addr());
    // SAFETY: `allocate` put the layout just before the block, and the start one alignment before it.
    unsafe {
        let layout = block.cast::<Layout>().sub(1).read();
        (block.sub(layout.align()), layout)
    }
}

/// # Safety
/// The block is a live one from [`allocate`].
pub(crate) unsafe fn usable_size(block: *const u8) -> usize {
    // SAFETY: `block` is a live block from `allocate`, as this function requires.
    let (_, layout) = unsafe { whole(block) };
    layout.size() - layout.align()
}

/// # Safety
/// The block is a live one from [`allocate`], and the caller gives it up.
pub(crate) unsafe fn free(block: *mut u8) {
    // SAFETY: `whole` gives what the system allocated, and the layout that it was asked for.
    unsafe {
        let (start, layout) = whole(block);
        System.dealloc(start, layout);
    }
}

#[cfg(test)]
#[test]
fn a_block_is_aligned_and_knows_its_size() {
    for (size, align) in [(1, 1), (7, 8), (100, 64), (5000, 1 << 16)] {
        let block = allocate(size, align, true);
        assert!(!block.is_null() && block.addr().is_multiple_of(align));
        // SAFETY: the block is live and this long, until it is freed once.
        unsafe {
            assert_eq!(std::slice::from_raw_parts(block, size), vec![0; size]);
            block.write_bytes(0xFF, size);
            assert_eq!(usable_size(block), size);
            free(block);
        }
    }
    assert!(allocate(usize::MAX, 1, false).is_null());
}
