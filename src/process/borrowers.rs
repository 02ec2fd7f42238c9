//! The copies of ndalloc whose separate heaps borrow pages from this copy's heap. Every sweep or
//! trim of this heap first sweeps theirs.

use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicPtr, Counter};
use std::ptr;

/// Sweeps one copy's separate heaps: it returns idle memory, or all free memory if `everything` is
/// set. The result is the number of bytes purged. It is called with no lock held.
pub(crate) type Sweep = extern "C" fn(everything: bool) -> usize;

/// Each is null, or a function of a library that stays loaded. They guard no other memory.
static SWEEPS: [AtomicPtr<()>; 16] = [const { AtomicPtr::new(ptr::null_mut()) }; 16];

static RECLAIMABLE: Counter = Counter::new();

/// Adding one twice is harmless. False if there are too many.
pub(super) extern "C" fn add(sweep: Sweep) -> bool {
    let sweep = sweep as *mut ();
    SWEEPS.iter().any(|place| {
        let found = place.compare_exchange(ptr::null_mut(), sweep, Relaxed, Relaxed);
        found.err().is_none_or(|other| other == sweep)
    })
}

pub(super) extern "C" fn report(old: usize, new: usize) {
    RECLAIMABLE.shift(old, new);
}

/// An upper bound on what the borrowers' sweeps could return.
#[inline(always)]
pub(super) fn reclaimable() -> usize {
    RECLAIMABLE.level()
}

pub(super) fn sweep(everything: bool) -> usize {
    let sweeps = SWEEPS.iter().map_while(|place| {
        // SAFETY: `SWEEPS` holds only null and the `Sweep` functions that `add` stored.
        unsafe { std::mem::transmute::<*mut (), Option<Sweep>>(place.load(Relaxed)) }
    });
    sweeps.map(|sweep| sweep(everything)).sum()
}

/// Runs `attempt`. If that runs out of memory, sweeps the borrowers and runs it once more.
#[inline(always)]
pub(super) fn making_room<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    let mut may_retry = true;
    loop {
        match attempt() {
            None if may_retry && reclaimable() > 0 => _ = sweep(true),
            result => return result,
        }
        may_retry = false;
    }
}
