//! Figures for the calling thread, and for each size.

use crate::settings::write_versioned;

/// `ndalloc_thread_stats`. Fields are only ever added, at the end.
#[repr(C)]
pub struct ThreadStats {
    /// Blocks that the thread has allocated, at their rounded sizes.
    pub allocated_bytes: u64,
    /// Blocks that it has freed.
    pub freed_bytes: u64,
}

/// `ndalloc_size_stats`. Fields are only ever added, at the end.
#[repr(C)]
pub struct SizeStats {
    /// The largest block that counts here.
    pub size: usize,
    /// Blocks in use.
    pub live_bytes: usize,
    /// Free, and not yet returned to the system.
    pub free_bytes: usize,
}

/// [`ndalloc::thread_stats`].
///
/// # Safety
/// `out` is null, or valid for writing `sizeof_out` bytes.
pub unsafe extern "C" fn ndalloc_get_thread_stats(out: *mut ThreadStats, sizeof_out: usize) {
    let now = ndalloc::thread_stats();
    let stats = ThreadStats {
        allocated_bytes: now.allocated_bytes,
        freed_bytes: now.freed_bytes,
    };
    // SAFETY: `out` is null or has room for `sizeof_out` bytes, as this function requires.
    unsafe { write_versioned(stats, out, sizeof_out) }
}

/// Writes up to `count` rows of [`ndalloc::stats_by_size`], and says how many there are.
///
/// # Safety
/// `out` is null, or valid for writing `count` rows of `sizeof_row` bytes.
pub unsafe extern "C" fn ndalloc_get_stats_by_size(
    out: *mut SizeStats,
    count: usize,
    sizeof_row: usize,
) -> usize {
    let mut rows = 0;
    for row in ndalloc::sizes() {
        let row = SizeStats {
            size: row.size,
            live_bytes: row.live_bytes,
            free_bytes: row.free_bytes,
        };
        if rows < count && !out.is_null() {
            // SAFETY: `out` has room for `count` rows of `sizeof_row` bytes, and `rows < count`.
            unsafe { write_versioned(row, out.byte_add(rows * sizeof_row), sizeof_row) };
        }
        rows += 1;
    }
    rows
}
