//! When a call must stop purging, so that it does not stall the program.

use crate::os::System;
use crate::policy::{HOUSEKEEPING, PURGE_SLICE};
use crate::sync::Counter;
use std::time::Duration;

/// How many threads are waiting for the background thread to leave.
pub(crate) static INTERRUPTIONS: Counter = Counter::new();

#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    Never,
    /// Splitting one huge page can take most of a millisecond.
    At {
        time: Duration,
        may_split: bool,
    },
    /// For the background thread, which must not keep a fork waiting.
    Interruption,
}

impl Deadline {
    pub(crate) fn soon(system: &impl System, may_split: bool) -> Self {
        let time = system.now() + HOUSEKEEPING;
        Self::At { time, may_split }
    }

    pub(crate) fn may_split(self) -> bool {
        match self {
            Self::At { may_split, .. } => may_split,
            _ => true,
        }
    }

    pub(crate) fn has_passed(self, system: &impl System) -> bool {
        match self {
            Self::Never => false,
            Self::At { time, .. } => system.now() >= time,
            Self::Interruption => INTERRUPTIONS.level() > 0,
        }
    }

    /// The most bytes to purge between two checks.
    pub(crate) fn step(self) -> usize {
        match self {
            Self::Never => 16 * PURGE_SLICE,
            _ => PURGE_SLICE,
        }
    }
}
