//! Locks outside the heap that a child process can still use.

use crate::sync::{Guard, Lock};
use std::cell::UnsafeCell;

/// A lock that may be held at the moment of a fork.
pub(super) struct ResettableLock(UnsafeCell<Lock<()>>);

impl ResettableLock {
    pub(super) const fn new() -> Self {
        Self(UnsafeCell::new(Lock::new(())))
    }

    pub(super) fn lock(&self) -> Guard<'_, ()> {
        // SAFETY: it is replaced only while no thread uses it.
        unsafe { &*self.0.get() }.lock()
    }

    /// # Safety
    /// This is a new child process, none of whose threads has used the lock yet.
    pub(super) unsafe fn reset(&self) {
        // SAFETY: whoever held it is a thread of the parent.
        unsafe { self.0.get().write(Lock::new(())) }
    }
}

/// A value under a lock. It changes only inside the fork gate, so a child finds it whole.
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

        /// For the rare calls that can neither be left out nor postponed. A fork that is still not over
        /// after a long wait is taken to be waiting for this thread, and the change is made regardless.
        pub(crate) fn change_after_any_fork<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
            let _inside = start::start().then(fork::enter_patiently);
            self.locked(change)
        }

        /// A fork may come in the middle of this, as it leaves only the lock to be mended.
        pub(crate) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
            start::start();
            self.locked(|value| read(value))
        }

        /// # Safety
        /// As for [`ResettableLock::reset`].
        pub(crate) unsafe fn unlock_in_child(&self) {
            // SAFETY: the conditions are the same.
            unsafe { self.lock.reset() }
        }
    }
}
