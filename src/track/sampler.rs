//! Samples blocks with a probability that depends on their size.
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

use super::flags::Flags;
use super::scope::{self, Scope};
use super::sites::{Origin, Site};
use super::{samples, saving};
use crate::address::PAGE;
use crate::class::Class;
use crate::policy::tracking::{COUNTDOWN_STEP, MAX_DEPTH, MAX_INTERVAL};
use crate::process::route;
use crate::process::thread::TrackState;

/// The least alignment that no class has.
pub(crate) const ALIGN: usize = 2 * PAGE;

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
    let profile = samples::profile_number();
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
    let distance = profile.and_then(samples::draw);
    (thread.until_sample).set(distance.unwrap_or(MAX_INTERVAL as u32));
    distance.is_some()
}

fn add_to_budgets(thread: &TrackState, bytes: usize) {
    if thread.inside_tracker.get() {
        return saving::count(bytes);
    }
    // SAFETY: `current` gives null or a live scope.
    if let Some(scope) = unsafe { scope::current(thread).as_ref() } {
        scope.count(bytes);
    }
}

#[inline(never)]
fn record(thread: &TrackState, block: *mut u8, size: usize) {
    // SAFETY: `current` gives null or a live scope.
    let scope = unsafe { scope::current(thread).as_ref() };
    let names = Origin::written_by(|text| {
        for budget in scope.into_iter().flat_map(Scope::budgets) {
            _ = writeln!(text, "{}", budget.name());
        }
    });
    // The unwinder may allocate, and so may starting the background thread.
    thread.untracked(|| {
        let stack = Site::of(&Origin::stack(MAX_DEPTH));
        let budgets = names.as_ref().map_or(Site::UNKNOWN, Site::of);
        samples::add(thread.profile.get(), block, size, [stack, budgets]);
    });
}

/// Removes a block from the live samples.
#[inline]
pub(super) fn take(flags: Flags, block: *mut u8) -> Option<samples::Sample> {
    let address = block.addr();
    // A large block of the heap's starts on a page. One that is checked or forwarded may start anywhere.
    let may_start_here =
        || address.is_multiple_of(PAGE) || flags.has(Flags::CHECKED) || route::may_have_forwarded();
    if !flags.has(Flags::PROFILED) || !may_start_here() {
        return None;
    }
    samples::take(block)
}
