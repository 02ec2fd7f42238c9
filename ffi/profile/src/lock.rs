//! The lock for whatever an allocation waits for.
//!
//! Elsewhere we use `parking_lot`. Waiting in that allocates, and leaves an entry in a table of the
//! whole process, which a forked child inherits without the thread that was waiting.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) fn lock<T>(lock: &Mutex<T>) -> MutexGuard<'_, T> {
    lock.lock().unwrap_or_else(PoisonError::into_inner)
}
