//! Samples blocks with a probability that depends on their size, and records the samples.
//!
//! Each thread counts its allocated bytes down from a distance drawn from an exponential
//! distribution. The block in which the count runs out is sampled. For a block of `size` bytes the
//! probability is `1 - exp(-size / interval)`, whatever came before, so weighting it by the inverse
//! gives no bias.
//!
//! A sampled block is allocated as a large block, however small it is. A free by address then finds
//! no class for it, and takes the slow path. A free by size only needs to check addresses that are
//! aligned to [`ALIGN`].

use super::flags::{self, Flags};
use super::sites::{MAX_DEPTH, Origin, Site, Sites};
use super::table::{Table, has_room, insert, make_room, table};
use crate::address::{MIB, PAGE};
use crate::class::Class;
use crate::process::thread::{EntryPoint, Slot};
use crate::process::{ForkSafe, forward};
use crate::sync::AtomicU8;
use crate::sync::Ordering::Relaxed;
use std::ops::AddAssign;

/// The least alignment that no class has.
pub(crate) const ALIGN: usize = 2 * PAGE;

/// The countdown has 31 bits, which is 32 of these intervals. Only one draw in 10^14 is longer.
pub(super) const MAX_INTERVAL: usize = 64 * MIB;

/// The countdown while there is no profile. A thread that is inside a slow path when a profile
/// starts misses the signal, and notices when this runs out.
const IDLE_COUNTDOWN: i32 = 16 * MIB as i32;

/// No other lock is taken under this one.
pub(super) static SAMPLES: ForkSafe<Option<Samples>> = ForkSafe::new(None);

/// The number of the current profile, which wraps. It changes under the lock above, and guards no
/// other memory.
static PROFILE: AtomicU8 = AtomicU8::new(0);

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
    pub(super) site: Site,
    pub(super) weight: Weight,
    profile: u8,
}

pub(super) struct Samples {
    pub(super) interval: usize,
    pub(super) sites: Sites,
    /// All that was ever sampled at each site.
    pub(super) allocated: Table<Site, Weight>,
    /// By address.
    pub(super) live: Table<usize, Sample>,
    random: fastrand::Rng,
}

impl Samples {
    fn draw(&mut self) -> i32 {
        (-(1.0 - self.random.f64()).ln() * self.interval as f64) as i32
    }

    fn has_room(&self) -> bool {
        self.sites.has_room() && has_room(&self.allocated) && has_room(&self.live)
    }

    /// If there is no room in the tables, the sample is lost.
    fn record(&mut self, block: *mut u8, size: usize, origin: &Origin) -> Option<()> {
        let blocks = -1.0 / (-(size as f64) / self.interval as f64).exp_m1();
        let bytes = blocks * size as f64;
        let sample = Sample {
            site: self.sites.store(origin),
            weight: Weight { blocks, bytes },
            profile: PROFILE.load(Relaxed),
        };
        match self.allocated.get_mut(&sample.site) {
            Some(weight) => *weight += sample.weight,
            None => insert(&mut self.allocated, sample.site, sample.weight)?,
        }
        insert(&mut self.live, block.addr(), sample)
    }
}

/// False if a profile is running already.
pub(super) fn start(interval: usize, seed: u64) -> bool {
    Flags::now();
    let start = |samples: &mut Option<Samples>| {
        if samples.is_some() {
            return false;
        }
        *samples = Some(Samples {
            interval,
            sites: Sites::new(),
            allocated: table(),
            live: table(),
            random: fastrand::Rng::with_seed(seed),
        });
        PROFILE.fetch_add(1, Relaxed);
        true
    };
    let started = SAMPLES.change_after_any_fork(start);
    if started {
        flags::announce_profile();
    }
    started
}

/// Changes the samples of this profile, if it is running and no fork is in the way.
fn with_running<T>(profile: u8, change: impl FnOnce(&mut Samples) -> T) -> Option<T> {
    let is_current = || profile == PROFILE.load(Relaxed);
    SAMPLES.change(|samples| samples.as_mut().filter(|_| is_current()).map(change))?
}

/// As [`with_running`], for a change that adds to the tables.
fn with_room<T>(profile: u8, add: impl Fn(&mut Samples) -> T) {
    while with_running(profile, |samples| {
        samples.has_room().then(|| add(samples)).is_none()
    }) == Some(true)
        && Sites::make_room(&SAMPLES, |samples| Some(&mut samples.as_mut()?.sites))
        && make_room(&SAMPLES, |samples| Some(&mut samples.as_mut()?.allocated))
        && make_room(&SAMPLES, |samples| Some(&mut samples.as_mut()?.live))
    {}
}

/// Gets a block from `obtain`, which takes an alignment, and samples it if its turn has come. `counted`
/// says whether the size has been taken off the countdown already.
#[inline(always)]
pub(super) fn sample<D: EntryPoint>(
    flags: Flags,
    size: usize,
    align: usize,
    counted: bool,
    obtain: impl Fn(usize) -> *mut u8,
) -> *mut u8 {
    if D::IS_MALLOC {
        return obtain(align);
    }
    let slot = D::slot();
    let joined = slot.profile.get() != PROFILE.load(Relaxed);
    if joined {
        join_profile(slot);
    }
    if !D::SAMPLES || !count(slot, if counted && !joined { 0 } else { size }) {
        return obtain(align);
    }
    let needs_marking = Class::of(size, align).is_some() && !flags.checked();
    let block = obtain(if needs_marking { ALIGN } else { align });
    if block.is_null() {
        // Near the limit, being sampled must not be what makes a request fail.
        return if needs_marking { obtain(align) } else { block };
    }
    let origin = Origin::stack(MAX_DEPTH);
    with_room(slot.profile.get(), |samples| {
        samples.record(block, size, &origin)
    });
    block
}

/// Starts a thread's countdown afresh, as a new profile has begun.
#[cold]
fn join_profile(slot: &Slot) {
    let profile = PROFILE.load(Relaxed);
    slot.profile.set(profile);
    rearm(slot);
    // A thread has a countdown for each entry point, but is forced down the slow path only once. So
    // expire the others too.
    for other in Slot::attached().filter(|other| other.profile.get() != profile) {
        other.countdown.set(0);
    }
}

/// True if the countdown has run out and the block is to be sampled.
#[inline]
fn count(slot: &Slot, size: usize) -> bool {
    let left = i64::from(slot.countdown.get()).saturating_sub_unsigned(size as u64);
    if left < 0 {
        return rearm(slot) && !slot.inside_tracker.get();
    }
    slot.countdown.set(left as i32);
    false
}

/// False if no profile is running.
fn rearm(slot: &Slot) -> bool {
    let distance = with_running(slot.profile.get(), Samples::draw);
    slot.countdown.set(distance.unwrap_or(IDLE_COUNTDOWN));
    distance.is_some()
}

/// Whether a reallocation needs no tracking, apart from taking `new_size` off the countdown.
#[inline]
pub(crate) fn is_uneventful(slot: &Slot, block: *mut u8, new_size: usize) -> bool {
    flags::is_only_sampled()
        && !block.addr().is_multiple_of(ALIGN)
        && slot.profile.get() == PROFILE.load(Relaxed)
        && new_size <= slot.countdown.get().max(0) as usize
}

/// Removes a block from the live samples. `Some(None)` if it was not sampled. `None` if it was, but
/// a fork is in the way.
#[inline]
pub(super) fn take(flags: Flags, block: *mut u8) -> Option<Option<Sample>> {
    let address = block.addr();
    // A large block of the heap's starts on a page. One that is checked or forwarded may start anywhere.
    let may_start_here =
        || address.is_multiple_of(PAGE) || flags.checked() || forward::may_have_blocks();
    if !flags.sampled() || !may_start_here() {
        return Some(None);
    }
    let is_sampled =
        |samples: &Option<Samples>| samples.iter().any(|all| all.live.contains_key(&address));
    let taken = SAMPLES.change(|samples| samples.as_mut()?.live.remove(&address));
    taken.or_else(|| (!SAMPLES.read(is_sampled)).then_some(None))
}

/// Undoes [`take`].
pub(super) fn put_back(block: *mut u8, sample: Sample) {
    with_room(sample.profile, |samples| {
        insert(&mut samples.live, block.addr(), sample)
    });
}
