//! The forwarded blocks' part of the figures for each thread and for each size.

use crate::cache::ThreadStats;
use crate::heap::{LiveBySize, SizeTable};
use std::cell::Cell;

static BY_SIZE: LiveBySize = LiveBySize::new();

thread_local! {
    /// Bytes allocated and freed. They cannot be kept in the thread's cache, as it may have none.
    static BY_THREAD: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
}

/// Counts `allocated` bytes for a new block and `freed` bytes for a freed one. Either may be 0.
pub(super) fn note(allocated: usize, freed: usize) {
    BY_SIZE.of(allocated).add(allocated);
    BY_SIZE.of(freed).sub(freed);
    let before = BY_THREAD.get();
    BY_THREAD.set([before[0] + allocated as u64, before[1] + freed as u64]);
}

pub(crate) fn add_to_thread(stats: &mut ThreadStats) {
    let [allocated, freed] = BY_THREAD.get();
    stats.allocated_bytes += allocated;
    stats.freed_bytes += freed;
}

pub(crate) fn add_to_sizes(table: &mut SizeTable) {
    BY_SIZE.add_to(table);
}
