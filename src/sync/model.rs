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

pub(crate) struct Futex(Option<Queue>);

struct Queue {
    word: AtomicU32,
    /// Stands for the kernel's lock on the queue, which makes comparing and sleeping one step.
    lock: Mutex<()>,
    sleepers: Condvar,
}

impl Futex {
    /// `lock_api` demands a constant, which loom cannot give. Nothing uses it.
    pub(crate) const ZERO: Self = Self(None);

    pub(crate) fn new() -> Self {
        Self(Some(Queue {
            word: AtomicU32::new(0),
            lock: Mutex::new(()),
            sleepers: Condvar::new(),
        }))
    }

    fn queue(&self) -> &Queue {
        self.0.as_ref().expect("made by `new`")
    }

    /// A model has no time, so a wait with a timeout has always run out.
    pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) {
        if timeout.is_none() {
            let lock = self.queue().lock.lock().unwrap();
            if self.load(Ordering::Relaxed) == expected {
                drop(self.queue().sleepers.wait(lock));
            }
        }
    }

    pub(crate) fn wake_one(&self) {
        let _lock = self.queue().lock.lock();
        self.queue().sleepers.notify_one();
    }

    pub(crate) fn wake_all(&self) {
        let _lock = self.queue().lock.lock();
        self.queue().sleepers.notify_all();
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    fn deref(&self) -> &AtomicU32 {
        &self.queue().word
    }
}
