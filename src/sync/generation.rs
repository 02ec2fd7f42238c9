//! The process's *generation*: a number that is new in each forked child.
//!
//! `_Fork` and a raw `clone` run no fork handlers, so the number is kept in a page that the kernel
//! zeroes in every child (`MADV_WIPEONFORK`). The first thread to read the zero picks the next
//! number. Where there is no such page, the fork handlers zero it.
//!
//! Everything here is `Relaxed`. The number changes only while the process has one thread.

use super::audit;
use crate::os;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

/// Holds the number until the wiped page is mapped, or for good if the system has none.
static UNWIPED: AtomicU32 = AtomicU32::new(0);
static WORD: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::from_ref(&UNWIPED).cast_mut());

/// No ancestor of this process had a higher number.
static HIGHEST: AtomicU32 = AtomicU32::new(0);

/// How many threads are between the two fork handlers, and the pid of their process.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static PARENT: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn word() -> &'static AtomicU32 {
    // SAFETY: it points to a static or to a page that is never unmapped.
    unsafe { &*WORD.load(Relaxed) }
}

/// The calling process's number, which is at least 1.
#[inline(always)]
pub(crate) fn current() -> u32 {
    #[cold]
    fn next() -> u32 {
        let new = HIGHEST.fetch_add(1, Relaxed) + 1;
        let earlier = word().compare_exchange(0, new, Relaxed, Relaxed);
        earlier.err().unwrap_or(new)
    }
    audit::simulated_forks()
        + match word().load(Relaxed) {
            0 => next(),
            number => number,
        }
}

/// Whether `number`, which [`current`] once gave, is this process's. It makes no call, so it suits a fast path.
#[inline(always)]
pub(crate) fn is_current(number: u32) -> bool {
    number == audit::simulated_forks() + word().load(Relaxed)
}

/// Moves the number to a page that every fork wipes. Calls after the first do nothing.
pub(crate) fn watch_for_forks() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, Relaxed)
        && let Some(page) = os::map_wiped_by_fork()
    {
        page.store(current() - audit::simulated_forks(), Relaxed);
        super::order_writes();
        WORD.store(ptr::from_ref(page).cast_mut(), Relaxed);
    }
}

pub(crate) fn before_fork() {
    PARENT.store(os::process_id(), Relaxed);
    FORKING.fetch_add(1, Relaxed);
}

pub(crate) fn after_fork_in_parent() {
    // The count can be 0 here, if a signal handler forked during this fork and this is its child.
    _ = FORKING.fetch_update(Relaxed, Relaxed, |forks| forks.checked_sub(1));
}

/// Starts a new generation if the other threads have vanished and no wiped page has shown it. A
/// thread that waits for a lock calls this too, since another library's fork handler may allocate
/// before ours has run.
#[cold]
pub(crate) fn check_for_lost_threads() {
    // When a Windows process exits, all its threads but one are killed.
    static HAS_EXITED: AtomicBool = AtomicBool::new(false);
    let is_exiting = os::has_lost_threads() && !HAS_EXITED.swap(true, Relaxed);
    let is_unwiped_child = ptr::eq(word(), &UNWIPED)
        && FORKING.load(Relaxed) > 0
        && PARENT.load(Relaxed) != os::process_id();
    if is_exiting || is_unwiped_child {
        FORKING.store(0, Relaxed);
        word().store(0, Relaxed);
    }
}
