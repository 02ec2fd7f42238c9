//! What a sweep does.

use super::{Caller, Heap};
use crate::address::MIB;
use crate::os::System;
use crate::sync::Ordering::Relaxed;
use crate::sync::constructor;
use crate::sync::gauge::{AtomicU64, AtomicUsize};
use std::time::Duration;

/// Less than this is not worth the time that it takes to return.
const WORTH_SWEEPING: usize = 8 * MIB;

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
    idle_time: Time,
    no_enforcement_until: Time,
}

impl Schedule {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                cache_limit: AtomicUsize::new(0),
                idle_time: Time::new(),
                no_enforcement_until: Time::new(),
            }
        }
    }

    pub(super) fn set_idle_time(&self, time: Option<Duration>) {
        self.idle_time.set(time.unwrap_or(Time::NEVER));
    }
}

impl<S: System> Heap<S> {
    /// About how much a sweep could return.
    #[inline]
    pub(crate) fn reclaimable(&self) -> usize {
        self.extents().gauges.dirty() + self.caches.spans.gauges.loose() + self.caches.granted()
    }

    pub(crate) fn active(&self) -> usize {
        self.extents().gauges.used()
    }

    pub(crate) fn idle_time(&self) -> Option<Duration> {
        Some(self.schedule.idle_time.get()).filter(|&time| time < Time::NEVER)
    }

    /// How long to wait before the next call.
    pub(crate) fn watch_outside_growth(&self) -> Duration {
        Duration::from_millis(50)
    }

    /// Once shared, a cached page costs a fault and a copy to use again, which is more than a fresh one.
    ///
    /// # Safety
    /// The cache is the calling thread's.
    pub(crate) unsafe fn before_fork(&self, caller: Caller) {
        if self.reclaimable() >= WORTH_SWEEPING && self.idle_time().is_some() {
            self.trim_for(caller);
        }
    }

    /// Ends every slow path, with no lock held.
    #[inline]
    pub(super) fn tend(&'static self, caller: Caller, call: Call) {
        self.extents().enforce_limits();
        if call == Call::Allocation {
            self.note_peak();
        }
        let sweepable = self.reclaimable();
        if sweepable >= WORTH_SWEEPING {
            let excess = sweepable.saturating_sub(self.schedule.cache_limit.load(Relaxed));
            if excess > 0 {
                self.enforce_cache_limit(caller, excess);
            }
        }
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
            self.trim_for(caller);
            let took = self.system().now().saturating_sub(start);
            self.schedule
                .no_enforcement_until
                .set(start + took * ENFORCEMENT_SHARE);
        }
    }

    /// Returns all that is cached, and says how many bytes the system took.
    ///
    /// # Safety
    /// The cache is the calling thread's.
    pub(crate) unsafe fn trim(&self, caller: Caller) -> usize {
        self.trim_for(caller)
    }

    #[cold]
    pub(super) fn trim_for(&self, caller: Caller) -> usize {
        let _turn = self.sweeping.lock();
        self.sweep_layers(caller, true)
    }

    /// Returns what has lain unused since the last sweep.
    pub(crate) fn sweep(&self) {
        let _turn = self.sweeping.lock();
        self.sweep_layers(None, false);
    }

    /// From the top layer down, so that what one gives up the next can return. The caller holds
    /// `sweeping`.
    fn sweep_layers(&self, caller: Caller, everything: bool) -> usize {
        let extents = self.extents();
        // SAFETY: a `Caller` owns its cache.
        let emptied = unsafe { self.caches.sweep(caller, everything) };
        let from_spans = self.caches.spans.sweep(everything);
        let from_extents = if everything {
            extents.unstick();
            extents.sweep(usize::MAX)
        } else {
            extents.sweep(extents.idle_bytes() + emptied)
        };
        from_spans + from_extents
    }
}
