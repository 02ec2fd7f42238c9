//! Figures of the process's heap for one thread, and for each size.

use crate::cache::ThreadStats;
use crate::heap::{SizeStats, SizeTable};
use crate::process::control;

/// The bytes that this thread has allocated and freed. To measure a piece of work, subtract a
/// reading taken before it. The call takes no lock and does not allocate. Blocks of a separate
/// [`Heap`](crate::Heap) are not counted.
///
/// The difference between the two figures is always exact. Each figure alone is exact only with the
/// feature `track`. Without it, a block of up to 256 KiB that is freed and reused through the
/// thread's cache between two readings may be missing from both.
pub fn thread_stats() -> ThreadStats {
    control::thread_stats()
}

/// The live and free bytes of each block size in use, smallest first. A size with many free bytes
/// and few live ones is fragmented. A separate [`Heap`](crate::Heap)'s pages count as live blocks.
///
/// The call visits every run of pages, which can take milliseconds in a large heap. If other
/// threads are allocating, the rows are not a consistent snapshot.
pub fn stats_by_size() -> Vec<SizeStats> {
    sizes().collect()
}

/// The rows of [`stats_by_size`], with no allocation.
pub fn sizes() -> impl Iterator<Item = SizeStats> {
    let mut table: SizeTable = std::array::from_fn(|_| SizeStats::default());
    control::stats_by_size(&mut table);
    let is_used = |row: &SizeStats| row.live_bytes + row.free_bytes > 0;
    table.into_iter().filter(is_used)
}
