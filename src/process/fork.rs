//! The fork handlers. The heap is safe without them, since a child [takes over](crate::sync::Lock)
//! any lock that was held. They make the fork cheap, and end the background thread so that the
//! program finds no thread that it did not start.
//!
//! A signal handler may fork. If it interrupted a slow path, the thread's slot shows that. If it
//! interrupted a fast path, nothing does. So the handlers treat the calling thread's cache like
//! another thread's, which may be in use.

use super::route::heap;
use super::thread::ThreadSlot;
use super::{start, sweeper};
use crate::os;
use crate::sync::generation;

pub(super) fn register_handlers() {
    os::on_fork(before, in_parent, in_child);
}

/// The calling thread's slot, unless the thread may hold one of the heap's locks.
fn slot_outside_the_heap() -> Option<&'static ThreadSlot> {
    ThreadSlot::current().filter(|slot| !slot.is_in_a_call())
}

extern "C" fn before() {
    // This process may itself be a child that has not called the heap yet.
    if start::has_started() && !ThreadSlot::is_interrupting_a_call() {
        start::start();
    }
    sweeper::pause();
    if let Some(slot) = slot_outside_the_heap() {
        slot.in_a_call(|| ThreadSlot::without_stacks(|| heap().before_fork()));
    }
    generation::before_fork();
}

extern "C" fn in_parent() {
    generation::after_fork_in_parent();
    sweeper::resume_after_fork();
}

extern "C" fn in_child() {
    generation::check_for_lost_threads();
    if !ThreadSlot::is_interrupting_a_call() {
        start::in_child();
    }
    if slot_outside_the_heap().is_some() {
        ThreadSlot::without_stacks(sweeper::resume_in_child);
    }
}
