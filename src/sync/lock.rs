//! A lock that never allocates: `parking_lot`'s `lock_api` over a futex. (`parking_lot`'s own mutex
//! allocates when it parks.)
//!
//! | word        | meaning                       | who leaves this state                           |
//! |-------------|-------------------------------|-------------------------------------------------|
//! | `FREE`      | nobody holds it               | anyone, by taking it                            |
//! | `HELD`      | held, nobody sleeps on it     | the holder, to `FREE`; a waiter, to `CONTENDED` |
//! | `CONTENDED` | held, someone may sleep on it | the holder, who then wakes one                  |
//!
//! Taking it is `Acquire`, and pairs with the `Release` of the last holder's unlock.

use super::Ordering::{Acquire, Relaxed, Release};
use super::{Futex, MODEL, constructor};
use crate::os;
use parking_lot::lock_api::{self, RawMutex};
use std::sync::atomic::AtomicUsize;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Locks are held for a microsecond or two, which is less than it costs to sleep and be woken.
const SPINS: usize = if MODEL { 0 } else { 200 };

/// The thread that holds every lock in order to fork, or 0. Other libraries' fork handlers run on it
/// meanwhile and may allocate, so it passes through. A thread compares this only with its own name,
/// which only it can have stored, so `Relaxed` is enough.
static FORKING_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Says whether the calling thread now holds every lock for a fork.
pub(crate) fn set_forking_thread(holds_all: bool) {
    FORKING_THREAD.store(if holds_all { os::thread_name() } else { 0 }, Relaxed);
}

/// Only a thread that the forking one has told to do something can rely on the answer.
pub(crate) fn is_fork_under_way() -> bool {
    !MODEL && FORKING_THREAD.load(Relaxed) != 0
}

pub(crate) fn is_forking_thread() -> bool {
    !MODEL && FORKING_THREAD.load(Relaxed) == os::thread_name()
}

pub(crate) struct RawLock(Futex);

/// How a thread came past the lock.
pub(crate) enum Entry {
    Locked,
    PassedThrough,
}

impl RawLock {
    #[cold]
    fn lock_contended(&self) -> Entry {
        if is_forking_thread() {
            return Entry::PassedThrough;
        }
        for _ in std::iter::repeat_n((), SPINS) {
            if !self.is_locked()
                && let Some(entry) = self.try_lock()
            {
                return entry;
            }
            std::hint::spin_loop();
        }
        // Others may be asleep too, so whoever gets it this way must wake the next.
        while self.0.swap(CONTENDED, Acquire) != FREE {
            self.0.wait(CONTENDED, None);
        }
        Entry::Locked
    }
}

// SAFETY: only the thread that moves the word away from `FREE` enters, with the orderings above. The
// forking thread enters again only between calls to the allocator, when it holds no guard.
unsafe impl RawMutex for RawLock {
    const INIT: Self = Self(Futex::ZERO);
    type Guard = Entry;

    #[inline]
    fn lock(&self) -> Entry {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    fn try_lock(&self) -> Option<Entry> {
        let taken = self.0.compare_exchange(FREE, HELD, Acquire, Relaxed);
        taken.ok().map(|_| Entry::Locked)
    }

    #[inline]
    unsafe fn unlock(&self, entry: Entry) {
        if matches!(entry, Entry::Locked) && self.0.swap(FREE, Release) == CONTENDED {
            self.0.wake_one();
        }
    }

    fn is_locked(&self) -> bool {
        self.0.load(Relaxed) != FREE
    }
}

pub(crate) type Guard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;

pub(crate) struct Lock<T>(lock_api::Mutex<RawLock, T>);

impl<T> Lock<T> {
    constructor! {
        pub(crate) fn new(value: T) -> Self {
            Self(lock_api::Mutex::from_raw(RawLock(Futex::new()), value))
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.0.lock()
    }

    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock()
    }

    /// Takes the lock before a fork, or releases it afterwards on either side.
    ///
    /// # Safety
    /// A release follows this thread's own hold, or is in a child that has no other thread.
    pub(crate) unsafe fn hold_for_fork(&self, hold: bool) {
        if hold {
            std::mem::forget(self.lock());
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.0.raw().unlock(Entry::Locked) };
        }
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::Lock;
    use crate::sync::{Cell, explore};
    use std::rc::Rc;

    #[test]
    fn three_threads_take_turns_and_none_sleeps_for_ever() {
        explore(3, || {
            let count = Rc::new(Lock::new(Cell::new(0)));
            let add = |count: Rc<Lock<Cell<u32>>>| {
                let count = count.lock();
                count.set(count.get() + 1);
            };
            let others = [count.clone(), count.clone()];
            let others = others.map(|count| loom::thread::spawn(move || add(count)));
            add(count.clone());
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(count.lock().get(), 3);
        });
    }
}
