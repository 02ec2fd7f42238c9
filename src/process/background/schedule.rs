//! What the background thread does next, as a state machine with no clock, lock or system call.
//!
//! Each sweep returns what has lain unused since the one before, and they come one idle time apart.
//! So memory is kept for between one and two idle times.

use crate::address::{KIB, MIB};
use std::time::Duration;

/// A program that has less than this cached gets no thread and no sweeps.
pub(super) const WORTH_SWEEPING: usize = 8 * MIB;

/// With less than this left to return, the thread exits.
const NEXT_TO_NOTHING: usize = 256 * KIB;

/// The longest sleep. On waking, the thread checks that the program still wants it.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// The state of the heap and the process that [`Schedule::next`] decides from.
pub(super) struct Sight {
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
    pub(super) fn next(&mut self, sight: &Sight) -> Step {
        let Some(next_sweep) = sight.next_sweep else {
            return Step::Leave;
        };
        if sight.is_unwelcome {
            return Step::TrimAndLeave;
        }
        let is_calm = sight.reclaimable < WORTH_SWEEPING;
        *self = match *self {
            Self::Swept if sight.reclaimable < NEXT_TO_NOTHING => return Step::Leave,
            Self::SweptWhenCalm if is_calm => return Step::Leave,
            _ if !is_calm => Self::Busy,
            Self::Swept => Self::Calm,
            state => state,
        };
        let wait = next_sweep.saturating_sub(sight.now).min(LONGEST_SLEEP);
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
