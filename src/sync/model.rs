//! The kernel's futex as loom can see it, and the way to run a model.

use super::{AtomicU32, Ordering};
use loom::sync::{Condvar, Mutex};
use std::ops::Deref;
use std::time::Duration;

/// Runs `model` in every order that needs at most `preemptions` forced switches.
pub(crate) fn explore(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(preemptions));
    builder.max_branches = 100_000;
    builder.check(model);
}

pub(crate) struct Futex {
    word: AtomicU32,
    /// Stands for the kernel's lock on the queue, which makes comparing and sleeping one step.
    lock: Mutex<()>,
    sleepers: Condvar,
}

impl Futex {
    pub(crate) fn new() -> Self {
        Self {
            word: AtomicU32::new(0),
            lock: Mutex::new(()),
            sleepers: Condvar::new(),
        }
    }

    /// A model has no clock, so a wait with a timeout returns at once.
    pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) {
        if timeout.is_none() {
            let lock = self.lock.lock().unwrap();
            if self.load(Ordering::Relaxed) == expected {
                drop(self.sleepers.wait(lock));
            }
        }
    }

    pub(crate) fn wake_one(&self) {
        let _lock = self.lock.lock();
        self.sleepers.notify_one();
    }

    pub(crate) fn wake_all(&self) {
        let _lock = self.lock.lock();
        self.sleepers.notify_all();
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    fn deref(&self) -> &AtomicU32 {
        &self.word
    }
}
