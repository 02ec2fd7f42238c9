//! The helper thread's comings and goings. What it does in between is in `sweep`.
//!
//! | flag     | set by                                   | cleared by                        |
//! |----------|------------------------------------------|-----------------------------------|
//! | `ALIVE`  | the one thread that then starts a helper | the helper, as it leaves          |
//! | `PARKED` | the helper, to sleep until there is work | a nudge, or the helper            |
//! | `NUDGED` | anyone, to make the helper look again    | the helper, before it looks       |
//! | `BARRED` | one thread at a time, to have no helper  | that thread                       |
//!
//! No wake-up is lost: whoever makes work publishes it, fences, and then reads the flags; a helper
//! that rests changes the flags, fences, and then looks for work. So one of the two sees the other.
//! Other changes of the flags are `AcqRel`, so that each sees what was done before the last.

use crate::os::{System, Thread};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use crate::sync::gauge::AtomicUsize;
use crate::sync::{Futex, Lock, constructor, fence};
use std::time::Duration;

const ALIVE: u32 = 1;
const PARKED: u32 = 2;
const NUDGED: u32 = 4;
const BARRED: u32 = 8;

/// A thread that has left is dropped within microseconds. If its number still answers after this
/// long, another thread has been given it.
const EXIT_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Helper {
    flags: Futex,
    /// The last helper to have run.
    thread: Lock<Thread>,
    /// The process that the flags are about, or 0. It is set before a claim, and guards nothing else.
    process: AtomicUsize,
}

impl Helper {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                flags: Futex::new(),
                thread: Lock::new(Thread::NONE),
                process: AtomicUsize::new(0),
            }
        }
    }

    /// Forgets a helper that was the parent's. A fork that skips the handlers leaves the flags as they were.
    pub(super) fn note_process(&self, system: &impl System) {
        let process = system.current_thread().process();
        if ![0, process].contains(&self.process.swap(process, Relaxed)) {
            self.give_up();
        }
    }

    /// Announces work that the caller has published. True if there is no helper to see to it, and
    /// there may be one.
    #[inline]
    pub(super) fn announce_work(&self) -> bool {
        fence(SeqCst);
        let flags = self.flags.load(Relaxed);
        if flags & PARKED != 0 {
            self.nudge();
        }
        flags & (ALIVE | BARRED) == 0
    }

    /// A hint: whether [`Helper::claim`] would succeed.
    #[inline]
    pub(super) fn is_vacant(&self) -> bool {
        self.flags.load(Relaxed) & (ALIVE | BARRED) == 0
    }

    /// If true, the caller must start a helper, be one, or call [`Helper::give_up`].
    pub(super) fn claim(&self) -> bool {
        let claim = |flags| (flags & (ALIVE | BARRED) == 0).then_some(ALIVE);
        self.flags.try_update(AcqRel, Acquire, claim).is_ok()
    }

    pub(super) fn give_up(&self) {
        if self.flags.fetch_and(!ALIVE, AcqRel) & BARRED != 0 {
            self.flags.wake_all();
        }
    }

    pub(super) fn nudge(&self) {
        let nudge = |flags| (flags & ALIVE != 0).then_some(flags & !PARKED | NUDGED);
        // With no helper there is nobody to tell, but one that is leaving must see what changed.
        fence(SeqCst);
        if self.flags.try_update(AcqRel, Acquire, nudge).is_ok() {
            self.flags.wake_all();
        }
    }

    /// Makes the helper leave, and waits until the kernel no longer counts it. None starts until
    /// [`Helper::admit`].
    pub(super) fn bar(&self, system: &impl System) {
        self.note_process(system);
        let mut flags = self.flags.fetch_or(BARRED, AcqRel) | BARRED;
        if flags & ALIVE != 0 {
            self.flags.wake_all();
        }
        while flags & ALIVE != 0 {
            self.flags.wait(flags, None);
            flags = self.flags.load(Acquire);
        }
        let thread = std::mem::replace(&mut *self.thread.lock(), Thread::NONE);
        if thread != Thread::NONE {
            let deadline = system.now() + EXIT_PATIENCE;
            while !system.is_gone(thread) && system.now() < deadline {
                std::thread::yield_now();
            }
        }
    }

    /// The caller must then look for work that was announced meanwhile.
    pub(super) fn admit(&self) {
        self.flags.fetch_and(!BARRED, AcqRel);
        fence(SeqCst);
    }
}

/// What the helper itself calls.
impl Helper {
    pub(super) fn arrive(&self, thread: Thread) {
        *self.thread.lock() = thread;
    }

    /// Takes note of any nudge. False if the helper is barred.
    pub(super) fn may_go_on(&self) -> bool {
        self.flags.fetch_and(!NUDGED, AcqRel) & BARRED == 0
    }

    /// Ends early at a nudge or a bar.
    pub(super) fn sleep(&self, time: Duration) {
        self.flags.wait(ALIVE, Some(time));
    }

    /// Sleeps until there is work, a nudge or a bar.
    pub(super) fn park(&self, has_work: impl FnOnce() -> bool) {
        self.flags.fetch_or(PARKED, AcqRel);
        fence(SeqCst);
        if !has_work() {
            self.flags.wait(ALIVE | PARKED, None);
        }
        self.flags.fetch_and(!PARKED, AcqRel);
    }

    /// False if work arrived at the last moment, and the helper must stay.
    pub(super) fn leave(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.give_up();
        fence(SeqCst);
        !(has_work() && self.claim())
    }
}
