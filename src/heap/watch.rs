//! What the background thread watches between sweeps: the rest of the process, its container, and the writes
//! to new large blocks. Where a result is a time, it is how long to wait before the next call.

use super::MainHeap;
use crate::os::System;
use crate::policy::{self, Reading, RssWatch};
use crate::sync::{Lock, Recover, constructor};
use std::time::Duration;

pub(super) struct Watcher(Lock<State>);

struct State {
    rss: RssWatch,
    /// If this is long ago, `rss` is started afresh.
    rss_read_at: Duration,
    container_read_at: Duration,
    /// See [`MainHeap::note_peak_rss`]. 0 if there is none.
    peak_before: usize,
}

impl State {
    const NEW: Self = Self {
        rss: RssWatch::new(Reading::NONE),
        rss_read_at: Duration::ZERO,
        container_read_at: Duration::ZERO,
        peak_before: 0,
    };
}

impl Recover for State {
    fn recover(&mut self) {
        *self = Self::NEW;
    }
}

impl Watcher {
    constructor! {
        pub(super) fn new() -> Self {
            Self(Lock::new(State::NEW))
        }
    }

    pub(super) fn begin_period(&self) {
        self.0.lock().rss.begin_period();
    }
}

impl<S: System> MainHeap<S> {
    /// Call this before starting a thread that will [watch](MainHeap::watch_outside_growth). On a busy machine,
    /// the process can grow a long way before that thread's first look.
    pub(crate) fn note_peak_rss(&self) {
        let peak = self.backend().system().process_peak();
        self.watcher.0.lock().peak_before = peak;
    }

    /// Purges dirty memory as the rest of the process grows, or as its container fills.
    pub(crate) fn watch_outside_growth(&self) -> Duration {
        let (arenas, system) = (self.arenas(), self.backend().system());
        let Some(rss) = system.process_resident() else {
            return Duration::from_secs(1);
        };
        let (now, resident, dirty) = (system.now(), self.resident(), arenas.dirty());
        let purged = self.backend().usage().purged();
        let reading = |rss| Reading {
            rss,
            resident,
            dirty,
            purged,
        };

        let mut state = self.watcher.0.lock();
        let is_stale =
            now > std::mem::replace(&mut state.rss_read_at, now) + 20 * RssWatch::SLOWEST;
        match std::mem::take(&mut state.peak_before) {
            0 if !is_stale => {}
            0 => state.rss = RssWatch::new(reading(rss)),
            before => state.rss = RssWatch::new(reading(rss.min(before))),
        }
        let (excess, interval) = (state.rss.look(reading(rss)), state.rss.interval());
        let is_container_due = dirty > 0 && now >= state.container_read_at + RssWatch::SLOWEST;
        if is_container_due {
            state.container_read_at = now;
        }
        drop(state);

        let container = is_container_due.then(|| system.container_use()).flatten();
        let shortfall = container.map_or(0, |(used, limit)| policy::shortfall(used, limit));
        arenas.purge_cheapest(excess.max(shortfall));
        interval
    }

    /// Whether the thread should stay for [`MainHeap::follow_writes`], though little may be cached.
    pub(crate) fn is_watching_blocks(&self) -> bool {
        self.backend().huge_pages().is_watching()
    }

    /// Asks for huge pages just ahead of where the program is filling a large block.
    pub(crate) fn follow_writes(&self) -> Duration {
        let backend = self.backend();
        (backend.huge_pages()).follow_writes(backend.map(), backend.system())
    }
}
