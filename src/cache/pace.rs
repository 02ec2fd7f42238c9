//! How often a thread misses its cache, which decides how much memory its stacks are worth.

use crate::policy::{BUSY, HURRIED, PACE_BATCH};
use crate::sync::{Cell, MODEL};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Slow,
    /// See [`BUSY`].
    Busy,
    /// See [`HURRIED`].
    Hurried,
}

/// Only the cache's owner uses it.
pub(super) struct PaceMeter {
    misses: Cell<u32>,
    since: Cell<Duration>,
    pace: Cell<Pace>,
}

impl PaceMeter {
    pub(super) fn new() -> Self {
        Self {
            misses: Cell::new(0),
            since: Cell::new(Duration::ZERO),
            pace: Cell::new(if MODEL { Pace::Hurried } else { Pace::Slow }),
        }
    }

    /// The result is how many there have been, which wraps.
    #[inline]
    pub(super) fn count_miss(&self) -> u32 {
        self.misses.set(self.misses.get().wrapping_add(1));
        self.misses.get()
    }

    /// Counts a miss, and returns the pace of the last batch of them. It reads the clock once per batch.
    #[inline]
    pub(super) fn note_miss(&self, now: impl FnOnce() -> Duration) -> Pace {
        if self.count_miss().is_multiple_of(PACE_BATCH) {
            let now = now();
            let taken = now.saturating_sub(self.since.replace(now));
            self.pace.set(match () {
                _ if taken <= HURRIED * PACE_BATCH => Pace::Hurried,
                _ if taken <= BUSY * PACE_BATCH => Pace::Busy,
                _ => Pace::Slow,
            });
        }
        self.pace.get()
    }
}
