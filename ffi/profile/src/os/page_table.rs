//! Which pages of a block take up memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use ndalloc::entry::watch::{page_size, untouched_bytes};

/// On Linux, all pages that have only been read share one page of zeros, which `mincore` calls resident.
/// So there we read `pagemap`, which says whether a page is ours alone.
pub(crate) struct PageTable(Option<File>);

const EXCLUSIVE: u64 = 1 << 56;

impl PageTable {
    pub fn open() -> Self {
        let path = cfg!(target_os = "linux").then_some("/proc/thread-self/pagemap");
        Self(path.and_then(|path| File::open(path).ok()))
    }

    /// The bytes of the whole pages in a range that take up no memory. The range need not be mapped.
    pub fn untouched_bytes(&mut self, start: usize, bytes: usize) -> usize {
        (self.read(start, bytes)).unwrap_or_else(|| untouched_bytes(start, bytes))
    }

    fn read(&mut self, start: usize, bytes: usize) -> Option<usize> {
        const ENTRY: usize = size_of::<u64>();
        const BATCH: usize = 1024;
        let (file, page) = (self.0.as_mut()?, page_size());
        let (first, end) = (start.div_ceil(page), (start + bytes) / page);
        file.seek(SeekFrom::Start((first * ENTRY) as u64)).ok()?;
        let (mut entries, mut untouched) = ([[0; ENTRY]; BATCH], 0);
        for next in (first..end).step_by(BATCH) {
            let entries = &mut entries[..BATCH.min(end - next)];
            file.read_exact(entries.as_flattened_mut()).ok()?;
            let is_untouched = |entry: &&_| u64::from_ne_bytes(**entry) & EXCLUSIVE == 0;
            untouched += entries.iter().filter(is_untouched).count();
        }
        Some(untouched * page)
    }
}
