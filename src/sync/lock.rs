//! A lock over a futex. It never allocates, as `parking_lot`'s mutex does when it parks.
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
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Locks are held for a microsecond or two, which is less than it costs to sleep and be woken.
const SPINS: usize = if MODEL { 0 } else { 200 };

pub(crate) struct Lock<T> {
    word: Futex,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that moved the word away from `FREE` reaches the value, and the lock's
// `Acquire` and `Release` order one holder after another.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    constructor! {
        pub(crate) fn new(value: T) -> Self {
            Self { word: Futex::new(), value: UnsafeCell::new(value) }
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        if !try_take(&self.word) {
            take_contended(&self.word);
        }
        audit::note_lock(&self.word);
        Guard(self, PhantomData)
    }
}

#[inline]
fn try_take(word: &Futex) -> bool {
    word.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

#[cold]
fn take_contended(word: &Futex) {
    for _ in std::iter::repeat_n((), SPINS) {
        if word.load(Relaxed) == FREE && try_take(word) {
            return;
        }
        std::hint::spin_loop();
    }
    // Other threads may be asleep too, so we take the lock as `CONTENDED`, and our unlock wakes the
    // next.
    while word.swap(CONTENDED, Acquire) != FREE {
        word.wait(CONTENDED, None);
    }
}

/// A lock that is held. Like a `&mut T`, it can be shared between threads only if `T` can.
pub(crate) struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard, and it is borrowed mutably.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        audit::note_unlock();
        if self.0.word.swap(FREE, Release) == CONTENDED {
            self.0.word.wake_one();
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
