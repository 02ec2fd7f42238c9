//! How a profile's threads are woken and stopped.
//!
//! Neither a channel nor `parking_lot` would do. Each sets up a thread-local when it first has to
//! wait, and the C library aborts if the memory limit is full at that moment. These threads are also
//! waiting at nearly every fork: see [`crate::lock`].

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock::lock;

/// A signal for one thread.
#[derive(Default)]
pub(super) struct Signal {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_woken: bool,
    is_stopped: bool,
}

impl Signal {
    /// Ends a `wait`. It has no effect on a thread that is not waiting.
    pub fn wake(&self) {
        lock(&self.state).is_woken = true;
        self.changed.notify_one();
    }

    /// Ends this and every later `wait` or `sleep`.
    pub fn stop(&self) {
        lock(&self.state).is_stopped = true;
        self.changed.notify_one();
    }

    /// True when woken, and false once stopped.
    pub fn wait(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_woken = false;
        let state = (self.changed).wait_while(state, |state| !state.is_woken && !state.is_stopped);
        !state.unwrap_or_else(PoisonError::into_inner).is_stopped
    }

    /// True when the time has passed, and false once stopped.
    pub fn sleep(&self, time: Duration) -> bool {
        let state = lock(&self.state);
        let slept = (self.changed).wait_timeout_while(state, time, |state| !state.is_stopped);
        !slept.unwrap_or_else(PoisonError::into_inner).0.is_stopped
    }
}
