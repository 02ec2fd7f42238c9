//! All that a running profile knows of its process, and the samples that keep it up to date.

mod arrays;
mod blocks;
mod estimate;
mod sample;
mod timeline;

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::lines::Site;
use crate::throttle::Throttle;
use arrays::Arrays;
pub(crate) use arrays::Figures;
use blocks::Blocks;
pub(crate) use blocks::{LARGE, may_be_entered};
use estimate::Estimate;
pub(crate) use sample::{Owner, Sample, Share, ThreadId, Usage};
pub(crate) use timeline::Timeline;

/// Sampling takes at most one part in this many of a core. Samples taken before frees get the same
/// again.
const SAMPLE_RESTS: u32 = 30;

pub(crate) struct Recorder {
    start: Instant,
    pub arrays: Arrays,
    pub blocks: Blocks,
    estimate: Estimate,
    pub first: Usage,
    pub last: Usage,
    pub peak: Sample,
    pub most_resident: u64,
    pub timeline: Timeline,
    /// Where a thread was last seen. It is used if the inspector does not get to look at the
    /// threads.
    pub last_site: Site,
    /// The time since which some memory may be waiting to be charged to a line.
    unplaced_since: Option<f64>,
    pub watcher_pace: Throttle,
    pub free_pace: Throttle,
}

/// The one place where a profile asks for the process's resident memory.
fn resident() -> u64 {
    ndalloc::entry::resident_size().unwrap_or(0) as u64
}

impl Recorder {
    pub fn new() -> Self {
        let (resident, cache) = (resident(), ndalloc::stats().cached_bytes as u64);
        let first = Usage {
            seconds: 0.0,
            resident,
            cached: cache,
        };
        let peak = Sample {
            level: first,
            shares: Vec::new(),
        };
        let mut timeline = Timeline::new();
        timeline.offer(&peak);
        Self {
            start: Instant::now(),
            arrays: Arrays::default(),
            blocks: Blocks::default(),
            estimate: Estimate::new(resident as i64, cache as i64),
            first,
            last: first,
            peak,
            most_resident: resident,
            timeline,
            last_site: Site::NATIVE,
            unplaced_since: None,
            watcher_pace: Throttle::new(SAMPLE_RESTS),
            free_pace: Throttle::new(SAMPLE_RESTS),
        }
    }

    pub fn enter_block(&mut self, address: usize, size: usize, owner: Owner) {
        self.blocks.enter(address, size, owner);
        if !owner.is_placed() {
            self.unplaced_since.get_or_insert(self.last.seconds);
        }
    }

    /// Takes a sample. `moving` counts the large blocks that are being allocated, resized or freed.
    /// While there is one the figures do not add up, so the sample is dropped.
    pub fn sample(&mut self, moving: &AtomicUsize) {
        if moving.load(SeqCst) > 0 {
            return;
        }
        let mut now = resident();
        if self.blocks.measure(now != self.last.resident) {
            // Otherwise a block that is being filled would seem to take memory from other lines.
            now = resident();
        }
        let cache = ndalloc::stats().cached_bytes as i64;
        if moving.load(SeqCst) > 0 || now == 0 {
            return;
        }
        let known = self.blocks.resident + self.arrays.small_bytes;
        let (seconds, rest) = (
            self.start.elapsed().as_secs_f64(),
            now as i64 - known as i64,
        );
        let level = Usage {
            seconds,
            resident: now,
            cached: self.estimate.sample(seconds, rest, cache) as u64,
        };
        let is_peak = level.in_use() > self.peak.level.in_use();
        if is_peak {
            self.estimate.settle();
        }
        if self.estimate.has_unplaced() {
            self.unplaced_since.get_or_insert(level.seconds);
        }
        (self.last, self.most_resident) = (level, self.most_resident.max(now));
        if is_peak || self.timeline.wants(level) {
            let moment = self.moment();
            self.timeline.offer(&moment);
            if is_peak {
                self.peak = moment;
            }
        }
    }

    /// As of the last sample.
    pub fn moment(&self) -> Sample {
        let mut shares = FxHashMap::<Owner, Share>::default();
        let mut add = |owner, bytes, estimated| {
            *shares.entry(owner).or_default() += Share { bytes, estimated };
        };
        for (stack, bytes) in self.arrays.small() {
            add(Owner::Stack(stack), bytes as u64, 0);
        }
        for block in self.blocks.iter() {
            add(block.owner, block.resident as u64, 0);
        }
        for (owner, bytes) in self.estimate.charges() {
            add(owner, bytes, bytes);
        }
        let mut shares = Vec::from_iter(shares);
        shares.sort_unstable_by_key(|(_, share)| Reverse(share.bytes));
        Sample {
            level: self.last,
            shares,
        }
    }

    pub fn needs_look(&self) -> bool {
        self.unplaced_since.is_some()
    }

    /// Charges to a line all the memory that was waiting for a look at the threads. Memory from a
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
        self.peak.level.in_use() - self.first.in_use()
    }
}
