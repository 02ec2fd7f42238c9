//! How the heap starts: when our code is loaded, at the first call, and again in each child process.
//!
//! A child may come from `_Fork` or a raw `clone`, which run no fork handlers. So the state of the start
//! is kept in a page that the kernel zeroes in every child (`MADV_WIPEONFORK`), and each slow path reads
//! it. A `vfork` child shares that page with its parent, and is told apart by its process id.

use super::stage::{self, KNOWN, NEW, READY};
use super::{fork, forward, sweeper, thread};
use crate::os::{self, ExitKey};
use crate::settings::Setting;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, Futex};
use std::ptr;
use std::sync::OnceLock;
use std::time::Duration;

/// Holds the stage until the wipe-on-fork page is mapped, or for good if the system has no such
/// page.
static FIRST_STATE: AtomicUsize = AtomicUsize::new(NEW);
static STATE: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::from_ref(&FIRST_STATE).cast_mut());

/// The pid of the process that last started the heap, or 0. Only the thread that has claimed the
/// stage writes it.
static PROCESS: AtomicUsize = AtomicUsize::new(0);

/// Set once the settings have been read.
static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

#[cfg(feature = "track")]
static ON_NEW_PROCESS: OnceLock<Recovery> = OnceLock::new();

/// What `track` does in each child process.
#[cfg(feature = "track")]
pub(crate) struct Recovery {
    /// Runs while every other call in the child waits. It must not use the heap.
    pub(crate) before_any_call: fn(),
    pub(crate) once_ready: fn(),
}

#[inline(always)]
fn state() -> &'static AtomicUsize {
    // SAFETY: it points to a static or to a page that is never unmapped.
    unsafe { &*STATE.load(Acquire) }
}

pub(super) fn has_started() -> bool {
    KEY.get().is_some()
}

pub(super) fn exit_key() -> Option<ExitKey> {
    *KEY.get()?
}

/// False in a `vfork` child, which runs on its parent's memory.
pub(super) fn is_own_process() -> bool {
    PROCESS.load(Relaxed) == os::process_id()
}

/// Makes the heap ready. This cannot be left to a constructor, because `malloc` is called before
/// any has run. False if the start-up itself has called back into us, for example through a wrapper
/// of `mmap`.
#[inline(always)]
pub(crate) fn start() -> bool {
    if os::has_lost_threads() {
        note_lost_threads();
    }
    state().load(Acquire) == READY || advance(READY)
}

/// When a Windows process exits, all its threads but one are killed. That is the state of a child
/// after a fork that ran no handlers, so we recover in the same way.
#[cold]
fn note_lost_threads() {
    // `Relaxed` is enough, because only one thread is left.
    static NOTED: AtomicBool = AtomicBool::new(false);
    if !NOTED.swap(true, Relaxed) {
        state().store(NEW, Relaxed);
    }
}

#[cold]
fn advance(goal: usize) -> bool {
    let (name, mut is_child) = (os::thread_name(), false);
    // `sched_yield` would not let a thread of lower priority finish.
    let nap = || Futex::new().wait(0, Some(Duration::from_micros(50)));
    let has_advanced = stage::advance(state, name, goal, nap, |old| {
        is_child = old == NEW && PROCESS.swap(os::process_id(), Relaxed) != 0;
        if is_child {
            sweeper::forget_thread();
            fork::recover();
        } else if old == NEW
            && let Some(page) = os::map_wiped_by_fork()
        {
            // The old word stays claimed for good. Waiting threads reload `STATE` each time, and so
            // move to the new word.
            page.store(name, Relaxed);
            STATE.store(ptr::from_ref(page).cast_mut(), Release);
        }
        #[cfg(feature = "track")]
        if is_child && let Some(recover) = ON_NEW_PROCESS.get() {
            (recover.before_any_call)();
        }
        if goal == READY && !has_started() {
            read_settings();
        }
        if has_started() { READY } else { KNOWN }
    });
    #[cfg(feature = "track")]
    if is_child && let Some(recover) = ON_NEW_PROCESS.get() {
        (recover.once_ready)();
    }
    has_advanced
}

fn read_settings() {
    #[cfg(feature = "track")]
    super::heaps::choose();
    if super::host::get().is_none() {
        Setting::at_start().for_each(super::store);
    }
    _ = KEY.set(ExitKey::new(thread::at_thread_exit));
}

/// Called by the fork handler in a child. It resets the stage itself, because some kernels and
/// emulators ignore `MADV_WIPEONFORK`.
pub(super) fn note_child() {
    if !is_own_process() || state().load(Relaxed) == NEW {
        state().store(NEW, Relaxed);
        advance(KNOWN);
    }
}

/// Registers what to do in each child process. Call it from a constructor.
#[cfg(feature = "track")]
pub(crate) fn on_new_process(recovery: Recovery) {
    _ = ON_NEW_PROCESS.set(recovery);
}

os::at_load! {
    on_load();
}

/// Does everything that needs the loader's locks, which an allocation must never wait for. It is
/// called automatically when our code is loaded.
pub fn on_load() {
    // It guards no other memory: constructors run on one thread.
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        // Detect tools now, before the program can change `LD_PRELOAD`.
        forward::is_always_on();
        advance(KNOWN);
        register_fork_handlers();
        os::stay_loaded();
        os::spawn::prepare();
    }
}

/// Called automatically at load time. Prepare handlers run in reverse order of registration, so the
/// earlier this is called, the more of other libraries' handlers run before the gate shuts.
pub fn register_fork_handlers() {
    // It guards no other memory.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Relaxed) {
        os::on_fork(fork::before, fork::in_parent, fork::in_child);
    }
}
