//! What is being tracked, in one word that the slow paths test.
//!
//! The word guards no other memory, so it is `Relaxed`. A change reaches the other threads by way of
//! [`publish`], which sends them down the slow path.

use super::{checked, hooks, sampler, symbols};
use crate::process::{self, ForkSafe};
use crate::sync::AtomicU8;
use crate::sync::Ordering::Relaxed;

/// `NDALLOC_CHECK` has not been read yet.
const UNDECIDED: u8 = 1;
/// Never changes once it is decided.
const CHECKED: u8 = 2;
const HOOKED: u8 = 4;
/// A profile has been started. It is never cleared, because a sampled block may outlive the
/// profile.
const SAMPLED: u8 = 8;
/// A profiler of `malloc` may start at any time. It is never cleared, because forwarded blocks may
/// outlive the profiler.
const WATCHED: u8 = 16;

static FLAGS: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Taken before the heap's locks, and never while waiting for a hook.
static PUBLISHING: ForkSafe<()> = ForkSafe::new(());

/// Whether a slow path must go through [`calls`](super::calls). A thread that receives a sampled
/// block is sure to find this true, because the thread that sampled it did.
#[inline(always)]
pub(crate) fn is_tracking() -> bool {
    FLAGS.load(Relaxed) != 0
}

#[derive(Clone, Copy)]
pub(super) struct Flags(u8);

impl Flags {
    #[inline]
    pub(super) fn now() -> Self {
        match FLAGS.load(Relaxed) {
            UNDECIDED => decide(),
            word => Self(word),
        }
    }

    #[inline]
    pub(super) fn checked(self) -> bool {
        self.0 & CHECKED != 0
    }

    #[inline]
    pub(super) fn hooked(self) -> bool {
        self.0 & HOOKED != 0
    }

    #[inline]
    pub(super) fn sampled(self) -> bool {
        self.0 & SAMPLED != 0
    }
}

#[inline]
pub(super) fn is_only_sampled() -> bool {
    FLAGS.load(Relaxed) == SAMPLED
}

#[cold]
fn decide() -> Flags {
    // Allocations made by the start-up itself are not tracked.
    if !process::start() {
        return Flags(0);
    }
    let word = if process::is_checked() { CHECKED } else { 0 };
    let earlier = FLAGS.compare_exchange(UNDECIDED, word, Relaxed, Relaxed);
    Flags(earlier.err().unwrap_or(word))
}

/// Notes whether there is any hook, and makes at least the next allocation of every thread a slow one.
pub(super) fn publish() {
    Flags::now();
    let published = PUBLISHING.change(|()| {
        let word = match hooks::any() {
            true => FLAGS.fetch_or(HOOKED, Relaxed) | HOOKED,
            false => FLAGS.fetch_and(!HOOKED, Relaxed) & !HOOKED,
        };
        process::heap().force_slow_path(word & (CHECKED | HOOKED | WATCHED) != 0);
    });
    if published.is_none() {
        // SAFETY: the job is a safe function, so it is sound to call at any time.
        unsafe { process::postpone(|_| publish(), std::ptr::null_mut()) };
    }
}

pub(super) fn announce_profile() {
    Flags::now();
    FLAGS.fetch_or(SAMPLED, Relaxed);
    publish();
}

/// From now on, forwards requests to `malloc` whenever a profiler such as memray has redirected it.
/// The price is that every call takes the slow path.
#[cfg(feature = "internal")]
pub fn watch_for_profiler() {
    Flags::now();
    if FLAGS.load(Relaxed) & WATCHED == 0
        && let Some(malloc) = crate::os::tools::linked_malloc()
    {
        PUBLISHING.change_after_any_fork(|()| {
            FLAGS.fetch_or(WATCHED, Relaxed);
            process::heap().force_slow_path(true);
            // SAFETY: the fast paths are off for good. `force_slow_path` makes every stack miss,
            // `WATCHED` diverts the fast path of `realloc`, and `publish` undoes neither.
            unsafe { process::forward::watch(malloc) };
        });
    }
}

crate::os::at_load! {
    process::on_new_process(process::Recovery {
        before_any_call: forget_other_threads,
        // The fork may have come between a change to the hooks and its publication.
        once_ready: || {
            if hooks::any() || FLAGS.load(Relaxed) & HOOKED != 0 {
                publish();
            }
        },
    });
}

fn forget_other_threads() {
    // SAFETY: `process` calls this in a new child, before any of its threads can take these locks.
    unsafe {
        checked::LEDGER.unlock_in_child();
        sampler::SAMPLES.unlock_in_child();
    }
    symbols::forget_other_threads();
    hooks::forget_other_threads();
}
