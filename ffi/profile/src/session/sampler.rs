//! Chooses which small blocks to record: every allocated byte has the same chance.
//!
//! The mean *interval* between chosen bytes follows the program. It is short while that costs
//! little, and so even a slow leak is measured well.
//!
//! One countdown serves all threads. Under the GIL it is exact. Without, a lost update only shifts
//! the next sample, so `Relaxed` loads and stores are enough.

use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};

use crate::clock;

const SHORTEST: u64 = 8 << 10;
const LONGEST: u64 = 64 << 10;
/// The time that we aim to leave between samples, in nanoseconds. A sample takes about a fortieth.
const GAP: u64 = 40_000;
/// The interval is set anew after this many samples.
const BATCH: u64 = 64;
/// The interval is at least the sampled memory over this, which bounds the table of samples.
const MOST_ALIVE: u64 = 1 << 15;
/// Allocators round a small block up to a multiple of this.
const GRAIN: usize = 16;

static COUNTDOWN: AtomicIsize = AtomicIsize::new(SHORTEST as isize);
static INTERVAL: AtomicU64 = AtomicU64::new(SHORTEST);
/// How many samples there have been, which also seeds the next random number.
static TAKEN: AtomicU64 = AtomicU64::new(0);
static HELD: AtomicU64 = AtomicU64::new(0);
static BATCH_BEGAN: AtomicU64 = AtomicU64::new(0);

/// Counts a block that is not chosen. If it is chosen, this is false and changes nothing, and the
/// caller must call [`restart`].
#[inline]
pub(super) fn passes(size: usize) -> bool {
    let left = COUNTDOWN.load(Relaxed) - size as isize;
    if left >= 0 {
        COUNTDOWN.store(left, Relaxed);
    }
    left >= 0
}

/// How many bytes a chosen block stands for: its own, over its chance of being chosen.
pub(super) fn weight(size: usize) -> u32 {
    let size = size.max(1);
    let chance = -(-(size as f64) / INTERVAL.load(Relaxed) as f64).exp_m1();
    (size.next_multiple_of(GRAIN) as f64 / chance) as u32
}

/// Notes how much sampled memory is alive.
pub(super) fn note_held(bytes: u64) {
    HELD.store(bytes, Relaxed);
}

/// Starts the next countdown.
pub(super) fn restart() {
    let (taken, mut interval) = (TAKEN.fetch_add(1, Relaxed), INTERVAL.load(Relaxed));
    if taken % BATCH == 0 {
        let now = clock::nanoseconds();
        let took = now.saturating_sub(BATCH_BEGAN.swap(now, Relaxed)).max(1);
        let wanted = (interval * BATCH * GAP / took).max(HELD.load(Relaxed) / MOST_ALIVE);
        interval = wanted.clamp(SHORTEST, LONGEST);
        INTERVAL.store(interval, Relaxed);
    }
    let random = fastrand::Rng::with_seed(taken.wrapping_mul(0x9e37_79b9_7f4a_7c15)).f64();
    COUNTDOWN.store((-(1.0 - random).ln() * interval as f64) as isize, Relaxed);
}
