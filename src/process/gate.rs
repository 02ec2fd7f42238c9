//! The gate that keeps threads out of the heap while the process forks, so that the child finds every
//! lock free and every structure whole. No lock is held across the fork.
//!
//! A thread counts itself in, fences, and reads the gate. A forking thread shuts the gate, fences, and
//! reads the counts. So at least one of the two sees the other. Leaving is `Release`, and pairs with the
//! `Acquire` of the forking thread that waits for it.
//!
//! Every wait here has a timeout. A fork goes on to take locks that we know nothing of, and their
//! holders may be waiting to allocate. A thread that times out manages without the heap: it maps
//! its block directly, or postpones its free.

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicBool, AtomicUsize, Futex, constructor, fence};
use crossbeam_utils::CachePadded;
use std::ptr;
use std::time::Duration;

/// Set in `forks` in a child whose heap may have been left locked by one of the parent's threads.
/// The gate never opens again.
const BROKEN: u32 = 1 << 31;

pub(super) struct Gate {
    /// How many forks are under way. glibc lets several threads run their handlers at once.
    forks: Futex,
    /// The name of the thread that shut the gate first, or 0. Each thread only compares it with its
    /// own name, so `Relaxed` is enough.
    forker: AtomicUsize,
    /// Whether the last thread to shut the gate saw everyone leave. Only its child reads this.
    is_clear: AtomicBool,
    /// The count for all threads that have none of their own.
    shared: CachePadded<AtomicUsize>,
}

/// A call that has passed the gate.
pub(super) struct Inside<'a> {
    count: &'a AtomicUsize,
    /// The thread's own count before this call. `None` if it uses the shared count.
    outer: Option<usize>,
}

impl Inside<'_> {
    /// Leaves the gate. False if an outer call of this thread is still inside.
    #[inline(always)]
    pub(super) fn leave(self) -> bool {
        self.outer.is_none_or(|outer| outer == 0)
    }
}

impl Drop for Inside<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.outer {
            Some(outer) => self.count.store(outer, Release),
            None => _ = self.count.fetch_sub(1, Release),
        }
    }
}

impl Gate {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                forks: Futex::new(),
                forker: AtomicUsize::new(0),
                is_clear: AtomicBool::new(false),
                shared: CachePadded::new(AtomicUsize::new(0)),
            }
        }
    }

    /// `own` is a count that only this thread writes, and `name` gives the thread's name.
    #[inline(always)]
    pub(super) fn try_enter<'a>(
        &'a self,
        own: Option<&'a AtomicUsize>,
        name: impl FnOnce() -> usize,
    ) -> Option<Inside<'a>> {
        let (count, outer) = (
            own.unwrap_or(&self.shared),
            own.map(|own| own.load(Relaxed)),
        );
        match outer {
            Some(outer) => count.store(outer + 1, Relaxed),
            None => _ = count.fetch_add(1, Relaxed),
        }
        let inside = Inside { count, outer };
        fence(SeqCst);
        let may_pass = match self.forks.load(Acquire) {
            0 => true,
            // This call is nested in another, which the fork must wait for anyway.
            _ if outer.is_some_and(|outer| outer > 0) => true,
            // Let the forking thread through, because other libraries' fork handlers allocate. It
            // cannot be inside the heap at the moment when it forks.
            forks => forks == 1 && self.forker.load(Relaxed) == name(),
        };
        may_pass.then_some(inside)
    }

    /// Sleeps while the gate is shut, for at most `time`. It may return early.
    pub(super) fn wait(&self, time: Duration) {
        let forks = self.forks.load(Relaxed);
        if forks != 0 {
            self.forks.wait(forks, Some(time));
        }
    }

    /// Only a hint, unless the caller has synchronised with the thread that opened the gate.
    pub(super) fn is_open(&self) -> bool {
        self.forks.load(Relaxed) == 0
    }

    /// Shuts the gate, and waits for the other threads to leave for as long as `nap` returns true.
    /// False if some are still inside. `others` lists their counts.
    pub(super) fn shut<'a, Counts: Iterator<Item = &'a AtomicUsize>>(
        &'a self,
        name: usize,
        others: impl FnOnce() -> Counts,
        mut nap: impl FnMut() -> bool,
    ) -> bool {
        let forks = self.forks.fetch_add(1, Acquire);
        if forks == 0 {
            self.forker.store(name, Relaxed);
        }
        self.is_clear.store(false, Relaxed);
        fence(SeqCst);
        let has_left = |count: &AtomicUsize| {
            while count.load(Acquire) != 0 {
                if !nap() {
                    return false;
                }
            }
            true
        };
        let is_clear = forks < BROKEN && others().chain([&*self.shared]).all(has_left);
        self.is_clear.store(is_clear, Relaxed);
        is_clear
    }

    /// Undoes one [`Gate::shut`], in the parent.
    pub(super) fn open(&self, name: usize) {
        _ = self.forker.compare_exchange(name, 0, Relaxed, Relaxed);
        self.is_clear.store(false, Relaxed);
        // The count can be 0 here, if a signal handler forked while the gate was shut and this is
        // the child.
        let less = |forks: u32| (forks & !BROKEN > 0).then(|| forks - 1);
        _ = self.forks.fetch_update(Release, Relaxed, less);
        self.forks.wake_all();
    }

    /// In a child, whose other threads are gone. The gate opens unless one of them was inside.
    pub(super) fn reset<'a, Counts: Iterator<Item = &'a AtomicUsize>>(
        &'a self,
        own: Option<&AtomicUsize>,
        all: impl Fn() -> Counts,
    ) {
        let is_other = |count: &&AtomicUsize| own.is_none_or(|own| !ptr::eq(own, *count));
        let others = || all().filter(is_other).chain([&*self.shared]);
        // If `shut` saw every thread leave, a count above 0 belongs to a thread that was about to
        // be refused.
        let is_whole = self.forks.load(Relaxed) < BROKEN
            && (self.is_clear.load(Relaxed) || others().all(|count| count.load(Relaxed) == 0));
        if is_whole {
            // A store would copy the page on write, so skip the counts that are already 0.
            let stale = others().filter(|count| count.load(Relaxed) != 0);
            stale.for_each(|count| count.store(0, Relaxed));
        }
        self.forker.store(0, Relaxed);
        self.is_clear.store(false, Relaxed);
        self.forks.store(if is_whole { 0 } else { BROKEN }, Relaxed);
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::Gate;
    use crate::sync::{AtomicUsize, Cell, Lock, explore};
    use loom::thread::{JoinHandle, spawn, yield_now};
    use std::rc::Rc;

    /// Loom objects if a fork reads the heap at a moment that is not ordered with a change to it.
    struct Process {
        gate: Gate,
        counts: [AtomicUsize; 2],
        lock: Lock<()>,
        heap: Cell<u32>,
    }

    impl Process {
        fn new() -> Rc<Self> {
            Rc::new(Self {
                gate: Gate::new(),
                counts: [AtomicUsize::new(0), AtomicUsize::new(0)],
                lock: Lock::new(()),
                heap: Cell::new(0),
            })
        }

        /// Threads 1 and 2 have counts of their own.
        fn allocate(&self, name: usize) -> bool {
            let inside = self.gate.try_enter(self.counts.get(name - 1), || name);
            let change = |_| {
                let _lock = self.lock.lock();
                self.heap.set(self.heap.get() + 1);
            };
            inside.as_ref().map(change).is_some()
        }

        fn fork(&self, name: usize, handler: impl FnOnce()) {
            let others = || self.counts.iter();
            let nap = || {
                yield_now();
                true
            };
            assert!(self.gate.shut(name, others, nap));
            handler();
            self.heap.get();
            self.gate.open(name);
        }

        fn beside(self: &Rc<Self>, work: fn(&Self)) -> JoinHandle<()> {
            let process = self.clone();
            spawn(move || work(&process))
        }
    }

    #[test]
    fn a_fork_copies_no_call_half_done() {
        explore(3, || {
            let process = Process::new();
            let with_count = process.beside(|process| _ = process.allocate(2));
            let without = process.beside(|process| _ = process.allocate(3));
            // Read the heap first, before taking its lock adds any ordering.
            process.fork(1, || {
                process.heap.get();
                assert!(process.allocate(1));
            });
            with_count.join().unwrap();
            without.join().unwrap();
            assert!(process.allocate(2), "the gate stayed shut");
        });
    }

    #[test]
    fn a_nested_call_passes_and_does_not_end_the_outer_one() {
        explore(3, || {
            let process = Process::new();
            let other = process.beside(|process| {
                if let Some(_outer) = process.gate.try_enter(process.counts.get(1), || 2) {
                    assert!(process.allocate(2));
                    process.heap.set(0);
                }
            });
            process.fork(1, || ());
            other.join().unwrap();
        });
    }

    #[test]
    fn one_forks_handlers_do_not_change_the_heap_under_another_fork() {
        explore(2, || {
            let process = Process::new();
            let other = process.beside(|process| process.fork(2, || ()));
            process.fork(1, || _ = process.allocate(1));
            other.join().unwrap();
            assert!(process.allocate(3), "the gate stayed shut");
        });
    }
}
