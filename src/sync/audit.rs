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
    pub(crate) fn may_unlock() -> bool {
        true
    }
}

#[cfg(test)]
thread_local!(static FORKS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

/// From now on, the calling thread takes itself for the only thread of a new child.
#[cfg(test)]
pub(crate) fn simulate_fork() {
    FORKS.set(FORKS.get() + 1);
}

#[inline(always)]
pub(super) fn simulated_forks() -> u32 {
    #[cfg(test)]
    return FORKS.get();
    #[cfg(not(test))]
    0
}

#[cfg(any(all(test, not(loom)), fuzzing))]
mod recording {
    use std::cell::{self, RefCell};
    use std::ops::Deref;

    /// A cell before each of whose writes a thread can be [stopped](stop_after).
    #[repr(transparent)]
    pub(crate) struct Cell<T>(cell::Cell<T>);

    impl<T> Cell<T> {
        pub(crate) const fn new(value: T) -> Self {
            Self(cell::Cell::new(value))
        }

        pub(crate) fn get(&self) -> T
        where
            T: Copy,
        {
            self.0.get()
        }

        pub(crate) fn set(&self, value: T) {
            self.replace(value);
        }

        pub(crate) fn replace(&self, value: T) -> T {
            step();
            self.0.replace(value)
        }
    }

    impl<T> Deref for Cell<T> {
        type Target = cell::Cell<T>;

        fn deref(&self) -> &cell::Cell<T> {
            &self.0
        }
    }

    /// What a stopped thread unwinds with.
    struct Stopped;

    fn step() {
        if STEPS_LEFT.replace(STEPS_LEFT.get().wrapping_sub(1)) == 0 {
            std::panic::resume_unwind(Box::new(Stopped));
        }
    }

    /// Abandons `work` after `steps` writes, locks and unlocks, with its locks held. If it finishes
    /// sooner, the result is how many it took.
    #[cfg(test)]
    pub(crate) fn stop_after(steps: usize, work: impl FnOnce()) -> Option<usize> {
        STEPS_LEFT.set(steps);
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let left = STEPS_LEFT.replace(usize::MAX);
        HELD.set(0);
        match result {
            Err(panic) if !panic.is::<Stopped>() => std::panic::resume_unwind(panic),
            result => result.ok().map(|()| steps - left),
        }
    }

    /// The addresses of the locks that a thread has taken and of the counters that it has written.
    #[derive(Default)]
    pub(crate) struct Log {
        pub(crate) locks: Vec<usize>,
        pub(crate) writes: Vec<usize>,
    }

    thread_local! {
        static HELD: cell::Cell<usize> = const { cell::Cell::new(0) };
        static STEPS_LEFT: cell::Cell<usize> = const { cell::Cell::new(usize::MAX) };
        static LOGGING: cell::Cell<bool> = const { cell::Cell::new(false) };
        static LOG: RefCell<Log> = RefCell::default();
    }

    pub(crate) fn note_write<T>(counter: &T) {
        step();
        if LOGGING.get() {
            LOG.with_borrow_mut(|log| log.writes.push(std::ptr::from_ref(counter).addr()));
        }
    }

    pub(crate) fn note_lock<T>(lock: &T) {
        HELD.set(HELD.get().wrapping_add(1));
        step();
        if LOGGING.get() {
            LOG.with_borrow_mut(|log| log.locks.push(std::ptr::from_ref(lock).addr()));
        }
    }

    /// False for a thread that has been stopped.
    pub(crate) fn may_unlock() -> bool {
        HELD.set(HELD.get().wrapping_sub(1));
        !std::thread::panicking() && (step(), true).1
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
