//! Figures of the process's heap for one thread, and for each size.

use crate::cache::ThreadStats;
use crate::heap::{SizeStats, SizeTable};
use crate::process::extras::Extras;
use crate::process::forward;

/// The bytes that this thread has allocated and freed. Subtract an earlier reading to charge a piece of work.
/// It takes no lock and does not allocate. Blocks of a separate [`Heap`](crate::Heap) are not counted.
///
/// Allocated less freed is always exact. With the feature `track`, so is each figure alone. Without it the
/// fast path counts nothing, so a block of up to 256 KiB that passes through the thread's cache between two
/// readings, as when it is freed and then used again, may be missing from both figures.
pub fn thread_stats() -> ThreadStats {
    let mut stats =
        Extras::get().map_or_else(ThreadStats::default, |extras| (extras.thread_stats)());
    forward::counts::add_to_thread(&mut stats);
    stats
}

/// The live and free bytes of each size that has any, smallest first. Much free beside little live is
/// fragmentation. A separate [`Heap`](crate::Heap)'s pages count as live blocks.
///
/// It looks at every run of pages, which can take milliseconds in a large heap. While other threads allocate,
/// the figures are not of one instant.
pub fn stats_by_size() -> Vec<SizeStats> {
    sizes().collect()
}

/// The rows of [`stats_by_size`], with no allocation.
pub fn sizes() -> impl Iterator<Item = SizeStats> {
    let mut table: SizeTable = std::array::from_fn(|_| SizeStats::default());
    Extras::get().inspect(|extras| (extras.stats_by_size)(&mut table));
    forward::counts::add_to_sizes(&mut table);
    let is_used = |row: &SizeStats| row.live_bytes + row.free_bytes > 0;
    table.into_iter().filter(is_used)
}
