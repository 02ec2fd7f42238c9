//! Keeps a recurring task to a small part of the time.

use std::time::{Duration, Instant};

/// The cap on a rest. A saved profile must not be more than a few seconds old, whatever saving
/// costs.
const LONGEST_REST: Duration = Duration::from_secs(2);

pub(crate) struct Throttle {
    /// The task rests for this many times as long as it takes.
    rests: u32,
    /// How long the last two runs took. The shorter one counts, because a thread can be held up by
    /// chance.
    costs: [Duration; 2],
    ended: Option<Instant>,
}

impl Throttle {
    pub fn new(rests: u32) -> Self {
        Self {
            rests,
            costs: [Duration::ZERO; 2],
            ended: None,
        }
    }

    /// Notes that the task has just ended.
    pub fn ran_since(&mut self, start: Instant) {
        let now = Instant::now();
        (self.costs, self.ended) = ([now - start, self.costs[0]], Some(now));
    }

    pub fn rest(&self) -> Duration {
        (self.costs[0].min(self.costs[1]) * self.rests).min(LONGEST_REST)
    }

    pub fn has_rested(&self) -> bool {
        self.has_rested_for(Duration::ZERO)
    }

    pub fn has_rested_for(&self, least: Duration) -> bool {
        (self.ended).is_none_or(|ended| ended.elapsed() >= self.rest().max(least))
    }
}
