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
use super::{Futex, MODEL, audit, constructor};
use parking_lot::lock_api::{self, RawMutex};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Locks are held for a microsecond or two, which is less than it costs to sleep and be woken.
const SPINS: usize = if MODEL { 0 } else { 200 };

pub(crate) struct RawLock(Futex);

impl RawLock {
    #[cold]
    fn lock_contended(&self) {
        for _ in std::iter::repeat_n((), SPINS) {
            if !self.is_locked() && self.try_lock().is_some() {
                return;
            }
            std::hint::spin_loop();
        }
        // Others may be asleep too, so whoever gets it this way must wake the next.
        while self.0.swap(CONTENDED, Acquire) != FREE {
            self.0.wait(CONTENDED, None);
        }
        audit::note_lock(self);
    }
}

// SAFETY: only the thread that moves the word away from `FREE` enters, with the orderings above.
unsafe impl RawMutex for RawLock {
    const INIT: Self = Self(Futex::ZERO);
    type Guard = ();

    #[inline]
    fn lock(&self) {
        self.try_lock().unwrap_or_else(|| self.lock_contended());
    }

    #[inline]
    fn try_lock(&self) -> Option<()> {
        let taken = self.0.compare_exchange(FREE, HELD, Acquire, Relaxed);
        taken.ok().map(|_| audit::note_lock(self))
    }

    #[inline]
    unsafe fn unlock(&self, (): ()) {
        audit::note_unlock();
        if self.0.swap(FREE, Release) == CONTENDED {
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
