//! Figures for the calling thread, and for each size.

use pyo3::prelude::*;

use crate::small::lists;

/// The bytes that one thread has allocated and freed since it began, with blocks at their rounded sizes.
#[pyclass(module = "ndalloc", frozen, get_all)]
pub(crate) struct ThreadStats {
    /// Blocks that the thread has allocated.
    allocated_bytes: u64,
    /// Blocks that the thread has freed, whichever thread allocated them.
    freed_bytes: u64,
}

#[pymethods]
impl ThreadStats {
    fn __repr__(&self) -> String {
        format!(
            "ThreadStats(allocated_bytes={}, freed_bytes={})",
            self.allocated_bytes, self.freed_bytes
        )
    }
}

/// The figures for blocks of about one size, in bytes.
#[pyclass(module = "ndalloc", frozen, get_all)]
pub(crate) struct SizeStats {
    /// The largest block that counts here.
    size: usize,
    /// Blocks in use.
    live_bytes: usize,
    /// Free, and not yet returned to the system.
    free_bytes: usize,
}

#[pymethods]
impl SizeStats {
    fn __repr__(&self) -> String {
        format!(
            "SizeStats(size={}, live_bytes={}, free_bytes={})",
            self.size, self.live_bytes, self.free_bytes
        )
    }
}

/// Return the bytes that this thread has allocated from ndalloc and freed to it, apart from any `Heap`.
///
/// To measure a piece of work, subtract a reading taken before it.
#[pyfunction]
pub(crate) fn thread_stats() -> ThreadStats {
    let (stats, [taken, kept]) = (ndalloc::thread_stats(), lists::traffic());
    ThreadStats {
        allocated_bytes: stats.allocated_bytes + taken,
        freed_bytes: stats.freed_bytes.wrapping_add(kept),
    }
}

/// Return the live and free bytes of each block size in use, smallest first.
///
/// A size with many free bytes and few live ones is fragmented.
#[pyfunction]
pub(crate) fn stats_by_size(py: Python<'_>) -> Vec<SizeStats> {
    lists::clear(py);
    let rows = py.detach(ndalloc::stats_by_size).into_iter();
    rows.map(|row| SizeStats {
        size: row.size,
        live_bytes: row.live_bytes,
        free_bytes: row.free_bytes,
    })
    .collect()
}
