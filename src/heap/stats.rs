//! The heap's figures. The fast path keeps none: they are summed on request.

use super::MainHeap;
use crate::backend::Usage;
use crate::os::System;

/// The heap's figures. While other threads allocate, they are not an exact snapshot.
///
/// ```
/// let before = ndalloc::stats();
/// let buffer = ndalloc::array::Buffer::full(&[1000], 1.0)?;
/// assert!(ndalloc::stats().live_bytes >= before.live_bytes + 8000);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct Stats {
    /// Blocks in use, at their rounded sizes.
    pub live_bytes: usize,
    /// Memory that is free and has not been returned to the system. [`trim`](crate::trim) returns all of
    /// it but the [`pinned_bytes`](crate::pinned_bytes).
    pub cached_bytes: usize,
    /// The most in use since the start or [`reset_peak`](crate::reset_peak), to within what threads'
    /// caches hold.
    pub peak_live_bytes: usize,
    /// The allocator's own records.
    pub metadata_bytes: usize,
    /// Address space mapped for blocks.
    pub mapped_bytes: usize,
    /// How many requests have been refused, by a limit or by the system.
    pub refusals: usize,
}

impl<S: System> MainHeap<S> {
    pub(crate) fn stats(&self) -> Stats {
        let (arenas, (in_caches, caches_metadata)) = (self.arenas(), self.caches.totals());
        let resident = self.backend().usage().resident();
        let live_bytes = arenas.live().saturating_sub(in_caches).min(resident);
        Stats {
            live_bytes,
            cached_bytes: resident - live_bytes,
            peak_live_bytes: arenas.peak_live(live_bytes),
            metadata_bytes: arenas.metadata_bytes() + caches_metadata,
            mapped_bytes: self.backend().mapped(),
            refusals: self.usage().refusals.get(),
        }
    }

    /// The heap's account of memory.
    #[inline]
    pub(crate) fn usage(&self) -> &Usage {
        self.backend().usage()
    }

    /// The cached bytes that a trim would not return. Blocks in threads' caches count as returnable.
    pub(crate) fn pinned_bytes(&self) -> usize {
        let (arenas, resident) = (self.arenas(), self.backend().usage().resident());
        resident.saturating_sub(arenas.live() + arenas.purgeable())
    }

    pub(crate) fn reset_peak(&self) {
        self.arenas().reset_peak_live(self.stats().live_bytes);
    }
}
