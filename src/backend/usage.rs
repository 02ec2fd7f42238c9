//! How much memory the heap holds, and how much it may. All threads share these counters, so they change
//! only when memory comes from the system or goes back, or when an arena passes its own high-water mark.

use super::Overdraft;
use crate::address::{HUGE_PAGE, round_up};
use crate::policy::{self, CHURNS_BEFORE_SLACK, REPORT_STEP};
use crate::sync::Counter;

/// Why memory was not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AllocError {
    /// No amount of trimming would make room.
    Impossible,
    /// The limit would be passed.
    Limit,
    /// The system gave no memory.
    System,
}

/// An upper bound on a figure that is summed over all arenas. It is the sum of their [`Mark`]s.
pub(crate) struct Bound(Counter);

/// The most that one arena's figure has been since it was last [reset](Bound::reset). While the
/// figure stays below its mark, the arena writes to no shared counter.
pub(crate) struct Mark(Counter);

impl Mark {
    pub(crate) const fn new() -> Self {
        Self(Counter::new())
    }
}

impl Bound {
    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0.level()
    }

    /// Call this when an arena's figure has risen to `bytes`.
    #[inline]
    pub(crate) fn report(&self, mark: &Mark, bytes: usize) {
        if bytes > mark.0.get() {
            let new = round_up(bytes, REPORT_STEP);
            self.0.add(new.saturating_sub(mark.0.raise(new)));
        }
    }

    /// Sums the marks afresh. No other thread may be changing them.
    pub(crate) fn recount<'a>(&self, marks: impl Iterator<Item = &'a Mark>) {
        self.0.set(marks.map(|mark| mark.0.get()).sum());
    }

    /// Lowers a mark to what its figure is now.
    pub(crate) fn reset(&self, mark: &Mark, figure: &Counter) {
        let bytes = figure.level();
        if bytes != mark.0.get() {
            self.0.shift(mark.0.swap(bytes), bytes);
            // Another thread may have raised the figure meanwhile, and not reported it because it
            // saw the old mark.
            self.report(mark, figure.level());
        }
    }
}

pub(crate) struct Usage {
    /// Active and dirty memory, touched or not. This is what the limit counts, and it is exact.
    resident: Counter,
    /// All the bytes that have ever stopped being resident.
    purged: Counter,
    /// [`Usage::taken`] when the ceiling was last found to be passed.
    checked_at: Counter,
    limit: Counter,
    cache_limit: Counter,
    /// 0 if there is none.
    address_limit: Counter,
    /// How many requests have failed.
    pub(crate) refusals: Counter,
    /// The most active memory lately, as seen each time that `resident` passed the ceiling.
    peak: Counter,
    /// Extra room in the ceiling, which churn and borrowing between arenas add.
    slack: Counter,
    /// How often the ceiling was passed with frees in between: ever, and lately.
    churns: Counter,
    recent_churns: Counter,
    /// No arena has this number or a higher one.
    arenas: Counter,
    /// Free extents that could be purged.
    pub(crate) dirty: Bound,
    /// Free blocks in spans that have not been swept since they last changed.
    pub(crate) loose: Bound,
}

impl Usage {
    pub(crate) const fn new() -> Self {
        Self {
            resident: Counter::new(),
            purged: Counter::new(),
            checked_at: Counter::new(),
            limit: Counter::new(),
            cache_limit: Counter::new(),
            address_limit: Counter::new(),
            refusals: Counter::new(),
            peak: Counter::new(),
            slack: Counter::new(),
            churns: Counter::new(),
            recent_churns: Counter::new(),
            arenas: Counter::new(),
            dirty: Bound(Counter::new()),
            loose: Bound(Counter::new()),
        }
    }

    #[inline]
    pub(crate) fn resident(&self) -> usize {
        self.resident.get()
    }

    /// [`usize::MAX`] if there is none.
    #[inline]
    pub(crate) fn limit(&self) -> usize {
        self.limit.get()
    }

    #[inline]
    pub(crate) fn cache_limit(&self) -> usize {
        match self.address_limit.get() {
            0 => self.cache_limit.get(),
            limit => self.cache_limit.get().min(limit / policy::ADDRESS_SHARE),
        }
    }

    /// Whether purging has fallen behind the program's frees.
    pub(crate) fn is_far_over_cache_limit(&self) -> bool {
        (self.dirty.get() + self.loose.get()).saturating_sub(self.cache_limit())
            >= policy::FAR_BEHIND
    }

    pub(crate) fn addresses_are_limited(&self) -> bool {
        self.address_limit.get() != 0
    }

    pub(super) fn set_address_limit(&self, bytes: Option<usize>) {
        if bytes.unwrap_or(0) != self.address_limit.get() {
            self.address_limit.set(bytes.unwrap_or(0));
        }
    }

    #[inline]
    pub(crate) fn arenas(&self) -> usize {
        self.arenas.get()
    }

    pub(crate) fn note_arena(&self, id: usize) {
        self.arenas.raise(id + 1);
    }

    pub(crate) fn set_limit(&self, bytes: usize) {
        self.limit.set(bytes);
    }

    pub(crate) fn set_cache_limit(&self, bytes: usize) {
        self.cache_limit.set(bytes);
    }

    /// Whether a block of `bytes` could be given if the heap were empty.
    #[inline]
    pub(crate) fn could_hold(&self, bytes: usize) -> bool {
        bytes <= self.limit() || Overdraft::is_allowed()
    }

    /// Counts `bytes` more as resident, if the limit or the thread's [`Overdraft`] allows.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), AllocError> {
        let fits = self.resident.add_within(bytes, self.limit())
            || Overdraft::draw() && self.resident.add_within(bytes, usize::MAX);
        fits.then_some(()).ok_or(AllocError::Limit)
    }

    /// Counts memory that cannot be refused. The end of the slow path purges any excess.
    pub(crate) fn overcharge(&self, bytes: usize) {
        self.resident.add(bytes);
    }

    pub(crate) fn uncharge(&self, bytes: usize) {
        self.resident.sub(bytes);
        self.purged.add(bytes);
    }

    #[inline]
    fn peak(&self) -> usize {
        self.peak.get()
    }

    fn excess(&self, resident: usize, peak: usize) -> usize {
        let slack = self.slack.get() + policy::slack_for_open_huge_pages(self.arenas(), peak);
        resident.saturating_sub(policy::ceiling(peak, slack))
    }

    /// Whether `more` fresh bytes would take the resident memory past the ceiling. `active` is slow, so it is
    /// called only if the recorded peak says yes. It may show that the ceiling is about to rise.
    pub(crate) fn would_pass_ceiling(&self, more: usize, active: impl FnOnce() -> usize) -> bool {
        // The fresh bytes may make a whole new huge page resident.
        let resident = self.resident() + more + HUGE_PAGE;
        self.excess(resident, self.peak()) > 0 && self.excess(resident, active() + more) > 0
    }

    pub(crate) fn purged(&self) -> usize {
        self.purged.get()
    }

    /// All the bytes that were ever made resident.
    #[inline]
    pub(crate) fn taken(&self) -> usize {
        self.resident() + self.purged()
    }

    /// Whether the heap has grown past the ceiling since this last returned true.
    #[inline]
    pub(crate) fn take_growth(&self) -> bool {
        let taken = self.taken();
        taken != self.checked_at.get()
            && self.over_ceiling() > 0
            && self.checked_at.swap(taken) != taken
    }

    pub(crate) fn over_ceiling(&self) -> usize {
        self.excess(self.resident(), self.peak())
    }

    pub(crate) fn raise_peak(&self, active: usize) {
        self.peak.raise(active);
    }

    #[inline]
    pub(crate) fn churns(&self) -> usize {
        self.churns.get()
    }

    /// Call this when the ceiling is passed, and `freeing` arenas have freed memory since the last time.
    pub(crate) fn note_churn(&self, freeing: usize) {
        self.churns.add(1);
        self.recent_churns.add(1);
        if self.recent_churns.get() > CHURNS_BEFORE_SLACK {
            self.slack.raise(policy::slack_after_churn(
                self.slack.get(),
                freeing,
                self.peak(),
            ));
        }
    }

    pub(crate) fn note_borrowing(&self, bytes: usize) {
        let slack =
            policy::slack_after_borrowing(self.slack.get(), bytes, self.arenas() - 1, self.peak());
        self.slack.raise(slack);
    }

    /// Starts a sweep period. The peak falls to what is still resident, and the slack and the count
    /// of churns fall by a quarter.
    pub(crate) fn begin_period(&self) {
        self.recent_churns
            .set(self.recent_churns.get().min(4 * CHURNS_BEFORE_SLACK) * 3 / 4);
        self.peak.set(self.peak().min(self.resident()));
        self.slack
            .set((self.slack.get() / 4 * 3).min(self.resident()));
    }
}
