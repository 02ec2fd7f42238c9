//! Keeps the memory that saving a profile takes from failing anyone at the limit. Reading the program's
//! debugging information can take tens of MiB.

use crate::process::overdraft::{PastLimits, granting};
use crate::process::thread::TrackState;
use crate::process::{control::limited_bytes, limit};
use crate::sync::Counter;

/// How many saves are in progress.
static SAVES: Counter = Counter::new();
/// What they have allocated.
static TAKEN: Counter = Counter::new();

/// Runs `save`, whose allocations are neither refused, sampled nor charged to a budget.
pub(super) fn apart<T>(save: impl FnOnce() -> T) -> T {
    let _past_limits = PastLimits::begin();
    if SAVES.get() == 0 {
        TAKEN.set(0);
    }
    SAVES.add(1);
    let result = TrackState::current().untracked(save);
    SAVES.sub(1);
    result
}

/// Notes what tracking itself has allocated.
pub(super) fn count(bytes: usize) {
    TAKEN.add(bytes);
}

/// Makes an attempt to allocate `size` bytes. A refusal that a save may have caused is overruled.
#[inline(always)]
pub(super) fn sparing(size: usize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
    let saves = SAVES.get();
    let block = attempt();
    let would_fit = || {
        limited_bytes()
            .saturating_sub(TAKEN.get())
            .saturating_add(size)
            <= limit()
    };
    match block.is_null() && saves + SAVES.get() > 0 && would_fit() {
        true => granting(&attempt as &dyn Fn() -> *mut u8).0,
        false => block,
    }
}

pub(super) fn forget_other_threads() {
    SAVES.take();
}
