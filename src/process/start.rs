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

/// Holds the state until there is a page for it, or for good if there can be none.
static FIRST_STATE: AtomicUsize = AtomicUsize::new(NEW);
static STATE: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::from_ref(&FIRST_STATE).cast_mut());

/// The id of the process that was last seen to be new, or 0. The state guards it.
static PROCESS: AtomicUsize = AtomicUsize::new(0);

/// Set once the settings have been read.
static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

#[cfg(feature = "track")]
static ON_NEW_PROCESS: OnceLock<Recovery> = OnceLock::new();

/// What the layer above does in each child process.
#[cfg(feature = "track")]
pub(crate) struct Recovery {
    /// It runs while all the child's calls wait, and cannot use the heap.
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

/// Makes the heap ready. `malloc` is called before any constructor has run, so this cannot be left to
/// one. False if the start itself is what calls, by way of a wrapped `mmap` or the like.
#[inline(always)]
pub(crate) fn start() -> bool {
    if os::has_lost_threads() {
        note_lost_threads();
    }
    state().load(Acquire) == READY || advance(READY)
}

/// As a Windows process exits, all its threads but one are killed. That is how a child finds itself after
/// a fork that ran no handlers, so it recovers in the same way.
#[cold]
fn note_lost_threads() {
    // There is only one thread now.
    static NOTED: AtomicBool = AtomicBool::new(false);
    if !NOTED.swap(true, Relaxed) {
        state().store(NEW, Relaxed);
    }
}

#[cold]
fn advance(goal: usize) -> bool {
    let (name, mut is_child) = (os::thread_name(), false);
    // Yielding would not let a thread of lower priority finish.
    let nap = || Futex::new().wait(0, Some(Duration::from_micros(50)));
    let has_advanced = stage::advance(state, name, goal, nap, |old| {
        is_child = old == NEW && PROCESS.swap(os::process_id(), Relaxed) != 0;
        if is_child {
            sweeper::forget_thread();
            fork::recover();
        } else if old == NEW
            && let Some(page) = os::map_wiped_by_fork()
        {
            // The old word stays claimed. Those who wait for it look the new one up each time.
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

/// For the fork handler in a child. Not every kernel or emulator has wiped the state.
pub(super) fn note_child() {
    if !is_own_process() || state().load(Relaxed) == NEW {
        state().store(NEW, Relaxed);
        advance(KNOWN);
    }
}

/// For a constructor.
#[cfg(feature = "track")]
pub(crate) fn on_new_process(recovery: Recovery) {
    _ = ON_NEW_PROCESS.set(recovery);
}

os::at_load! {
    on_load();
}

/// Does all that needs the loader's locks, which no allocation may wait for. It happens by itself when
/// our code is loaded.
pub fn on_load() {
    // It guards no other memory: constructors run on one thread.
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        // A tool is told by the environment, which the program may change.
        forward::is_always_on();
        advance(KNOWN);
        register_fork_handlers();
        os::stay_loaded();
        os::spawn::prepare();
    }
}

/// Happens by itself at load time. The earlier it does, the later the gate shuts before a fork, and the more
/// of other libraries' handlers have run by then.
pub fn register_fork_handlers() {
    // It guards no other memory.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Relaxed) {
        os::on_fork(fork::before, fork::in_parent, fork::in_child);
    }
}
