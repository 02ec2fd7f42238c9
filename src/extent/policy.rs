//! How much the pool holds, and how much of that it may keep.

use super::pool::State;
use crate::address::{HUGE_PAGE, MIB};

/// Cached memory may raise the peak by this fraction of it, or by [`PEAK_SLACK`]. Returning it any
/// sooner would thrash loops that alternate between sizes.
const PEAK_SHARE: usize = 20;

/// Room for the unused part of a huge page, and for a small heap's loops.
const PEAK_SLACK: usize = 3 * MIB;

/// A heap that keeps having to return memory for the peak's sake, with frees in between, is not growing
/// but churning, and would fault the same pages in for ever. After this many such times, each further
/// one adds a huge page of slack, up to this fraction of the peak or [`CHURN_SLACK`].
const CHURN_GRACE: usize = 8;
const CHURN_SHARE: usize = 3;
const CHURN_SLACK: usize = 8 * MIB;

/// Why memory was not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// No amount of tidying would make room.
    Impossible,
    /// The limit would be passed.
    Limit,
    /// The system gave no memory.
    System,
}

/// Bytes by state, and the settings that bound them.
pub(super) struct Books {
    pub(super) in_use: usize,
    pub(super) dirty: usize,
    pub(super) stuck: usize,
    pub(super) returning: usize,
    pub(super) clean: usize,
    /// The part of `in_use` that is large blocks.
    pub(super) large: usize,
    /// The part of `in_use` that spans have returned to the system.
    pub(super) hollow: usize,
    /// The most that [`Books::used`] has been since the last sweep.
    recent_peak: usize,
    /// The least that `dirty` has been since the last sweep: this much has lain unused throughout.
    /// An age on each extent would not do, as a busy block would renew all that it merges with.
    idle: usize,
    /// Bytes freed since memory was last returned for the peak's sake, and how often that was churn.
    freed: usize,
    churns: usize,
    pub(super) limit: Option<usize>,
    pub(super) cache_limit: Option<usize>,
    pub(super) keeps_nothing: bool,
    pub(super) huge_pages: bool,
    pub(super) zeros_are_arrays: bool,
}

impl Books {
    pub(super) const fn new() -> Self {
        Self {
            in_use: 0,
            dirty: 0,
            stuck: 0,
            returning: 0,
            clean: 0,
            large: 0,
            hollow: 0,
            recent_peak: 0,
            idle: 0,
            freed: 0,
            churns: 0,
            limit: None,
            cache_limit: None,
            keeps_nothing: false,
            huge_pages: false,
            zeros_are_arrays: false,
        }
    }

    #[inline]
    pub(super) fn bytes_in(&mut self, state: State) -> &mut usize {
        match state {
            State::InUse => &mut self.in_use,
            State::Dirty => &mut self.dirty,
            State::Stuck => &mut self.stuck,
            State::Returning => &mut self.returning,
            State::Clean => &mut self.clean,
        }
    }

    pub(super) fn mapped(&self) -> usize {
        self.held() + self.hollow + self.clean
    }

    /// Memory in spans and large blocks.
    pub(super) fn used(&self) -> usize {
        self.in_use - self.hollow
    }

    /// What the limit counts: live and cached memory.
    pub(super) fn held(&self) -> usize {
        self.used() + self.dirty + self.stuck + self.returning
    }

    fn cache_limit(&self) -> Option<usize> {
        if self.keeps_nothing {
            Some(0)
        } else {
            self.cache_limit
        }
    }

    /// Whether `bytes` more may be in use, `fresh` of which we do not hold yet.
    pub(super) fn admit(&self, bytes: usize, fresh: usize) -> Result<(), Refusal> {
        match self.limit {
            Some(limit) if bytes > limit => Err(Refusal::Impossible),
            Some(limit) if self.used() + bytes > limit || self.held() + fresh > limit => {
                Err(Refusal::Limit)
            }
            _ => Ok(()),
        }
    }

    /// Whether `wide` bytes can be taken, of which `bytes` are used and the rest is cached.
    pub(super) fn has_room_to_cache(&self, wide: usize, bytes: usize) -> bool {
        self.admit(bytes, wide).is_ok()
            && self
                .cache_limit()
                .is_none_or(|limit| limit >= 2 * HUGE_PAGE)
    }

    /// The dirty bytes to return so that `fresh` more would be within both limits.
    pub(super) fn over_limits(&self, fresh: usize) -> usize {
        let over =
            |bytes: usize, limit: Option<usize>| bytes.saturating_sub(limit.unwrap_or(bytes));
        let over_limit = over(self.held() - self.returning + fresh, self.limit);
        let over_cache_limit = over(self.dirty + self.stuck, self.cache_limit());
        over_limit.max(over_cache_limit).min(self.dirty)
    }

    /// The dirty bytes to return so that keeping them does not raise the peak.
    pub(super) fn over_peak(&self) -> usize {
        let peak = self.recent_peak;
        let for_churn = self.churns.saturating_sub(CHURN_GRACE) * HUGE_PAGE;
        let slack =
            PEAK_SLACK.max(peak / PEAK_SHARE) + for_churn.min(CHURN_SLACK.max(peak / CHURN_SHARE));
        (self.used() + self.dirty).saturating_sub(peak + slack)
    }

    /// Whether memory must be returned for the peak's sake, now that more is held.
    pub(super) fn passes_peak(&mut self) -> bool {
        let passes = self.over_peak() > 0;
        if passes && std::mem::take(&mut self.freed) >= HUGE_PAGE {
            self.churns += 1;
        }
        passes
    }

    pub(super) fn note_freed(&mut self, bytes: usize) {
        self.freed = self.freed.saturating_add(bytes);
    }

    /// Follows the extremes. Called when the books are whole again after a change.
    #[inline]
    pub(super) fn observe(&mut self) {
        self.recent_peak = self.recent_peak.max(self.used());
        self.idle = self.idle.min(self.dirty);
    }

    pub(super) fn idle(&self) -> usize {
        self.idle
    }

    pub(super) fn begin_period(&mut self) {
        self.recent_peak = self.used();
        self.idle = self.dirty;
        self.churns -= self.churns.div_ceil(4);
    }
}
