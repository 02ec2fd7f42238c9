//! When a call must stop purging, so that it does not stall the program.

use crate::os::System;
use crate::policy::{HOUSEKEEPING, PURGE_SLICE};
use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Deadline(Option<Duration>);

impl Deadline {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn soon(system: &impl System) -> Self {
        Self(Some(system.now() + HOUSEKEEPING))
    }

    pub(crate) fn has_passed(self, system: &impl System) -> bool {
        self.0.is_some_and(|deadline| system.now() >= deadline)
    }

    /// The most bytes to purge between two looks at the clock.
    pub(crate) fn step(self) -> usize {
        self.0.map_or(16 * PURGE_SLICE, |_| PURGE_SLICE)
    }
}
