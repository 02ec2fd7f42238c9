//! Locks outside the heap that a child process can still use.

use crate::sync::{Guard, Lock};
use std::cell::UnsafeCell;

/// A lock that a forked child can reset, in case one of the parent's threads held it.
pub(super) struct ResettableLock(UnsafeCell<Lock<()>>);

impl ResettableLock {
    pub(super) const fn new() -> Self {
        Self(UnsafeCell::new(Lock::new(())))
    }

    pub(super) fn lock(&self) -> Guard<'_, ()> {
        // SAFETY: only `reset` writes the cell, and it requires that no thread be using the lock.
        unsafe { &*self.0.get() }.lock()
    }

    /// # Safety
    /// This is a new child process, none of whose threads has used the lock yet.
    pub(super) unsafe fn reset(&self) {
        // SAFETY: no thread of this process has used the lock, as this function requires, and the
        // parent's threads do not exist here.
        unsafe { self.0.get().write(Lock::new(())) }
    }
}

/// A value under a lock. It changes only inside the fork gate, so a child never sees it half
/// changed.
#[cfg(feature = "track")]
pub(crate) struct ForkSafe<T> {
    lock: ResettableLock,
    value: UnsafeCell<T>,
}

#[cfg(feature = "track")]
mod methods {
    use super::{ForkSafe, ResettableLock, UnsafeCell};
    use crate::process::{fork, start};

    // SAFETY: the value is reached only under the lock.
    unsafe impl<T: Send> Sync for ForkSafe<T> {}

    impl<T> ForkSafe<T> {
        pub(crate) const fn new(value: T) -> Self {
            Self {
                lock: ResettableLock::new(),
                value: UnsafeCell::new(value),
            }
        }

        fn locked<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
            let _lock = self.lock.lock();
            // SAFETY: the lock is held.
            change(unsafe { &mut *self.value.get() })
        }

        /// `None` if a fork keeps the thread out.
        pub(crate) fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> Option<R> {
            let _inside = start::start().then(fork::enter_as_current)??;
            Some(self.locked(change))
        }

        /// For the rare changes that can be neither skipped nor postponed. If a fork outlasts a
        /// long wait, we assume that it is waiting for this thread, and make the change anyway.
        pub(crate) fn change_after_any_fork<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
            let _inside = start::start().then(fork::enter_patiently);
            self.locked(change)
        }

        /// Reads without passing the gate. A fork in the middle leaves the value intact, and the
        /// child resets the lock.
        pub(crate) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
            start::start();
            self.locked(|value| read(value))
        }

        /// # Safety
        /// As for [`ResettableLock::reset`].
        pub(crate) unsafe fn unlock_in_child(&self) {
            // SAFETY: no thread of this new child has used the lock, as this function requires.
            unsafe { self.lock.reset() }
        }
    }
}
