//! The copies of ndalloc whose separate heaps borrow from this copy's heap. Whatever sweeps or trims that
//! heap does theirs first.

use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicPtr, Counter};
use std::ptr;
use std::sync::OnceLock;

/// Returns what has lain unused in a copy's separate heaps, or `everything` that is free, and says how many
/// bytes the system took. It is called with no lock held.
pub(crate) type Sweep = extern "C" fn(everything: bool) -> usize;

/// Each is null, or a function of a library that stays loaded. They guard no other memory.
static SWEEPS: [AtomicPtr<()>; 16] = [const { AtomicPtr::new(ptr::null_mut()) }; 16];

static RECLAIMABLE: Counter = Counter::new();

/// What this copy's own separate heaps do in a child, after a fork that ran the handlers.
pub(crate) static IN_CHILD: OnceLock<fn()> = OnceLock::new();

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

/// At least what their sweeps could return.
#[inline(always)]
pub(super) fn reclaimable() -> usize {
    // A fall can arrive before the rise that it undoes.
    RECLAIMABLE.get().cast_signed().max(0).cast_unsigned()
}

pub(super) fn sweep(everything: bool) -> usize {
    let sweeps = SWEEPS.iter().map_while(|place| {
        // SAFETY: it is null or a function of this type.
        unsafe { std::mem::transmute::<*mut (), Option<Sweep>>(place.load(Relaxed)) }
    });
    sweeps.map(|sweep| sweep(everything)).sum()
}

/// Makes a call into the heap. If that is refused memory, the borrowers give back what they can, and it is
/// made again. The outer `None` is a call that a fork kept out.
#[inline(always)]
pub(super) fn making_room<T>(attempt: impl Fn() -> Option<Option<T>>) -> Option<Option<T>> {
    let mut may_retry = true;
    loop {
        match attempt() {
            Some(None) if may_retry && reclaimable() > 0 => _ = sweep(true),
            result => return result,
        }
        may_retry = false;
    }
}
