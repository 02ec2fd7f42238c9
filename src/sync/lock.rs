//! A lock over a futex, which a forked child can take over from a thread that the fork left behind.
//! It never allocates, as `parking_lot`'s mutex does when it parks.
//!
//! The word is 0 while the lock is free. Otherwise it holds the [generation] in which the lock was
//! taken, and a bit that says whether a thread may be sleeping on it. A holder of an earlier
//! generation is gone, so the next taker replaces it, and [recovers](Recover) the value.
//!
//! Taking it is `Acquire`, and pairs with the `Release` of the last holder's unlock.

use super::Ordering::{Acquire, Relaxed, Release};
use super::{Futex, MODEL, audit, constructor, generation};
use crate::policy::{LOCK_SLEEP, LOCK_SPINS};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

const FREE: u32 = 0;
const CONTENDED: u32 = 1;

/// A value that can be made whole after its lock's holder stopped at any instruction.
pub(crate) trait Recover {
    /// The holder's writes up to some [`order_writes`](super::order_writes) have been made, and any
    /// of those that follow it up to the next. What the holder was working on may be leaked.
    fn recover(&mut self);
}

impl Recover for () {
    fn recover(&mut self) {}
}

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
}

impl<T: Recover> Lock<T> {
    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let was_abandoned = !try_take(&self.word) && take_contended(&self.word);
        let mut guard = Guard(self, PhantomData);
        audit::note_lock(&self.word);
        if was_abandoned {
            recover(&mut *guard);
        }
        guard
    }
}

#[cold]
#[inline(never)]
fn recover(value: &mut impl Recover) {
    value.recover();
}

/// The word of a lock that a thread of this process holds.
#[inline]
fn held() -> u32 {
    generation::current() << 1
}

#[inline]
fn try_take(word: &Futex) -> bool {
    (word.compare_exchange(FREE, held(), Acquire, Relaxed)).is_ok()
}

/// True if the last holder was left behind by a fork.
#[cold]
fn take_contended(word: &Futex) -> bool {
    for _ in std::iter::repeat_n((), if MODEL { 0 } else { LOCK_SPINS }) {
        if word.load(Relaxed) == FREE && try_take(word) {
            return false;
        }
        std::hint::spin_loop();
    }
    loop {
        generation::check_for_lost_threads();
        // Other threads may be asleep too, so we take the lock as `CONTENDED`, and our unlock wakes
        // the next.
        let ours = held() | CONTENDED;
        match word.swap(ours, Acquire) {
            FREE => return false,
            old if old | CONTENDED != ours => return true,
            _ => word.wait(ours, (!MODEL).then_some(LOCK_SLEEP)),
        }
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
        if audit::may_unlock() && self.0.word.swap(FREE, Release) & CONTENDED != 0 {
            self.0.word.wake_one();
        }
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::{Lock, Recover};
    use crate::sync::{Cell, audit, explore};
    use std::rc::Rc;

    /// Always, when whole: the first two are equal.
    struct Counts([Cell<u32>; 2], Cell<u32>);

    impl Recover for Counts {
        fn recover(&mut self) {
            self.0[0].set(self.0[1].get());
            self.1.set(self.1.get() + 1);
        }
    }

    /// Three threads add one each. The result is the sum, and how often it was recovered.
    fn add_on_three_threads(first: fn(&Lock<Counts>)) -> (u32, u32) {
        let counts = Rc::new(Lock::new(Counts([0, 0].map(Cell::new), Cell::new(0))));
        first(&counts);
        let add = |counts: Rc<Lock<Counts>>| {
            let counts = &*counts.lock();
            assert_eq!(counts.0[0].get(), counts.0[1].get());
            counts.0.iter().for_each(|one| one.set(one.get() + 1));
        };
        let others = [counts.clone(), counts.clone()];
        let others = others.map(|counts| loom::thread::spawn(move || add(counts)));
        add(counts.clone());
        others.into_iter().for_each(|other| other.join().unwrap());
        let counts = &*counts.lock();
        (counts.0[0].get(), counts.1.get())
    }

    #[test]
    fn three_threads_take_turns_and_none_sleeps_for_ever() {
        explore(3, || assert_eq!(add_on_three_threads(|_| ()), (3, 0)));
    }

    #[test]
    fn one_of_a_childs_threads_recovers_what_was_held_at_the_fork() {
        let vanish = |counts: &Lock<Counts>| {
            let guard = std::mem::ManuallyDrop::new(counts.lock());
            let Counts([first, _], _) = &**guard;
            first.set(7);
            audit::simulate_fork();
        };
        explore(3, move || assert_eq!(add_on_three_threads(vanish), (3, 1)));
    }
}
