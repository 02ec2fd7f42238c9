//! The fork handlers, and how other threads pass the [gate](super::gate).
//!
//! A signal handler may fork. If it interrupted a slow path, the thread's count of calls in
//! progress shows that. If it interrupted a fast path, nothing does. So the fork handlers treat the
//! calling thread's cache like another thread's, which may be in use.

use super::gate::{Gate, Inside};
use super::heaps::heap;
use super::thread::Slot;
use super::{borrowers, postponed, start, sweeper};
use crate::cache::Cache;
use crate::os::{self, Os, System};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, AtomicUsize, Futex};
use std::time::Duration;

/// How long a thread waits for the gate, counted from when it shut. Most forks are over by then. A
/// longer one may be waiting for a lock that this thread holds.
const SHORT_WAIT: Duration = Duration::from_millis(20);

/// How long a fork waits for other threads to leave the heap. One may be stuck in a wrapped `madvise`,
/// on a lock that another fork handler has taken.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// Replaces [`LONG_WAIT`] when a signal handler forks from inside the heap. The other threads may
/// be waiting for a lock that the interrupted call holds.
const INTERRUPTED_WAIT: Duration = Duration::from_millis(100);

/// How long a fork sleeps between checks. Most calls finish sooner. `sched_yield` would not let a
/// thread of lower priority run.
const NAP: Duration = Duration::from_micros(20);

pub(super) static GATE: Gate = Gate::new();

/// When the gate was last shut, in microseconds. A stale value only changes the length of a wait.
static SHUT_AT: AtomicU64 = AtomicU64::new(0);

fn count_of(cache: &'static Cache) -> &'static AtomicUsize {
    &cache.calls_in_progress
}

fn current_cache() -> Option<&'static Cache> {
    Slot::current()?.cache()
}

pub(super) fn is_interrupting_the_heap() -> bool {
    current_cache().is_some_and(|cache| count_of(cache).load(Relaxed) > 0)
}

/// Whether this thread is two calls deep in the heap. That happens when a program's wrapper of
/// `madvise` allocates, and could recurse without end.
#[inline(always)]
pub(super) fn is_recursing(cache: Option<&'static Cache>) -> bool {
    cache.is_some_and(|cache| count_of(cache).load(Relaxed) > 1)
}

/// How long the calling thread may wait for others to leave the heap.
pub(super) fn patience() -> Duration {
    if is_interrupting_the_heap() {
        INTERRUPTED_WAIT
    } else {
        LONG_WAIT
    }
}

/// Passes the gate. `None` if a fork keeps the thread out. `cache` is the calling thread's.
#[inline(always)]
pub(super) fn enter(cache: Option<&'static Cache>) -> Option<Inside<'static>> {
    let count = cache.map(count_of);
    (GATE.try_enter(count, os::thread_name)).or_else(|| enter_after_waiting(count, SHORT_WAIT))
}

#[cold]
fn enter_after_waiting(
    count: Option<&'static AtomicUsize>,
    wait: Duration,
) -> Option<Inside<'static>> {
    let deadline = Duration::from_micros(SHUT_AT.load(Relaxed)) + wait;
    loop {
        GATE.wait(deadline.checked_sub(Os.now())?);
        if let Some(inside) = GATE.try_enter(count, os::thread_name) {
            return Some(inside);
        }
    }
}

pub(super) fn enter_patiently() -> Option<Inside<'static>> {
    enter_as_current().or_else(|| enter_after_waiting(current_cache().map(count_of), 2 * LONG_WAIT))
}

pub(super) fn enter_as_current() -> Option<Inside<'static>> {
    enter(current_cache())
}

pub(super) extern "C" fn before() {
    // This process may itself be a child of a fork that ran no handlers, and not have recovered
    // yet.
    if start::has_started() {
        start::start();
    }
    let (interrupting, patience) = (is_interrupting_the_heap(), patience());
    sweeper::pause(patience);
    let own = current_cache();
    if let Some(slot) = Slot::current() {
        slot.forker.set(Os.current_thread());
        // A thread with no cache has no count, so it cannot tell whether it holds a lock of the heap's.
        if !interrupting && let Some(_inside) = enter(own) {
            Slot::without_stacks(|| heap().before_fork());
        }
    }
    let now = Os.now();
    SHUT_AT.store(now.as_micros() as u64, Relaxed);
    let is_other = |cache: &&Cache| own.is_none_or(|own| !std::ptr::eq(own, *cache));
    let others = || heap().caches().filter(is_other).map(count_of);
    GATE.shut(os::thread_name(), others, || {
        Futex::new().wait(0, Some(NAP));
        Os.now() < now + patience
    });
}

pub(super) extern "C" fn in_parent() {
    GATE.open(os::thread_name());
    if !is_interrupting_the_heap() {
        Slot::without_stacks(postponed::run);
    }
    sweeper::resume();
}

pub(super) extern "C" fn in_child() {
    start::note_child();
    if !is_interrupting_the_heap() {
        borrowers::IN_CHILD.get().inspect(|in_child| in_child());
    }
    if let Some(slot) = Slot::current()
        && !is_interrupting_the_heap()
        && let Some(_inside) = enter(slot.cache())
    {
        heap().forget_other_threads(slot.forker.get());
        Slot::without_stacks(|| {
            heap().in_child();
            sweeper::resume_in_child();
        });
    }
}

/// Forgets what the parent's threads were doing. It runs once in each child, whether or not the
/// fork ran handlers.
pub(super) fn recover() {
    // SAFETY: this runs inside the child's `start`, so none of its threads has reached the list
    // yet.
    unsafe { postponed::forget() };
    GATE.reset(current_cache().map(count_of), || {
        heap().caches().map(count_of)
    });
}
