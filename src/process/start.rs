//! How the heap starts: when our code is loaded, at the first call, and again in each child process.
//!
//! A child may come from `_Fork` or a raw `clone`, which run no fork handlers. So the state of the start
//! is kept in a page that the kernel zeroes in every child (`MADV_WIPEONFORK`), and each slow path reads
//! it. A `vfork` child shares that page with its parent, and is told apart by its process id.
//!
//! | state            | meaning                                      |
//! |------------------|----------------------------------------------|
//! | `NEW`            | this process has not been seen before        |
//! | `KNOWN`          | it has, but the settings have not been read  |
//! | `READY`          | the heap can be used                         |
//! | a thread's name  | that thread is changing the state            |
//!
//! Claiming the state is `Acquire`, as is reading it, and each pairs with the `Release` that ends a change.

use super::{fork, sweeper, thread};
use crate::os::{self, ExitKey};
use crate::settings::Setting;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, Futex};
use std::ptr;
use std::sync::OnceLock;
use std::time::Duration;

const NEW: usize = 0;
const KNOWN: usize = 1;
const READY: usize = 2;

/// Holds the state until there is a page for it, or for good if there can be none.
static FIRST_STATE: AtomicUsize = AtomicUsize::new(NEW);
static STATE: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::from_ref(&FIRST_STATE).cast_mut());

/// The id of the process that was last seen to be new, or 0. The state guards it.
static PROCESS: AtomicUsize = AtomicUsize::new(0);

/// Set once the settings have been read.
static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

#[cfg(feature = "track")]
static ON_NEW_PROCESS: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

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
    state().load(Acquire) == READY || advance(READY)
}

#[cold]
fn advance(goal: usize) -> bool {
    let name = os::thread_name();
    let old = loop {
        let state = state();
        match state.load(Acquire) {
            old if old == name => return false,
            old if (goal..=READY).contains(&old) => return true,
            // Yielding would not let a thread of lower priority finish.
            old if old > READY => Futex::new().wait(0, Some(Duration::from_micros(50))),
            old if state.compare_exchange(old, name, Acquire, Relaxed).is_ok() => break old,
            _ => {}
        }
    };
    let is_child = old == NEW && PROCESS.swap(os::process_id(), Relaxed) != 0;
    if is_child {
        sweeper::forget_thread();
        fork::recover();
    } else if old == NEW
        && let Some(page) = os::map_wiped_by_fork()
    {
        // The old state stays claimed. Those who wait for it look the new one up each time.
        page.store(name, Relaxed);
        STATE.store(ptr::from_ref(page).cast_mut(), Release);
    }
    if goal == READY && !has_started() {
        #[cfg(feature = "track")]
        super::heaps::choose();
        if super::host::get().is_none() {
            Setting::at_start().for_each(super::store);
        }
        _ = KEY.set(ExitKey::new(thread::at_thread_exit));
    }
    state().store(if has_started() { READY } else { KNOWN }, Release);

    #[cfg(feature = "track")]
    if is_child && let Some(recover) = ptr::NonNull::new(ON_NEW_PROCESS.load(Relaxed)) {
        // SAFETY: only `on_new_process` stores there, and it stores such a function.
        unsafe { std::mem::transmute::<ptr::NonNull<()>, fn()>(recover)() };
    }
    true
}

/// For the fork handler in a child. Not every kernel or emulator has wiped the state.
pub(super) fn note_child() {
    if !is_own_process() || state().load(Relaxed) == NEW {
        state().store(NEW, Relaxed);
        advance(KNOWN);
    }
}

/// Has `recover` called in each child process, before its first use of the heap.
#[cfg(feature = "track")]
pub(crate) fn on_new_process(recover: fn()) {
    ON_NEW_PROCESS.store(recover as *mut (), Relaxed);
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
