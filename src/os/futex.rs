//! A word that threads can sleep on.

use super::port;
use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub(crate) struct Futex(AtomicU32);

impl Futex {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Sleeps if the word is `expected`. It may return early for no reason.
    pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) {
        port::wait(&self.0, expected, timeout);
    }

    #[cold]
    pub(crate) fn wake_one(&self) {
        port::wake(&self.0, false);
    }

    pub(crate) fn wake_all(&self) {
        port::wake(&self.0, true);
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        &self.0
    }
}
