//! What the background thread does next, as a state machine with no clock, lock or system call.
//!
//! Each sweep returns what has lain unused since the one before, and they come one idle time apart.
//! So memory is kept for between one and two idle times.

use crate::policy::{LONGEST_SLEEP, WORTH_STAYING, WORTH_SWEEPING};
use std::time::Duration;

/// The state of the heap and the process that [`Schedule::next`] decides from.
pub(super) struct Status {
    pub(super) now: Duration,
    /// `None` if there are to be no sweeps, or the thread has been told to leave.
    pub(super) next_sweep: Option<Duration>,
    pub(super) reclaimable: usize,
    /// Whether the thread would do harm by staying, because it is the process's last thread or the
    /// program's privileges have changed.
    pub(super) is_unwelcome: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Sweep,
    /// Checks whether other allocators are raising the RSS, and sleeps for at most this long.
    Watch(Duration),
    TrimAndLeave,
    Leave,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Schedule {
    #[default]
    Busy,
    Swept,
    /// The last sweep left less than [`WORTH_SWEEPING`]. The thread stays for one more sweep, to
    /// return the rest if it is still unused.
    Calm,
    SweptWhenCalm,
}

impl Schedule {
    pub(super) fn next(&mut self, status: &Status) -> Step {
        let Some(next_sweep) = status.next_sweep else {
            return Step::Leave;
        };
        if status.is_unwelcome {
            return Step::TrimAndLeave;
        }
        let is_calm = status.reclaimable < WORTH_SWEEPING;
        *self = match *self {
            Self::Swept if status.reclaimable < WORTH_STAYING => return Step::Leave,
            Self::SweptWhenCalm if is_calm => return Step::Leave,
            _ if !is_calm => Self::Busy,
            Self::Swept => Self::Calm,
            state => state,
        };
        let wait = next_sweep.saturating_sub(status.now).min(LONGEST_SLEEP);
        if !wait.is_zero() {
            return Step::Watch(wait);
        }
        *self = match *self {
            Self::Calm => Self::SweptWhenCalm,
            _ => Self::Swept,
        };
        Step::Sweep
    }
}
