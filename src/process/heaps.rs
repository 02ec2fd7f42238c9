//! Which heap serves the process.
//!
//! Checked mode must see every call, also those that a fast path would answer from the page map alone.
//! So it has a heap of its own, and leaves the one that the fast paths consult empty.

use crate::heap::MainHeap;
use crate::os::Os;

/// The heap whose page map the fast paths read.
pub(crate) static FAST: MainHeap<Os> = MainHeap::new(Os);

#[cfg(not(feature = "track"))]
#[inline(always)]
pub(crate) fn heap() -> &'static MainHeap<Os> {
    &FAST
}

#[cfg(feature = "track")]
pub(crate) use either::{choose, heap, is_checked, lists_leaks};

#[cfg(feature = "track")]
mod either {
    use super::{FAST, MainHeap, Os};
    use crate::settings::{Checks, parse_checks, variable};
    use crate::sync::{AtomicBool, Ordering::Relaxed};

    static CHECKED: MainHeap<Os> = MainHeap::new(Os);

    /// Both are set while the heap starts, which every thread waits for, and never changed again.
    static IS_CHECKED: AtomicBool = AtomicBool::new(false);
    static LISTS_LEAKS: AtomicBool = AtomicBool::new(false);

    pub(crate) fn choose() {
        let checks = variable(c"NDALLOC_CHECK", parse_checks).unwrap_or(Checks::Nothing);
        LISTS_LEAKS.store(checks == Checks::FaultsAndLeaks, Relaxed);
        if checks != Checks::Nothing {
            CHECKED.force_slow_path(true);
            IS_CHECKED.store(true, Relaxed);
        }
    }

    pub(crate) fn lists_leaks() -> bool {
        LISTS_LEAKS.load(Relaxed)
    }

    /// False until the heap has started.
    #[inline(always)]
    pub(crate) fn is_checked() -> bool {
        IS_CHECKED.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn heap() -> &'static MainHeap<Os> {
        if is_checked() { &CHECKED } else { &FAST }
    }
}
