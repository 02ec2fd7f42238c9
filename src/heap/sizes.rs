//! The heap's figures for each size. They are gathered on request, from the lists that it keeps anyway.

use super::MainHeap;
use crate::class::{CLASSES, Class, MAX_MEDIUM};
use crate::os::System;
use crate::sync::Counter;

/// The figures for blocks of about one size, in bytes. See [`stats_by_size`](crate::stats_by_size).
///
/// ```
/// #[global_allocator]
/// static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
///
/// let mut nodes: Vec<_> = (0..10_000).map(|i| Box::new([i as u8; 200])).collect();
/// nodes.retain(|node| node[0] % 4 == 0);
///
/// let sizes = ndalloc::stats_by_size();
/// let row = sizes.iter().find(|row| row.size >= 200).unwrap();
/// assert!(row.free_bytes > 2 * row.live_bytes); // The survivors are scattered.
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct SizeStats {
    /// The largest block that counts here. Up to 256 KiB it is a size that requests are rounded up to,
    /// and above that a power of two.
    pub size: usize,
    /// Blocks in use.
    pub live_bytes: usize,
    /// Free blocks and free runs of pages that have not been returned to the system.
    pub free_bytes: usize,
}

/// One row for each class, and then one for each power of two.
pub(crate) const ROWS: usize = CLASSES + (usize::BITS - MAX_MEDIUM.ilog2()) as usize;

/// This passes between copies of ndalloc, so its layout is fixed.
pub(crate) type SizeTable = [SizeStats; ROWS];

/// The index and the size of the row in which a block counts.
fn place(bytes: usize) -> (usize, usize) {
    match Class::of(bytes, 1) {
        Some(class) => (class.index(), class.size()),
        None => {
            let size = bytes.max(MAX_MEDIUM + 1).next_power_of_two();
            (CLASSES + (size / MAX_MEDIUM).ilog2() as usize - 1, size)
        }
    }
}

fn row(table: &mut SizeTable, bytes: usize) -> &mut SizeStats {
    let (index, size) = place(bytes);
    table[index].size = size;
    &mut table[index]
}

/// The live bytes in each row, for blocks that are in no list.
pub(crate) struct LiveBySize([Counter; ROWS]);

impl LiveBySize {
    pub(crate) const fn new() -> Self {
        Self([const { Counter::new() }; ROWS])
    }

    pub(crate) fn of(&self, bytes: usize) -> &Counter {
        &self.0[place(bytes).0]
    }

    pub(crate) fn add_to(&self, table: &mut SizeTable) {
        let powers = (MAX_MEDIUM.ilog2() + 1..usize::BITS).map(|power| 1 << power);
        for size in Class::all().map(Class::size).chain(powers) {
            row(table, size).live_bytes += self.of(size).level();
        }
    }
}

impl<S: System> MainHeap<S> {
    pub(crate) fn stats_by_size(&self, table: &mut SizeTable) {
        self.arenas().count_by_size(|size, live, free| {
            let row = row(table, size);
            row.live_bytes += live;
            row.free_bytes += free;
        });
        // To an arena, a block in a thread's cache is in use.
        self.caches.count_by_class(|class, bytes| {
            let row = row(table, class.size());
            let cached = bytes.min(row.live_bytes);
            row.live_bytes -= cached;
            row.free_bytes += cached;
        });
    }
}
