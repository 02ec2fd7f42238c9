//! The figures of one process. The recorder is passive: it has no thread, and calls no Python.

mod arrays;
mod blocks;
mod estimate;
pub(crate) mod filter;
mod measurement;
mod samples;
mod timeline;

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::lines::Site;
use crate::os::Resident;
use crate::sharing::{Role, Scan};
use crate::throttle::Throttle;
use arrays::Arrays;
pub(crate) use arrays::{Entry, Figures};
use blocks::Blocks;
pub(crate) use blocks::{Block, LARGE};
use estimate::{Estimate, Input};
pub(crate) use measurement::{Measurement, Owner, Share, ThreadId, Usage};
use samples::Samples;
pub(crate) use timeline::Timeline;

/// Measuring takes at most one part in this many of a core. Measuring before frees gets the same
/// again.
pub(crate) const MEASURING_RESTS: u32 = 30;

static MOVING: AtomicUsize = AtomicUsize::new(0);

/// While this guard lives, a large block may be counted by its allocator but not by a recorder. The
/// figures then do not add up, so measurements are dropped.
pub(crate) struct Moving(());

impl Moving {
    pub fn begin() -> Self {
        MOVING.fetch_add(1, SeqCst);
        Self(())
    }

    pub fn is_any() -> bool {
        MOVING.load(SeqCst) > 0
    }

    /// For a forked child, which does not have the threads that held the guards.
    pub fn forget_all() {
        MOVING.store(0, SeqCst);
    }
}

impl Drop for Moving {
    fn drop(&mut self) {
        MOVING.fetch_sub(1, SeqCst);
    }
}

pub(crate) struct Recorder {
    start: Instant,
    pub arrays: Arrays,
    pub blocks: Blocks,
    pub samples: Samples,
    estimate: Estimate,
    scan: Scan,
    is_forked: bool,
    pub first: Usage,
    pub last: Usage,
    pub peak: Measurement,
    pub mark: Option<Measurement>,
    pub most_resident: u64,
    pub timeline: Timeline,
    /// Where a thread was last seen. It is used if the inspector does not get the GIL.
    pub last_site: Site,
    /// The time since which some memory may be waiting to be charged to a line.
    unplaced_since: Option<f64>,
    pub before_frees: Throttle,
}

impl Recorder {
    pub fn new(scan: Scan, role: Role) -> Self {
        let is_forked = role == Role::Forked;
        let (now, cache) = (Resident::now(), ndalloc::stats().cached_bytes as u64);
        let first = Usage {
            seconds: 0.0,
            resident: scan.counted(&now),
            // A forked child must copy the pages of its parent's cache before it can use them.
            cached: if is_forked { 0 } else { cache },
        };
        let peak = Measurement {
            usage: first,
            shares: Vec::new(),
        };
        let mut timeline = Timeline::new();
        timeline.offer(&peak);
        Self {
            start: Instant::now(),
            arrays: Arrays::default(),
            blocks: Blocks::default(),
            samples: Samples::default(),
            estimate: Estimate::new(first.resident as i64, cache as i64, first.cached as i64),
            scan,
            is_forked,
            first,
            last: first,
            peak,
            mark: None,
            most_resident: now.total,
            timeline,
            last_site: Site::NATIVE,
            unplaced_since: None,
            before_frees: Throttle::new(MEASURING_RESTS),
        }
    }

    pub fn enter_block(&mut self, address: usize, size: usize, owner: Owner) {
        self.blocks.enter(address, size, owner);
        if !owner.is_placed() {
            self.unplaced_since.get_or_insert(self.last.seconds);
        }
    }

    /// Measures the process. Without a `scan`, the last one has to do.
    pub fn measure(&mut self, scan: Option<Scan>) {
        self.scan = scan.unwrap_or(self.scan);
        if Moving::is_any() {
            return;
        }
        let mut now = Resident::now();
        if (self.blocks).measure(self.scan.counted(&now) != self.last.resident) {
            // Otherwise a block that is being filled would seem to take memory from other lines.
            now = Resident::now();
        }
        let cache = ndalloc::stats().cached_bytes as i64;
        if Moving::is_any() || now.total == 0 {
            return;
        }
        let resident = self.scan.counted(&now);
        let input = Input {
            seconds: self.start.elapsed().as_secs_f64(),
            rest: resident as i64 - (self.blocks.resident + self.arrays.small_bytes) as i64,
            cache,
            small: self.samples.bytes as i64,
            most_small: self.samples.take_most() as i64,
            is_stale: self.is_forked && scan.is_none(),
        };
        let usage = Usage {
            seconds: input.seconds,
            resident,
            cached: self.estimate.update(&input) as u64,
        };
        let is_peak = usage.in_use() > self.peak.usage.in_use();
        if is_peak {
            self.estimate.settle();
        }
        if self.estimate.has_unplaced() {
            self.unplaced_since.get_or_insert(usage.seconds);
        }
        (self.last, self.most_resident) = (usage, self.most_resident.max(now.total));
        if is_peak || self.timeline.wants(usage) {
            let current = self.current();
            self.timeline.offer(&current);
            if is_peak {
                self.peak = current;
            }
        }
    }

    /// As of the last measurement.
    pub fn current(&self) -> Measurement {
        let mut shares = FxHashMap::<Owner, Share>::default();
        let mut add = |owner, bytes, estimated| {
            *shares.entry(owner).or_default() += Share { bytes, estimated };
        };
        for (stack, bytes) in self.arrays.small() {
            add(Owner::Stack(stack), bytes as u64, 0);
        }
        for (&stack, &bytes) in &self.samples.by_stack {
            add(Owner::Stack(stack), bytes, 0);
        }
        for block in self.blocks.iter() {
            add(block.owner, block.resident as u64, 0);
        }
        for (owner, bytes) in self.estimate.charges() {
            add(owner, bytes, bytes);
        }
        let mut shares = Vec::from_iter(shares);
        shares.sort_unstable_by_key(|(_, share)| Reverse(share.bytes));
        Measurement {
            usage: self.last,
            shares,
        }
    }

    pub fn needs_inspection(&self) -> bool {
        self.unplaced_since.is_some()
    }

    /// Charges to a line all the memory that was waiting for an inspection of the threads. Memory from a
    /// thread that runs no Python goes to the busiest thread's line.
    pub fn place(&mut self, threads: &FxHashMap<ThreadId, Site>, busiest: Site) {
        self.last_site = busiest;
        let Some(since) = self.unplaced_since.take() else {
            return;
        };
        self.estimate.place(busiest);
        let owners = self.blocks.owners().chain(self.peak.owners());
        for owner in owners.chain(self.timeline.owners_since(since)) {
            *owner = Owner::Stack(match *owner {
                Owner::Stack(stack) => stack,
                Owner::Thread(thread) => threads.get(&thread).unwrap_or(&busiest).stack,
                Owner::Busiest => busiest.stack,
            });
        }
    }

    /// By how much the memory in use had grown at the peak.
    pub fn growth(&self) -> u64 {
        self.peak.usage.in_use() - self.first.in_use()
    }
}
