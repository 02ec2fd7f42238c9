//! A block that comes from ndalloc or from glibc, and is touched only where a test says.

use crate::common::KIB;
use ndalloc::NdAlloc;
use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Set before the process makes its first block, if at all.
pub static ON_GLIBC: AtomicBool = AtomicBool::new(false);

fn heap() -> &'static dyn GlobalAlloc {
    // Hidden from the optimiser, which would remove blocks that are never read.
    black_box(if ON_GLIBC.load(Relaxed) {
        &System
    } else {
        &NdAlloc
    })
}

pub struct Block {
    pub start: *mut u8,
    layout: Layout,
}

impl Block {
    fn new(size: usize, align: usize, zeroed: bool) -> Self {
        assert!(size > 0);
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: the size is not 0.
        let start = unsafe {
            if zeroed {
                heap().alloc_zeroed(layout)
            } else {
                heap().alloc(layout)
            }
        };
        assert!(!start.is_null(), "no memory for {size} bytes");
        Self { start, layout }
    }

    pub fn untouched(size: usize) -> Self {
        Self::new(size, 8, false)
    }

    pub fn zeroed(size: usize) -> Self {
        Self::new(size, 8, true)
    }

    pub fn filled(size: usize) -> Self {
        Self::untouched(size).written(0..size)
    }

    /// Aligned for any page size that Linux uses.
    pub fn page_aligned(size: usize) -> Self {
        Self::new(size, 64 * KIB, false).written(0..size)
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// Sets those bytes to 1.
    pub fn written(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.size());
        // SAFETY: the range is within the block.
        unsafe { self.start.add(range.start).write_bytes(1, range.len()) };
        self
    }

    /// Whether these bytes, which must have been written or zeroed, all have that value.
    pub fn holds(&self, range: Range<usize>, byte: u8) -> bool {
        assert!(range.start < range.end && range.end <= self.size());
        // SAFETY: the range is within the block, and tests ask only about initialised bytes.
        let bytes = unsafe { slice::from_raw_parts(self.start.add(range.start), range.len()) };
        bytes[0] == byte && bytes[1..] == bytes[..bytes.len() - 1]
    }

    pub fn resized(mut self, size: usize) -> Self {
        let layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        // SAFETY: the block is live with this layout, and no test asks for size 0.
        let start = unsafe { heap().realloc(self.start, self.layout, size) };
        assert!(!start.is_null(), "no memory for {size} bytes");
        (self.start, self.layout) = (start, layout);
        self
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is live with this layout, and came from this heap.
        unsafe { heap().dealloc(self.start, self.layout) };
    }
}

/// Filled blocks of one size that add up to `total`.
pub fn many(size: usize, total: usize) -> Vec<Block> {
    (0..total / size).map(|_| Block::filled(size)).collect()
}
