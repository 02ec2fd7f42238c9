//! What is being tracked: one word for the slow paths, and the bounds that the fast paths compare with.
//!
//! A fast path must compare a size or an address with a bound anyway. Tracking lowers that bound to
//! 0, so it costs no branch while it is off. A bound never rises again, because a sampled block may
//! outlive what sampled it.
//!
//! The bounds fall before a flag is set with `Release`, and flags are read with `Acquire`. So a thread
//! that is handed a sampled block sees the lowered bounds, as did the thread that sampled it.

use crate::class::{MAX_EXACT, MAX_SMALL};
use crate::pagemap::ADDRESS_SPACE;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{AtomicU8, AtomicUsize, constructor};

/// A set of the flags below.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Flags(u8);

impl Flags {
    pub(super) const NONE: Self = Self(0);
    /// The environment has not been read yet.
    pub(super) const UNDECIDED: Self = Self(1);
    pub(super) const CHECKED: Self = Self(2);
    pub(super) const HOOKED: Self = Self(4);
    /// A heap profile has been started. This and the next two are never cleared.
    pub(super) const PROFILED: Self = Self(8);
    /// A budget has been made.
    pub(crate) const BUDGETED: Self = Self(16);
    /// A profiler of `malloc`, such as memray, may start at any time.
    pub(super) const WATCHED: Self = Self(32);
    /// In a guest: the host tracks its blocks. It is never cleared.
    pub(super) const BY_HOST: Self = Self(64);
    /// Those that need to see every call.
    pub(super) const EVERY_CALL: Self = Self(Self::CHECKED.0 | Self::HOOKED.0 | Self::WATCHED.0);

    /// Whether nothing but the heap profile and budgets needs to see a call.
    #[inline(always)]
    pub(crate) fn only_sample(self) -> bool {
        self.0 & !(Self::PROFILED.0 | Self::BUDGETED.0) == 0
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub(crate) fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }
}

/// Either `MAX` or 0.
pub(crate) struct Bound<const MAX: usize>(AtomicUsize);

impl<const MAX: usize> Bound<MAX> {
    #[inline(always)]
    pub(crate) fn admits(&self, value: usize) -> bool {
        let is_below = value < self.0.load(Relaxed);
        if is_below {
            // SAFETY: the bound is never above `MAX`. This spares the fast path its own comparison.
            unsafe { std::hint::assert_unchecked(value < MAX) };
        } else {
            crate::sync::cold_path();
        }
        is_below
    }
}

pub(crate) struct Tracking {
    word: AtomicU8,
    /// For the offset of the last byte of a block that is allocated or reallocated.
    pub(crate) allocation: Bound<MAX_SMALL>,
    /// The same, for a block that is freed by its size.
    pub(crate) sized_free: Bound<MAX_EXACT>,
    /// For the address of a block that is freed without its size. The profile does not need it lowered.
    pub(crate) free: Bound<ADDRESS_SPACE>,
}

#[cfg(not(all(test, loom)))]
pub(crate) static TRACKING: Tracking = Tracking::new();

impl Tracking {
    constructor! {
        fn new() -> Self {
            Self {
                word: AtomicU8::new(Flags::UNDECIDED.0),
                allocation: Bound(AtomicUsize::new(MAX_SMALL)),
                sized_free: Bound(AtomicUsize::new(MAX_EXACT)),
                free: Bound(AtomicUsize::new(ADDRESS_SPACE)),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn flags(&self) -> Flags {
        Flags(self.word.load(Acquire))
    }

    /// Whether a slow path must go through [`calls`](super::calls).
    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.flags() != Flags::NONE
    }

    pub(super) fn set(&self, flag: Flags) {
        if !self.flags().has(flag) {
            self.allocation.0.store(0, Relaxed);
            self.sized_free.0.store(0, Relaxed);
            if flag != Flags::PROFILED {
                self.free.0.store(0, Relaxed);
            }
            self.word.fetch_or(flag.0, AcqRel);
        }
    }

    pub(super) fn clear(&self, flag: Flags) {
        self.word.fetch_and(!flag.0, AcqRel);
    }
}

#[cfg(all(test, loom))]
#[test]
fn loom_no_fast_path_frees_a_block_that_a_budget_has_sampled() {
    use std::rc::Rc;
    crate::sync::explore(3, || {
        let shared = Rc::new((Tracking::new(), AtomicUsize::new(0)));
        let (first, second) = (shared.clone(), shared.clone());
        let makes_a_budget = loom::thread::spawn(move || first.0.set(Flags::BUDGETED));
        let hands_over_a_block = loom::thread::spawn(move || {
            second.0.set(Flags::BUDGETED);
            second.1.store(8, crate::sync::Ordering::Release);
        });
        let (tracking, block) = (&shared.0, shared.1.load(Acquire));
        assert!(block == 0 || !tracking.free.admits(block) && !tracking.sized_free.admits(block));
        makes_a_budget.join().unwrap();
        hands_over_a_block.join().unwrap();
    });
}
