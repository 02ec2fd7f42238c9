//! The heap's figures. The fast path keeps none: slow paths do, or they are summed on request.

use super::Heap;
use crate::os::System;
use crate::sync::Ordering::Relaxed;

/// The heap's figures, in bytes. While other threads allocate they are not of one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Blocks in use, at their rounded sizes.
    pub live_bytes: usize,
    /// Memory that is free and has not been returned to the system.
    pub cached_bytes: usize,
    /// The most in use since the start or [`reset_peak`](crate::reset_peak), to within what threads'
    /// caches hold.
    pub peak_live_bytes: usize,
    /// The allocator's own records.
    pub metadata_bytes: usize,
    /// Address space mapped for blocks.
    pub mapped_bytes: usize,
}

impl<S: System> Heap<S> {
    pub(crate) fn stats(&self) -> Stats {
        let spans = &self.caches.spans;
        let (in_caches, caches_metadata) = self.caches.totals();
        let small = spans.handed_out().saturating_sub(in_caches);
        let pool = self.extents().totals();
        let live_bytes = (small + pool.large).min(pool.held);
        Stats {
            live_bytes,
            cached_bytes: pool.held - live_bytes,
            peak_live_bytes: self
                .peak_live
                .fetch_max(live_bytes, Relaxed)
                .max(live_bytes),
            metadata_bytes: pool.metadata + spans.metadata_bytes() + caches_metadata,
            mapped_bytes: pool.mapped,
        }
    }

    pub(crate) fn reset_peak(&self) {
        self.peak_live.store(self.stats().live_bytes, Relaxed);
    }

    #[inline]
    pub(super) fn note_peak(&self) {
        let live = self.extents().gauges.large() + self.caches.spans.gauges.handed_out();
        if live > self.peak_live.load(Relaxed) {
            self.peak_live.fetch_max(live, Relaxed);
        }
    }
}
