//! Keeps one array's data from ending exactly where another's starts, under NumPy 1.26 and 2.0.
//!
//! Before 2.0.2, NumPy takes such arrays to overlap (numpy/numpy#26972), and gives up its SIMD
//! loop for a scalar one. That makes `exp` and `log` of float32 tens of times slower. With AVX-512
//! the two loops can also round differently, so results would depend on addresses. glibc has a
//! header between blocks and we have none, so our handlers ask for one byte more.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// We do not read the patch number, so 2.0.2 gets the spare byte too.
const FIRST_WITHOUT_FAULT: (u32, u32) = (2, 1);

/// It is set before NumPy gets a handler of ours, and guards no other memory.
static SPARE_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn suit(release: (u32, u32)) {
    // Guards keep blocks apart already, and must start right after the data.
    if release < FIRST_WITHOUT_FAULT && !ndalloc::entry::guards_blocks() {
        SPARE_BYTES.store(1, Relaxed);
    }
}

/// How much to allocate for `size` bytes of array data.
#[inline(always)]
pub(crate) fn spaced(size: usize) -> usize {
    size.saturating_add(SPARE_BYTES.load(Relaxed))
}
