//! Figures and settings. Where Rust has `None`, C has the largest value of the type.

use core::time::Duration;

/// `ndalloc_stats`. Fields are only ever added, at the end.
#[repr(C)]
pub struct Stats {
    /// Blocks in use, at their rounded sizes.
    pub live_bytes: usize,
    /// Free, and not yet returned to the system.
    pub cached_bytes: usize,
    /// The most in use since the start or a reset.
    pub peak_live_bytes: usize,
    /// The heap's own records.
    pub metadata_bytes: usize,
    /// Address space.
    pub mapped_bytes: usize,
    /// [`ndalloc::pinned_bytes`]. It is slow to compute, so it is skipped if the caller's struct
    /// ends before this field.
    pub pinned_bytes: usize,
}

/// Fills a [`Stats`] of any version: a shorter one is not overrun, and the rest of a longer one is zeroed.
///
/// # Safety
/// `out` is null, or valid for writing `sizeof_out` bytes.
pub unsafe extern "C" fn ndalloc_get_stats(out: *mut Stats, sizeof_out: usize) {
    // SAFETY: `out` is null or has room for `sizeof_out` bytes, as this function requires.
    unsafe { write_stats(ndalloc::stats(), ndalloc::pinned_bytes, out, sizeof_out) }
}

/// # Safety
/// As for [`ndalloc_get_stats`].
pub(crate) unsafe fn write_stats(
    now: ndalloc::Stats,
    pinned_bytes: impl FnOnce() -> usize,
    out: *mut Stats,
    sizeof_out: usize,
) {
    let stats = Stats {
        live_bytes: now.live_bytes,
        cached_bytes: now.cached_bytes,
        peak_live_bytes: now.peak_live_bytes,
        metadata_bytes: now.metadata_bytes,
        mapped_bytes: now.mapped_bytes,
        pinned_bytes: match sizeof_out > core::mem::offset_of!(Stats, pinned_bytes) {
            true => pinned_bytes(),
            false => 0,
        },
    };
    // SAFETY: `out` is null or has room for `sizeof_out` bytes, as this function requires.
    unsafe { write_versioned(stats, out, sizeof_out) }
}

/// Copies `value` into the caller's struct, which may be of an older or newer version. A shorter
/// struct gets only the fields that fit. A longer one has its extra bytes zeroed.
///
/// # Safety
/// `out` is null, or valid for writing `sizeof_out` bytes.
pub unsafe fn write_versioned<T>(value: T, out: *mut T, sizeof_out: usize) {
    if out.is_null() {
        return;
    }
    let out = out.cast::<u8>();
    // SAFETY: neither write passes `sizeof_out`, and the read stays within `value`.
    unsafe {
        out.write_bytes(0, sizeof_out);
        out.copy_from_nonoverlapping((&raw const value).cast(), sizeof_out.min(size_of::<T>()));
    }
}

/// [`ndalloc::reset_peak`].
pub extern "C" fn ndalloc_reset_peak() {
    ndalloc::reset_peak();
}

/// [`ndalloc::trim`].
pub extern "C" fn ndalloc_trim() -> usize {
    ndalloc::trim()
}

/// [`ndalloc::set_limit`].
pub extern "C" fn ndalloc_set_limit(bytes: usize) {
    ndalloc::set_limit((bytes != usize::MAX).then_some(bytes));
}

/// [`ndalloc::set_cache_limit`].
pub extern "C" fn ndalloc_set_cache_limit(bytes: usize) {
    ndalloc::set_cache_limit((bytes != usize::MAX).then_some(bytes));
}

/// [`ndalloc::set_idle_time`].
pub extern "C" fn ndalloc_set_idle_ms(milliseconds: u64) {
    ndalloc::set_idle_time((milliseconds != u64::MAX).then(|| Duration::from_millis(milliseconds)));
}

/// [`ndalloc::set_helper_thread`].
pub extern "C" fn ndalloc_set_helper_thread(allowed: bool) {
    ndalloc::set_helper_thread(allowed);
}

/// [`ndalloc::set_huge_pages`].
pub extern "C" fn ndalloc_set_huge_pages(allowed: bool) {
    ndalloc::set_huge_pages(allowed);
}
