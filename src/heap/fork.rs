//! Makes the heap whole at the moment of a fork, so that both sides can go on using it.

use super::{Caller, Heap};
use crate::os::System;
use crate::sync::set_forking_thread;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Parent,
    Child,
}

impl<S: System> Heap<S> {
    /// Leaves this thread holding every lock, with no helper running.
    pub(crate) fn before_fork(&self) {
        let mut forker = self.forking.lock();
        *forker = self.system().current_thread();
        std::mem::forget(forker);
        self.helper.bar(self.system());
        // Once shared, a cached page costs a fault and a copy to use again, which is more than a fresh
        // one. Returning them now also leaves neither side in need of a helper.
        if self.is_worth_sweeping() {
            self.trim(Caller::anonymous());
        }
        std::mem::forget(self.sweeping.lock());
        self.caches.before_fork();
        set_forking_thread(true);
    }

    /// # Safety
    /// This thread has called [`Heap::before_fork`], and this has not been called since.
    pub(crate) unsafe fn after_fork(&self, side: Side) {
        if side == Side::Child {
            let forker = *self.forking.lock();
            self.caches.forget_other_threads(forker);
            self.helper.note_process(self.system());
        }
        self.put_off_parking();
        self.helper.admit();
        // SAFETY: the caller's promise.
        unsafe {
            // Other threads may have freed more since the trim, and found the helper barred.
            self.caches
                .after_fork(self.is_worth_sweeping(), || set_forking_thread(false));
            self.sweeping.hold_for_fork(false);
            self.forking.hold_for_fork(false);
        }
    }
}
