//! What the tests learn about locks and counters. Outside them, all this compiles to nothing.

#[cfg(any(all(test, not(loom)), fuzzing))]
pub(crate) use recording::*;

#[cfg(not(any(all(test, not(loom)), fuzzing)))]
pub(super) use silent::*;

#[cfg(not(any(all(test, not(loom)), fuzzing)))]
mod silent {
    #[inline(always)]
    pub(crate) fn note_write<T>(_: &T) {}
    #[inline(always)]
    pub(crate) fn note_lock<T>(_: &T) {}
    #[inline(always)]
    pub(crate) fn note_unlock() {}
}

#[cfg(any(all(test, not(loom)), fuzzing))]
mod recording {
    use std::cell::{Cell, RefCell};

    /// The addresses of the locks that a thread has taken and of the counters that it has written.
    #[derive(Default)]
    pub(crate) struct Log {
        pub(crate) locks: Vec<usize>,
        pub(crate) writes: Vec<usize>,
    }

    thread_local! {
        static HELD: Cell<usize> = const { Cell::new(0) };
        static LOGGING: Cell<bool> = const { Cell::new(false) };
        static LOG: RefCell<Log> = RefCell::default();
    }

    pub(crate) fn note_write<T>(counter: &T) {
        if LOGGING.get() {
            LOG.with_borrow_mut(|log| log.writes.push(std::ptr::from_ref(counter).addr()));
        }
    }

    pub(crate) fn note_lock<T>(lock: &T) {
        HELD.set(HELD.get().wrapping_add(1));
        if LOGGING.get() {
            LOG.with_borrow_mut(|log| log.locks.push(std::ptr::from_ref(lock).addr()));
        }
    }

    pub(crate) fn note_unlock() {
        HELD.set(HELD.get().wrapping_sub(1));
    }

    /// How many locks the calling thread holds.
    pub(crate) fn locks_held() -> usize {
        HELD.get()
    }

    /// What the calling thread locks and writes during `work`.
    #[cfg(test)]
    pub(crate) fn log(work: impl FnOnce()) -> Log {
        LOGGING.set(true);
        work();
        LOGGING.set(false);
        LOG.take()
    }
}
