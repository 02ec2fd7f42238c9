//! What is watching the heap, in one word that the slow paths test.
//!
//! The word guards no other memory, so it is `Relaxed`. It changes only under [`SWITCH`], and a change
//! reaches the other threads through the locks of their caches, which the detour takes.

use super::{checked, hooks, sampler};
use crate::entry::heaps;
use crate::settings::{parse_switch, variable};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU8, Guard, Lock};

/// `NDALLOC_CHECK` has not been read yet.
const UNDECIDED: u8 = 1;
/// Never changes once it is decided.
const CHECKED: u8 = 2;
const HOOKED: u8 = 4;
/// A profile has been started. This stays, because a sampled block may outlive it.
const SAMPLED: u8 = 8;

static WATCH: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Holds the number of hooks. Taken before the heap's locks, and never while waiting for a hook.
static SWITCH: Lock<usize> = Lock::new(0);

/// Whether a slow path must turn to [`calls`](super::calls). A thread that was handed a sampled block
/// finds this true, as the thread that sampled it did.
#[inline(always)]
pub(crate) fn is_watching() -> bool {
    WATCH.load(Relaxed) != 0
}

#[derive(Clone, Copy)]
pub(crate) struct Watch(u8);

impl Watch {
    #[inline]
    pub(crate) fn now() -> Self {
        match WATCH.load(Relaxed) {
            UNDECIDED => decide(),
            word => Self(word),
        }
    }

    #[inline]
    pub(crate) fn checked(self) -> bool {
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

/// Whether checked mode is on, without deciding it.
#[inline]
pub(crate) fn has_checked_blocks() -> bool {
    WATCH.load(Relaxed) & CHECKED != 0
}

#[inline]
pub(super) fn is_only_sampled() -> bool {
    WATCH.load(Relaxed) == SAMPLED
}

#[cold]
fn decide() -> Watch {
    let _switch = SWITCH.lock();
    if WATCH.load(Relaxed) == UNDECIDED {
        let checked = variable(c"NDALLOC_CHECK", parse_switch) == Some(true);
        if checked {
            heaps::CHECKED.detour_everything(true);
        }
        WATCH.store(if checked { CHECKED } else { 0 }, Relaxed);
    }
    Watch(WATCH.load(Relaxed))
}

fn switch() -> Guard<'static, usize> {
    Watch::now();
    SWITCH.lock()
}

/// Changes the word, and makes at least the next allocation of every thread a slow one.
fn publish(_switch: &Guard<usize>, change: impl FnOnce(u8) -> u8) {
    let word = change(WATCH.load(Relaxed));
    WATCH.store(word, Relaxed);
    heaps::HEAP.detour_everything(word & (CHECKED | HOOKED) != 0);
}

/// Counts a hook that was added, or one that is being removed.
pub(super) fn count_hook(change: isize) {
    let mut hooks = switch();
    *hooks = hooks.wrapping_add_signed(change);
    let hooked = if *hooks > 0 { HOOKED } else { 0 };
    publish(&hooks, |word| word & !HOOKED | hooked);
}

pub(super) fn announce_profile() {
    publish(&switch(), |word| word | SAMPLED);
}

/// Takes our locks around `lock_heap`, which takes the heap's.
pub(crate) fn before_fork(lock_heap: impl FnOnce()) {
    std::mem::forget(switch());
    lock_heap();
    // These come last, because locking the heap waits for a thread that is starting the helper, and so
    // allocating. Their holders wait for nothing, but `lock` would by now let this thread pass through.
    fn hold<T>(lock: &Lock<T>) {
        while lock.try_lock().map(std::mem::forget).is_none() {
            std::thread::yield_now();
        }
    }
    hold(&sampler::SAMPLES);
    hold(&checked::LEDGER);
}

/// # Safety
/// This thread has called [`before_fork`], and this has not been called since.
pub(crate) unsafe fn after_fork(in_child: bool) {
    if in_child && Watch::now().hooked() {
        hooks::forget_other_threads();
    }
    // SAFETY: the caller's promise.
    unsafe {
        checked::LEDGER.hold_for_fork(false);
        sampler::SAMPLES.hold_for_fork(false);
        SWITCH.hold_for_fork(false);
    }
}
