//! When memory goes back: at a sweep, at the ceiling, and at a limit.
//!
//! Each sweep returns what has lain unused since the one before, and they come one idle time apart. So
//! memory is kept for between one and two idle times. Any number of threads may sweep at once.

use super::MainHeap;
use crate::address::HUGE_PAGE;
use crate::backend::Deadline;
use crate::cache::Cache;
use crate::extent::Order;
use crate::os::System;
use crate::policy::{ENFORCEMENT_SHARE, PURGE_SLICE, WORTH_PURGING_AT_FORK, WORTH_PURGING_SPANS};
use crate::settings::Setting;
use crate::sync::{Counter, constructor};
use std::time::Duration;

/// Stands for no limit, and for never.
const NONE: usize = usize::MAX;

/// The kinds of housekeeping: to meet the limits, to hold the ceiling, and to sweep. Each includes those
/// before it.
const LIMITS: usize = 1;
const CEILING: usize = 2;
const SWEEP: usize = 3;

fn micros(time: Duration) -> usize {
    time.as_micros().try_into().unwrap_or(NONE)
}

pub(super) struct Sweeper {
    /// In microseconds, as are the times below.
    idle_time: Counter,
    /// The cache limit as the user set it. An idle time of zero overrides it.
    cache_limit: Counter,
    /// Whether the background thread is allowed.
    has_helper: Counter,
    is_helper_running: Counter,
    /// The kind of housekeeping that a deadline has cut short, or 0.
    backlog: Counter,
    no_enforcement_until: Counter,
}

impl Sweeper {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                idle_time: Counter::new(),
                cache_limit: Counter::new(),
                has_helper: Counter::new(),
                is_helper_running: Counter::new(),
                backlog: Counter::new(),
                no_enforcement_until: Counter::new(),
            }
        }
    }
}

impl<S: System> MainHeap<S> {
    /// Stores a setting. [`MainHeap::configure`] also acts on it.
    pub(crate) fn store(&self, setting: Setting) {
        let (backend, sweeper) = (self.backend(), &self.sweeper);
        match setting {
            Setting::Limit(limit) => backend.usage().set_limit(limit.unwrap_or(NONE)),
            Setting::CacheLimit(limit) => sweeper.cache_limit.set(limit.unwrap_or(NONE)),
            Setting::IdleTime(time) => sweeper.idle_time.set(time.map_or(NONE, micros)),
            Setting::HelperThread(allowed) => {
                sweeper.has_helper.set(allowed.into());
                self.caches.allow_medium_stacks(allowed);
            }
            Setting::HugePages(on) => backend
                .huge_pages()
                .allow(on && backend.system().has_huge_pages()),
        }
        let keeps_nothing = sweeper.idle_time.get() == 0;
        (backend.usage()).set_cache_limit(if keeps_nothing {
            0
        } else {
            sweeper.cache_limit.get()
        });
    }

    /// # Safety
    /// The caller owns `cache`.
    pub(crate) unsafe fn configure(&self, cache: Option<&Cache>, setting: Setting) {
        self.store(setting);
        let is_passed = match setting {
            Setting::Limit(Some(limit)) => self.arenas().active() > limit,
            Setting::CacheLimit(Some(limit)) => self.reclaimable() > limit,
            _ => false,
        };
        if is_passed {
            // SAFETY: the caller owns the cache.
            unsafe { self.trim(cache) };
        }
        self.housekeep(LIMITS, Deadline::Never);
    }

    /// How long memory lies unused before it is returned. `None` is for ever.
    pub(crate) fn idle_time(&self) -> Option<Duration> {
        let micros = Some(self.sweeper.idle_time.get()).filter(|&micros| micros != NONE)?;
        Some(Duration::from_micros(micros as u64))
    }

    /// An upper bound on what a sweep could return. It falls only at a sweep or a purge.
    #[inline]
    pub(crate) fn reclaimable(&self) -> usize {
        let usage = self.backend().usage();
        usage.dirty.get() + usage.loose.get() + self.caches.granted()
    }

    /// The memory that the heap holds, in use or not.
    #[inline]
    pub(crate) fn resident(&self) -> usize {
        self.backend().usage().resident()
    }

    /// Ends every slow path, with no lock held. In a steady state it only reads.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    pub(super) unsafe fn after_slow_path(&self, cache: Option<&Cache>) {
        self.backend().stop_at_bad_block();
        let has_grown = self.backend().usage().take_growth();
        if has_grown {
            if let Some(cache) = cache {
                // SAFETY: the caller owns the cache.
                unsafe { self.caches.shrink_before_peak(cache, || self.deadline()) };
            }
            self.arenas().raise_ceiling();
        }
        if has_grown || self.sweeper.backlog.get() != 0 || self.is_over_a_limit() {
            self.housekeep(if has_grown { CEILING } else { LIMITS }, self.deadline());
        }
    }

    #[inline]
    fn is_over_a_limit(&self) -> bool {
        let usage = self.backend().usage();
        self.reclaimable() > usage.cache_limit() || usage.resident() > usage.limit()
    }

    /// The deadline for one of the program's calls. There is none if no background thread could finish the work.
    pub(super) fn deadline(&self) -> Deadline {
        match self.sweeper.has_helper.get() != 0 && self.idle_time().is_some() {
            true => Deadline::soon(
                self.backend().system(),
                self.sweeper.is_helper_running.get() == 0,
            ),
            false => Deadline::Never,
        }
    }

    /// Does some `work`, and any backlog. What the deadline leaves is the new backlog.
    #[cold]
    fn housekeep(&self, work: usize, deadline: Deadline) {
        let mut work = work.max(self.sweeper.backlog.take());
        let mut is_done = work < CEILING || self.arenas().hold_ceiling(deadline);
        let is_growing = work == CEILING;
        if work >= SWEEP {
            match deadline.may_split() && self.arenas().sweep(false, deadline).1 {
                // To repeat a finished sweep would return memory that has only just been freed.
                true => work = CEILING,
                false => is_done = false,
            }
        }
        if self.is_over_a_limit() {
            is_done &= self.enforce_limits(deadline, is_growing);
        }
        if !is_done || deadline.has_passed(self.backend().system()) {
            self.sweeper.backlog.raise(work);
            self.backend().summons.set(1);
        }
    }

    /// Lets the free of a large block purge as many `bytes` as it freed, however long that takes. It
    /// would take glibc as long, and the program may count on having the memory back.
    #[inline]
    pub(super) fn purge_freed(&self, bytes: usize) {
        if bytes >= PURGE_SLICE && self.sweeper.backlog.get() != 0 {
            self.arenas().purge(
                bytes.min(self.over_limits()),
                Order::HugePages,
                Deadline::Never,
            );
        }
    }

    /// How much dirty memory to purge, to meet the cache limit and the memory limit. Dirty pages may
    /// always use half of the cache limit. Otherwise a heap with many free blocks inside spans would purge
    /// every span as soon as it empties.
    fn over_limits(&self) -> usize {
        let usage = self.backend().usage();
        let (limit, others) = (
            usage.cache_limit(),
            usage.loose.get() + self.caches.granted(),
        );
        let over_cache_limit = match self
            .arenas()
            .dirty()
            .checked_sub(limit - others.min(limit / 2))
        {
            // A little more, so that the next few frees need no purge.
            Some(excess @ 1..) => excess + (limit / 8).min(HUGE_PAGE),
            _ => 0,
        };
        over_cache_limit.max(usage.resident().saturating_sub(usage.limit()))
    }

    /// Dirty pages are the cheapest to return, so they go first, and then the free pages inside spans. False
    /// if it leaves work because it may not split huge pages.
    ///
    /// Spans get only a share of the time, unless the heap `is_growing` past its peak.
    fn enforce_limits(&self, deadline: Deadline, is_growing: bool) -> bool {
        let (arenas, usage) = (self.arenas(), self.backend().usage());
        arenas.purge(self.over_limits(), Order::Oldest, deadline);
        arenas.reset_marks();
        let (system, until) = (self.backend().system(), &self.sweeper.no_enforcement_until);
        let start = system.now();
        let are_spans_due = usage.loose.get() >= WORTH_PURGING_SPANS
            && self.reclaimable() > usage.cache_limit()
            && (is_growing || micros(start) >= until.get());
        if !deadline.may_split() {
            return !are_spans_due && (arenas.dirty() == 0 || self.over_limits() == 0);
        }
        // The swap lets only one thread do the work. The others read back a time in the future.
        let is_my_turn = || micros(start) >= until.swap(micros(start + Duration::from_secs(1)));
        if are_spans_due && (is_growing || is_my_turn()) {
            arenas.small().sweep(true, deadline);
            let pause = system.now().saturating_sub(start) * ENFORCEMENT_SHARE;
            until.set(if deadline.has_passed(system) {
                0
            } else {
                micros(start + pause)
            });
        }
        true
    }

    /// One periodic sweep. Caches go before arenas, so that the blocks which they give up can be
    /// purged in the same sweep. Within one of the program's calls, it must be `brief`.
    pub(crate) fn sweep(&self, brief: bool) {
        let deadline = if brief {
            self.deadline()
        } else {
            Deadline::Interruption
        };
        self.caches.sweep();
        self.watcher.begin_period();
        self.arenas().begin_sweep();
        self.housekeep(SWEEP, deadline);
    }

    /// While the background thread runs, the program's calls leave all splitting of huge pages to it.
    pub(crate) fn note_helper(&self, is_running: bool) {
        self.sweeper.is_helper_running.set(is_running.into());
    }

    /// Whether the background thread has been given urgent work since this last returned true.
    #[inline]
    pub(crate) fn take_summons(&self) -> bool {
        self.backend().summons.take() != 0
    }

    /// Does what the program's calls have left for the background thread.
    pub(crate) fn catch_up(&self) {
        if self.sweeper.backlog.get() != 0 || self.is_over_a_limit() {
            self.housekeep(LIMITS, Deadline::Interruption);
        }
    }

    /// Returns all that is cached, and says how many bytes the system took.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[cold]
    pub(crate) unsafe fn trim(&self, cache: Option<&Cache>) -> usize {
        // SAFETY: the caller owns the cache.
        unsafe { self.caches.trim(cache) };
        self.backend().stop_at_bad_block();
        self.arenas().sweep(true, Deadline::Never).0
    }

    /// Purges before a fork. After it, reusing a dirty page costs a fault and a copy, which is more
    /// than a fresh page costs. Only whole huge pages are purged here, which is quick. Purging the
    /// rest would split huge pages, and take several times as long as the fork.
    pub(crate) fn before_fork(&self) {
        if self.reclaimable() >= WORTH_PURGING_AT_FORK && self.idle_time().is_some() {
            self.arenas()
                .purge(usize::MAX, Order::HugePages, Deadline::Never);
            self.arenas().reset_marks();
        }
    }
}
