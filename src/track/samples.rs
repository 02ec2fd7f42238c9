//! The samples of the running heap profile.

use super::flags::Flags;
use super::sites::Site;
use super::switch::turn_on;
use crate::meta::{AddressTable, Mapped};
use crate::process::sweeper;
use crate::process::thread::{EntryPoint, Native};
use crate::sync::{Counter, Lock, Recover};
use std::mem;
use std::ops::AddAssign;

/// No other lock is taken under this one.
static SAMPLES: Lock<Samples> = Lock::new(Samples::NONE);

/// The number of the last profile. It changes under the lock.
static PROFILE: Counter = Counter::new();

/// 1 if a sample has come or gone since [`visit`] was last called.
pub(super) static HAS_CHANGED: Counter = Counter::new();

/// The estimated blocks and bytes that one or more samples stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    pub(super) blocks: f64,
    pub(super) bytes: f64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.bytes += other.bytes;
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// Its stack, and a text with the name of each of its budgets on a line.
    pub(super) source: [Site; 2],
    pub(super) weight: Weight,
    profile: u8,
}

struct Samples {
    /// 0 if no profile is running.
    interval: usize,
    /// The sum of all that was ever sampled from each source.
    allocated: AddressTable<Sample>,
    live: AddressTable<Sample>,
    random: fastrand::Rng,
}

impl Recover for Samples {
    fn recover(&mut self) {
        self.allocated.recover();
        self.live.recover();
    }
}

impl Samples {
    const NONE: Self = Self {
        interval: 0,
        allocated: AddressTable::new(),
        live: AddressTable::new(),
        random: fastrand::Rng::with_seed(0),
    };

    fn is_running(&self, profile: u8) -> bool {
        self.interval > 0 && profile == profile_number()
    }
}

/// It wraps, but is 0 only before the first profile.
#[inline]
pub(super) fn profile_number() -> u8 {
    PROFILE.get() as u8
}

/// False if a profile is running already.
pub(super) fn start(interval: usize, seed: u64) -> bool {
    turn_on(Flags::PROFILED);
    let mut samples = SAMPLES.lock();
    let is_free = samples.interval == 0;
    if is_free {
        samples.interval = interval;
        samples.random.seed(seed);
        PROFILE.set(PROFILE.get() % usize::from(u8::MAX) + 1);
    }
    is_free
}

pub(super) extern "C" fn stop() {
    let old = mem::replace(&mut *SAMPLES.lock(), Samples::NONE);
    for table in [old.allocated, old.live] {
        // SAFETY: its array came from `Mapped`.
        unsafe { table.destroy(&Mapped) };
    }
}

/// A distance to the next sample, if this profile is running.
pub(super) fn draw(profile: u8) -> Option<u32> {
    let mut samples = Some(SAMPLES.lock()).filter(|samples| samples.is_running(profile))?;
    Some((-(1.0 - samples.random.f64()).ln() * samples.interval as f64) as u32)
}

/// If the system has no memory for the tables, the sample is lost.
pub(super) fn add(profile: u8, block: *mut u8, size: usize, source: [Site; 2]) {
    let mut samples = AddressTable::lock_with_room(&SAMPLES, |all| &mut all.allocated, &Mapped);
    if !samples.is_running(profile) {
        return;
    }
    let blocks = -1.0 / (-(size as f64) / samples.interval as f64).exp_m1();
    let bytes = blocks * size as f64;
    let sample = Sample {
        source,
        weight: Weight { blocks, bytes },
        profile,
    };
    let key = source[0].key_with(source[1].0);
    match samples.allocated.get_mut(key) {
        Some(sum) => sum.weight += sample.weight,
        None => _ = samples.allocated.insert(key, sample),
    }
    drop(samples);
    put_back(block, sample);
    sweeper::start_for_chore(Native::slot());
}

/// Removes a block from the live samples.
pub(super) fn take(block: *mut u8) -> Option<Sample> {
    let sample = SAMPLES.lock().live.remove(block.addr());
    sample.inspect(|_| note_change())
}

/// Undoes [`take`].
pub(super) fn put_back(block: *mut u8, sample: Sample) {
    let mut samples = AddressTable::lock_with_room(&SAMPLES, |all| &mut all.live, &Mapped);
    if samples.is_running(sample.profile) {
        samples.live.insert(block.addr(), sample);
    }
    drop(samples);
    note_change();
}

fn note_change() {
    HAS_CHANGED.set(1);
    sweeper::want_for_chore();
}

/// All that was ever sampled, and all that is live.
pub(super) fn totals() -> [Weight; 2] {
    let samples = SAMPLES.lock();
    [&samples.allocated, &samples.live].map(|table| {
        let mut sum = Weight::default();
        table.iter().for_each(|(_, sample)| sum += sample.weight);
        sum
    })
}

/// Visits each live sample, with true, and then each source's sum, with false. No lock is held
/// meanwhile. The result is the interval.
pub(super) fn visit(mut visit: impl FnMut(Sample, bool)) -> usize {
    HAS_CHANGED.set(0);
    AddressTable::visit_copy(&SAMPLES, |all| &all.live, |one| visit(one, true));
    AddressTable::visit_copy(&SAMPLES, |all| &all.allocated, |sum| visit(sum, false));
    SAMPLES.lock().interval
}
