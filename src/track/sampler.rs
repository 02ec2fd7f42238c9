//! Samples blocks with a probability that depends on their size, and records the samples.
//!
//! Each thread counts its allocated bytes down from a distance drawn from an exponential
//! distribution. The block in which the count runs out is sampled. For a block of `size` bytes the
//! probability is `1 - exp(-size / interval)`, whatever came before, so weighting it by the inverse
//! gives no bias.
//!
//! The same countdown stops every [`COUNTDOWN_STEP`] bytes, to add them to the thread's budgets and to
//! notice a new profile.
//!
//! A sampled block is allocated as a large block, however small it is. A free by address then finds
//! no class for it, and takes the slow path. A free by size only needs to check addresses that are
//! aligned to [`ALIGN`].

use super::flags::{Flags, TRACKING};
use super::scope::{self, Scope};
use super::sites::{MAX_DEPTH, Origin, Site, Sites};
use super::table::{Table, has_room, insert, make_room, table};
use crate::address::PAGE;
use crate::class::Class;
use crate::policy::tracking::{COUNTDOWN_STEP, MAX_INTERVAL};
use crate::process::thread::TrackState;
use crate::process::{host, route};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU8, Lock, Recover};
use std::ops::AddAssign;

/// The least alignment that no class has.
pub(crate) const ALIGN: usize = 2 * PAGE;

/// No other lock is taken under this one.
pub(super) static SAMPLES: Lock<Option<Samples>> = Lock::new(None);

/// The number of the last profile, which wraps but is 0 only before the first. It changes under the lock above, and guards no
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

/// Where a block was allocated, and under which budgets.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Source {
    pub(super) stack: Site,
    /// A text with each budget's name on a line.
    pub(super) budgets: Site,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) source: Source,
    pub(super) weight: Weight,
    profile: u8,
}

pub(super) struct Samples {
    pub(super) interval: usize,
    pub(super) sites: Sites,
    /// All that was ever sampled from each source.
    pub(super) allocated: Table<Source, Weight>,
    /// By address.
    pub(super) live: Table<usize, Sample>,
    random: fastrand::Rng,
}

/// The profile goes on, with none of the parent's samples.
impl Recover for Option<Samples> {
    fn recover(&mut self) {
        if let Some(samples) = self {
            let (interval, seed) = (samples.interval.max(1), samples.random.get_seed());
            std::mem::forget(self.replace(Samples::new(interval, seed)));
        }
    }
}

impl Samples {
    fn new(interval: usize, seed: u64) -> Self {
        Self {
            interval,
            sites: Sites::new(),
            allocated: table(),
            live: table(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn draw(&mut self) -> u32 {
        (-(1.0 - self.random.f64()).ln() * self.interval as f64) as u32
    }

    fn has_room(&self) -> bool {
        self.sites.has_room() && has_room(&self.allocated) && has_room(&self.live)
    }

    /// If there is no room in the tables, the sample is lost.
    fn record(&mut self, block: *mut u8, size: usize, origins: &[Origin; 2]) -> Option<()> {
        let [stack, budgets] = origins.each_ref().map(|origin| self.sites.store(origin));
        let blocks = -1.0 / (-(size as f64) / self.interval as f64).exp_m1();
        let bytes = blocks * size as f64;
        let sample = Sample {
            source: Source { stack, budgets },
            weight: Weight { blocks, bytes },
            profile: PROFILE.load(Relaxed),
        };
        match self.allocated.get_mut(&sample.source) {
            Some(weight) => *weight += sample.weight,
            None => insert(&mut self.allocated, sample.source, sample.weight)?,
        }
        insert(&mut self.live, block.addr(), sample)
    }
}

/// False if a profile is running already.
pub(super) fn start(interval: usize, seed: u64) -> bool {
    TRACKING.set(Flags::PROFILED);
    let start = |samples: &mut Option<Samples>| {
        if samples.is_some() {
            return false;
        }
        *samples = Some(Samples::new(interval, seed));
        PROFILE.store(PROFILE.load(Relaxed) % u8::MAX + 1, Relaxed);
        true
    };
    let started = start(&mut SAMPLES.lock());
    settle(TrackState::current());
    started
}

/// Changes the samples of this profile, if it is running.
fn with_running<T>(profile: u8, change: impl FnOnce(&mut Samples) -> T) -> Option<T> {
    let is_current = || profile == PROFILE.load(Relaxed);
    SAMPLES.lock().as_mut().filter(|_| is_current()).map(change)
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

/// What the countdown will be after `size` more bytes, unless it runs out.
#[inline(always)]
pub(crate) fn countdown_after(thread: &TrackState, size: usize) -> Option<u32> {
    Some((thread.countdown.get() as usize).checked_sub(size)? as u32)
}

/// Gets a block from `obtain`, which takes an alignment, and samples it if its turn has come.
#[inline(always)]
pub(super) fn sample(
    thread: &TrackState,
    flags: Flags,
    size: usize,
    align: usize,
    obtain: impl Fn(usize) -> *mut u8,
) -> *mut u8 {
    if let Some(left) = countdown_after(thread, size) {
        thread.countdown.set(left);
        return obtain(align);
    }
    let is_due = is_due(thread, size);
    let needs_marking = is_due && Class::of(size, align).is_some() && !flags.has(Flags::CHECKED);
    let block = obtain(if needs_marking { ALIGN } else { align });
    if block.is_null() {
        // Near the limit, being sampled must not be what makes a request fail.
        return if needs_marking { obtain(align) } else { block };
    }
    add_to_budgets(thread, size);
    if is_due {
        record(thread, block, size);
    }
    block
}

/// Moves the thread on by a block that the countdown does not reach, and says whether to sample it.
fn is_due(thread: &TrackState, size: usize) -> bool {
    settle(thread);
    let left = (thread.until_sample.get() as usize).checked_sub(size);
    let is_due = left.is_none() && draw(thread);
    left.inspect(|&left| thread.until_sample.set(left as u32));
    wind_up(thread);
    is_due && !thread.inside_tracker.get()
}

/// Accounts for the bytes that the countdown has counted, and joins any new profile.
pub(super) fn settle(thread: &TrackState) {
    let counted = thread.countdown_start.get() - thread.countdown.get();
    thread.until_sample.update(|left| left - counted);
    let profile = PROFILE.load(Relaxed);
    if thread.profile.replace(profile) != profile {
        draw(thread);
    }
    wind_up(thread);
    if counted > 0 {
        add_to_budgets(thread, counted as usize);
    }
}

fn wind_up(thread: &TrackState) {
    let step = thread.until_sample.get().min(COUNTDOWN_STEP);
    thread.countdown_start.set(step);
    thread.countdown.set(step);
}

/// Chooses the distance to the thread's next sample. False if no profile is running.
fn draw(thread: &TrackState) -> bool {
    // Anything that is allocated meanwhile must find the thread's counts in order.
    thread.countdown_start.set(0);
    thread.countdown.set(0);
    let profile = Some(thread.profile.get()).filter(|&number| number > 0);
    let distance = profile.and_then(|profile| with_running(profile, Samples::draw));
    (thread.until_sample).set(distance.unwrap_or(MAX_INTERVAL as u32));
    distance.is_some()
}

fn add_to_budgets(thread: &TrackState, bytes: usize) {
    // SAFETY: `current` gives null or a live scope.
    if let Some(scope) = unsafe { scope::current(thread).as_ref() } {
        scope.count(bytes);
    }
}

#[inline(never)]
fn record(thread: &TrackState, block: *mut u8, size: usize) {
    let of_host = |host: &host::Host| (host.budgets.current)().cast::<Scope>();
    // SAFETY: each copy's `current` gives null or a live scope.
    let scope = unsafe { (host::get().map_or_else(|| scope::current(thread), of_host)).as_ref() };
    let names = Origin::written_by(|text| {
        for budget in scope.into_iter().flat_map(Scope::budgets) {
            _ = writeln!(text, "{}", budget.name());
        }
    });
    // The unwinder may allocate.
    let stack = thread.untracked(|| Origin::stack(MAX_DEPTH));
    let origins = [stack, names.unwrap_or(Origin::UNKNOWN)];
    with_room(thread.profile.get(), |samples| {
        samples.record(block, size, &origins)
    });
}

/// Removes a block from the live samples.
#[inline]
pub(super) fn take(flags: Flags, block: *mut u8) -> Option<Sample> {
    let address = block.addr();
    // A large block of the heap's starts on a page. One that is checked or forwarded may start anywhere.
    let may_start_here =
        || address.is_multiple_of(PAGE) || flags.has(Flags::CHECKED) || route::may_have_forwarded();
    if !flags.has(Flags::PROFILED) || !may_start_here() {
        return None;
    }
    SAMPLES.lock().as_mut()?.live.remove(&address)
}

/// Undoes [`take`].
pub(super) fn put_back(block: *mut u8, sample: Sample) {
    with_room(sample.profile, |samples| {
        insert(&mut samples.live, block.addr(), sample)
    });
}
