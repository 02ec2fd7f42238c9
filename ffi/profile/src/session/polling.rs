//! A forked child's profile, until it needs its threads.
//!
//! Many children soon exit or run another program, and some calls, such as `unshare`, fail in a
//! process that has two threads. So at first the child's allocations do the watcher's work.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::objects;
use super::running::sessions;
use super::threads::TICK;
use crate::clock;
use crate::lines::{Detail, Site, attached};
use crate::os::KeptErrno;
use crate::sharing::Role;

/// A child needs its threads once it has grown by this much, or asks for this much at once.
const MOST_BYTES: u64 = 16 << 20;
/// It also needs them after this many allocations, because each one reads the clock.
const MOST_POLLS: u32 = 200_000;

/// Neither guards other memory.
static POLLS_LEFT: AtomicU32 = AtomicU32::new(0);
static NEXT_TICK: AtomicU64 = AtomicU64::new(0);

pub(super) fn start() {
    rest();
    POLLS_LEFT.store(MOST_POLLS, Relaxed);
}

fn rest() {
    NEXT_TICK.store(clock::nanoseconds() + TICK.as_nanos() as u64, Relaxed);
}

#[inline]
pub(super) fn is_on() -> bool {
    POLLS_LEFT.load(Relaxed) > 0
}

/// Does the watcher's work, if that is due.
pub(super) fn poll(size: usize) {
    let Ok(left) = POLLS_LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) else {
        return;
    };
    let is_last = left == 1 || size as u64 >= MOST_BYTES;
    if !is_last && (clock::nanoseconds() < NEXT_TICK.load(Relaxed) || attached().is_none()) {
        return;
    }
    let _errno = KeptErrno::new();
    // Finding the site may allocate, which must not tick again.
    POLLS_LEFT.store(0, Relaxed);
    let Some(session) = sessions().find(|session| session.recording.role == Role::Forked) else {
        return;
    };
    let recording = &session.recording;
    // If objects do not poll, any number of lines may have run since the last tick.
    let site = objects::are_watched().then(|| recording.lines.site(Detail::Whole));
    recording.settle(site.flatten().unwrap_or(Site::NATIVE), false);
    session.save_if_due();
    let growth = recording.recorder(|recorder| recorder.growth());
    let needs_threads = is_last || growth >= Some(MOST_BYTES);
    if !(needs_threads && session.start_threads_soon()) {
        rest();
        POLLS_LEFT.store(left, Relaxed);
    }
}
