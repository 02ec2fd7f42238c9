//! When a call must stop purging, so that it does not stall the program.

use crate::os::System;
use crate::policy::{HOUSEKEEPING, PURGE_SLICE};
use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    time: Option<Duration>,
    /// Splitting one huge page can take most of a millisecond.
    pub(crate) may_split: bool,
}

impl Deadline {
    pub(crate) const NONE: Self = Self {
        time: None,
        may_split: true,
    };

    pub(crate) fn soon(system: &impl System, may_split: bool) -> Self {
        let time = Some(system.now() + HOUSEKEEPING);
        Self { time, may_split }
    }

    pub(crate) fn has_passed(self, system: &impl System) -> bool {
        self.time.is_some_and(|time| system.now() >= time)
    }

    /// The most bytes to purge between two looks at the clock.
    pub(crate) fn step(self) -> usize {
        self.time.map_or(16 * PURGE_SLICE, |_| PURGE_SLICE)
    }
}
