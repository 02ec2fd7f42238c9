//! When memory goes back: what a sweep does, and who runs it.
//!
//! Each sweep returns what has lain unused since the one before, and they come one idle time apart.
//! So memory is kept for between one and two idle times.

use super::{Caller, Heap, Role};
use crate::address::{KIB, MIB};
use crate::os::{Job, System};
use crate::sync::Ordering::Relaxed;
use crate::sync::constructor;
use crate::sync::gauge::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

/// A program that has less than this cached gets no thread and no sweeps.
const WORTH_SWEEPING: usize = 8 * MIB;

/// With less than this left, the helper's work is done.
const NEXT_TO_NOTHING: usize = 256 * KIB;

/// As `malloc` we cannot start a helper from a free, so a heap this large has one parked in advance.
const WORTH_PARKING: usize = 16 * MIB;

/// Python counts its threads just after a fork, and allocates in order to. A helper that is wanted
/// only in advance waits this long, or until the heap has grown by [`WORTH_PARKING`].
const QUIET_AFTER_FORK: Duration = Duration::from_millis(100);

/// Keeps an idle time of zero from making the helper spin.
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// How long to go without a helper after failing to start one. Also the longest that a helper sleeps
/// when it could not otherwise tell that it is the last thread of its process.
const PATIENCE: Duration = Duration::from_secs(1);

/// Emptying caches and spans to meet the cache limit takes at most one part in this many of the time.
const ENFORCEMENT_SHARE: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Allocation,
    Free,
}

/// A time, to the microsecond, that any thread may read or set.
struct Time(AtomicU64);

impl Time {
    const NEVER: Duration = Duration::from_micros(u64::MAX);

    constructor! {
        fn new() -> Self {
            Self(AtomicU64::new(0))
        }
    }

    fn get(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }

    fn set(&self, time: Duration) {
        self.0
            .store(time.min(Self::NEVER).as_micros() as u64, Relaxed);
    }
}

/// Settings and times. They guard no other memory, and a stale one only makes a sweep early or late.
pub(super) struct Schedule {
    pub(super) cache_limit: AtomicUsize,
    pub(super) helper_allowed: AtomicBool,
    /// Whether the helper was started for `malloc`.
    helper_parks: AtomicBool,
    idle_time: Time,
    last_sweep: Time,
    /// The last slow path that found no helper.
    last_call: Time,
    no_helper_until: Time,
    no_parked_helper_until: Time,
    used_at_fork: AtomicUsize,
    no_enforcement_until: Time,
}

impl Schedule {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                cache_limit: AtomicUsize::new(0),
                helper_allowed: AtomicBool::new(false),
                helper_parks: AtomicBool::new(false),
                idle_time: Time::new(),
                last_sweep: Time::new(),
                last_call: Time::new(),
                no_helper_until: Time::new(),
                no_parked_helper_until: Time::new(),
                used_at_fork: AtomicUsize::new(0),
                no_enforcement_until: Time::new(),
            }
        }
    }

    pub(super) fn set_idle_time(&self, time: Option<Duration>) {
        self.idle_time.set(time.unwrap_or(Time::NEVER));
    }

    /// The time between sweeps, if there are to be any.
    fn period(&self) -> Option<Duration> {
        Some(self.idle_time.get().max(SHORTEST_PERIOD)).filter(|&time| time < Time::NEVER)
    }

    fn wants_helper(&self) -> bool {
        self.helper_allowed.load(Relaxed) && self.period().is_some()
    }
}

impl<S: System> Heap<S> {
    /// About how much a sweep could return.
    #[inline]
    pub(super) fn sweepable(&self) -> usize {
        self.extents().gauges.dirty() + self.caches.spans.gauges.loose() + self.caches.granted()
    }

    pub(super) fn is_worth_sweeping(&self) -> bool {
        self.sweepable() >= WORTH_SWEEPING && self.schedule.period().is_some()
    }

    /// Ends every slow path, with no lock held.
    #[inline]
    pub(super) fn tend(&'static self, caller: Caller, call: Call) {
        self.extents().enforce_limits();
        if call == Call::Allocation {
            self.note_peak();
        }
        let sweepable = self.sweepable();
        if sweepable >= WORTH_SWEEPING {
            let excess = sweepable.saturating_sub(self.schedule.cache_limit.load(Relaxed));
            if excess > 0 {
                self.enforce_cache_limit(caller, excess);
            }
            if self.helper.announce_work() {
                self.sweep_without_helper(caller, call);
            }
        } else if caller.role == Role::Malloc
            && call == Call::Allocation
            && self.lacks_parked_helper()
        {
            self.start_helper(caller);
        }
    }

    #[inline]
    fn lacks_parked_helper(&self) -> bool {
        let (used, schedule) = (self.extents().gauges.used(), &self.schedule);
        used >= WORTH_PARKING
            && self.helper.is_vacant()
            && (used >= schedule.used_at_fork.load(Relaxed) + WORTH_PARKING
                || self.system().now() >= schedule.no_parked_helper_until.get())
    }

    /// See [`QUIET_AFTER_FORK`].
    pub(super) fn put_off_parking(&self) {
        let (used, until) = (
            self.extents().gauges.used(),
            self.system().now() + QUIET_AFTER_FORK,
        );
        self.schedule.used_at_fork.store(used, Relaxed);
        self.schedule.no_parked_helper_until.set(until);
    }

    /// The pool keeps itself within the cache limit. This also counts caches and spans.
    #[cold]
    fn enforce_cache_limit(&self, caller: Caller, excess: usize) {
        let dirty = self.extents().gauges.dirty();
        if dirty > 0 {
            self.extents().shed_oldest(excess);
        }
        let start = self.system().now();
        if excess > dirty && start >= self.schedule.no_enforcement_until.get() {
            self.trim(caller);
            let took = self.system().now().saturating_sub(start);
            self.schedule
                .no_enforcement_until
                .set(start + took * ENFORCEMENT_SHARE);
        }
    }

    /// Starts a helper, or failing that, does its work.
    #[cold]
    fn sweep_without_helper(&'static self, caller: Caller, call: Call) {
        let schedule = &self.schedule;
        let Some(period) = schedule.period() else {
            return;
        };
        if caller.role == Role::LoadersMalloc || caller.role == Role::Malloc && call == Call::Free {
            if let Some(cache) = caller.cache.filter(|_| schedule.wants_helper()) {
                self.caches.detour_next_allocation(cache);
            }
        } else if self.start_helper(caller) {
            return;
        }

        let now = self.system().now();
        let last_call = schedule.last_call.get();
        schedule.last_call.set(now);
        if now >= schedule.last_sweep.get() + period
            && let Some(_turn) = self.sweeping.try_lock()
        {
            // If the program made no call for a whole period since the last sweep, all that is cached has
            // lain unused for long enough, and there may be no later call to return it.
            let paused = last_call >= schedule.last_sweep.get() && now >= last_call + period;
            self.sweep(caller, paused && !last_call.is_zero());
        }
    }

    /// False if there is no helper and will be none for now.
    #[cold]
    fn start_helper(&'static self, caller: Caller) -> bool {
        let (schedule, system) = (&self.schedule, self.system());
        if !schedule.wants_helper() || system.now() < schedule.no_helper_until.get() {
            return false;
        }
        self.helper.note_process(system);
        // The claim also keeps out the allocations that starting a thread makes.
        if !self.helper.claim() {
            return true;
        }
        schedule
            .helper_parks
            .store(caller.role == Role::Malloc, Relaxed);
        let started = system.spawn(self);
        if !started {
            schedule.no_helper_until.set(system.now() + PATIENCE);
            self.helper.give_up();
        }
        started
    }

    /// Returns once there is no helper thread.
    pub(super) fn stop_helper(&self) {
        let _turn = self.forking.lock();
        self.helper.bar(self.system());
        self.helper.admit();
    }

    /// Returns all that is cached, and says how many bytes the system took.
    #[cold]
    pub(crate) fn trim(&self, caller: Caller) -> usize {
        let _turn = self.sweeping.lock();
        self.sweep(caller, true)
    }

    /// From the top layer down, so that what one gives up the next can return. The caller holds
    /// `sweeping`.
    pub(super) fn sweep(&self, caller: Caller, everything: bool) -> usize {
        let extents = self.extents();
        // SAFETY: a `Caller` owns its cache.
        let emptied = unsafe { self.caches.sweep(caller.cache, everything) };
        let from_spans = self.caches.spans.sweep(everything);
        let from_extents = if everything {
            extents.unstick();
            extents.sweep(usize::MAX)
        } else {
            extents.sweep(extents.idle_bytes() + emptied)
        };
        self.schedule.last_sweep.set(self.system().now());
        from_spans + from_extents
    }

    /// Sleeps until the next sweep is due, and runs it. False if it woke early.
    fn sweep_when_due(&self, period: Duration) -> bool {
        let due = self.schedule.last_sweep.get() + period;
        let wait = due.saturating_sub(self.system().now());
        if wait.is_zero() {
            let _turn = self.sweeping.lock();
            self.sweep(Caller::anonymous(), false);
        } else if self.caches.main_thread_has_one() {
            self.helper.sleep(wait);
        } else {
            self.helper.sleep(wait.min(PATIENCE));
            if !self.caches.any_owner_is_alive() {
                // Finishing early is better than keeping a process alive.
                self.trim(Caller::anonymous());
                return true;
            }
        }
        wait.is_zero()
    }
}

/// The helper thread.
impl<S: System> Job for Heap<S> {
    fn run(&'static self) {
        let (helper, schedule) = (&self.helper, &self.schedule);
        let has_work = || schedule.wants_helper() && self.is_worth_sweeping();
        let mut was_calm = false;
        helper.arrive(self.system().current_thread());
        loop {
            let may_stay = helper.may_go_on() && schedule.wants_helper();
            if let Some(period) = schedule.period().filter(|_| may_stay) {
                if !self.sweep_when_due(period) {
                    continue;
                }
                // What is too little to start a helper still gets one more sweep to grow old in.
                let left = self.sweepable();
                let calm = left < WORTH_SWEEPING;
                let done = left < NEXT_TO_NOTHING || calm && was_calm;
                was_calm = calm && !done;
                if !done {
                    continue;
                }
                if schedule.helper_parks.load(Relaxed)
                    && self.extents().gauges.used() >= WORTH_PARKING
                    && self.caches.main_thread_has_one()
                {
                    helper.park(has_work);
                    continue;
                }
            }
            if helper.leave(has_work) {
                return;
            }
        }
    }
}
