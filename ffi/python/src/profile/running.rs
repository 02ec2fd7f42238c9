//! The one profile that is running, and what the handler tells it.
//!
//! Threads with and without the GIL take its lock, and do not call Python while they hold it.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Instant;

use super::ledger::Ledger;
use super::timeline::{Sample, Sampler, Timeline};
use crate::lines::{Lines, MemoSlot};

thread_local! {
    static MEMO: MemoSlot = const { Cell::new(None) };
}

pub(crate) static LINES: Lines = Lines::new(&MEMO);

pub(crate) struct Running {
    /// Also tells this profile from any other.
    pub start: Instant,
    pub ledger: Ledger,
    pub timeline: Timeline,
    sampler: Option<Sampler>,
    /// A fork stops the sampler, and the next array starts it again.
    needs_sampler: bool,
}

type Guard = MutexGuard<'static, Option<Running>>;

static RUNNING: Mutex<Option<Running>> = Mutex::new(None);
/// Whether `RUNNING` is some. Relaxed: whoever then uses the profile takes the lock.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_running() -> bool {
    IS_RUNNING.load(Relaxed)
}

fn lock() -> Guard {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `action` on the profile that began at `start`, if that is still running.
pub(crate) fn with<T>(start: Instant, action: impl FnOnce(&mut Running) -> T) -> Option<T> {
    lock()
        .as_mut()
        .filter(|running| running.start == start)
        .map(action)
}

/// None if one is running already.
pub(crate) fn begin() -> Option<Instant> {
    static FORK_HANDLERS: Once = Once::new();
    // SAFETY: the library is never unloaded. The heap registered earlier, so it is locked later.
    FORK_HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    let start = Instant::now();
    let timeline = Timeline::new(Sample::take(start));
    let mut slot = lock();
    if slot.is_some() {
        return None;
    }
    let running = Running {
        start,
        ledger: Ledger::default(),
        timeline,
        sampler: None,
        needs_sampler: true,
    };
    slot.insert(running).start_sampler();
    IS_RUNNING.store(true, Relaxed);
    Some(start)
}

/// Ends the profile that began at `start`.
pub(crate) fn end(start: Instant) {
    let mut slot = lock();
    let Some(running) = slot.take_if(|running| running.start == start) else {
        return;
    };
    IS_RUNNING.store(false, Relaxed);
    drop(slot);
    if let Some(sampler) = running.sampler {
        sampler.stop();
    }
}

impl Running {
    #[cold]
    fn start_sampler(&mut self) {
        let start = self.start;
        self.needs_sampler = false;
        // Where no thread may be started, the timeline has just its two ends.
        self.sampler = Sampler::start(move || {
            let sample = Sample::take(start);
            with(start, |running| {
                running
                    .timeline
                    .push(sample.at_spike(running.ledger.spike()));
                running.ledger.forget_spike();
                running.timeline.interval
            })
        });
    }
}

/// `block` is null if the allocation failed. False if there is no memory to record it.
pub(crate) fn allocated(block: *mut u8, size: usize) -> bool {
    if block.is_null() || !is_running() {
        return true;
    }
    let site = LINES.site();
    if let Some(running) = &mut *lock() {
        if !running.ledger.make_room() {
            return false;
        }
        running.ledger.allocated(block.addr(), size, site);
        if running.needs_sampler {
            running.start_sampler();
        }
    }
    true
}

pub(crate) fn freeing(block: *mut u8) {
    if let Some(running) = &mut *lock() {
        running.ledger.freed(block.addr());
    }
}

/// Runs `reallocate`. The array stays with the line that made it, so this needs no GIL.
pub(crate) fn resize(block: *mut u8, size: usize, reallocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let take_out =
        |running: &mut Running| Some((running.start, running.ledger.take_out(block.addr())?));
    let known = lock().as_mut().and_then(take_out);
    let moved = reallocate();
    match known {
        Some((start, entry)) => drop(with(start, |running| match moved.is_null() {
            true => running.ledger.put_back(block.addr(), entry),
            false => running.ledger.resized(moved.addr(), entry, size),
        })),
        // It is older than the profile, so it may stay out of it.
        None => _ = allocated(moved, size),
    }
    moved
}

thread_local! {
    /// `ManuallyDrop`, so that the slot can be used however late in a thread's life it forks.
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    loop {
        let mut slot = lock();
        let sampler = slot.as_mut().and_then(|running| {
            running.needs_sampler = true;
            running.sampler.take()
        });
        let Some(sampler) = sampler else {
            return HELD_FOR_FORK.set(Some(ManuallyDrop::new(slot)));
        };
        drop(slot);
        sampler.stop();
    }
}

fn held_for_fork() -> Option<Guard> {
    HELD_FOR_FORK.take().map(ManuallyDrop::into_inner)
}

extern "C" fn in_parent() {
    drop(held_for_fork());
}

/// The profile is the parent's. The child may start one of its own.
extern "C" fn in_child() {
    if let Some(mut slot) = held_for_fork() {
        *slot = None;
        IS_RUNNING.store(false, Relaxed);
    }
}
