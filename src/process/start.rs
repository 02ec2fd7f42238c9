//! How the heap starts: when our code is loaded, at the first call, and again in each child process.

use super::heaps::heap;
use super::thread::Slot;
use super::{fork, forward, sweeper, thread};
use crate::os::{self, ExitKey, Os, System};
use crate::settings::Setting;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, AtomicUsize, Counter, Lock, generation};
use std::sync::OnceLock;

/// The generation in which the heap is ready. Setting it is `Release`, and pairs with the `Acquire`
/// of each slow call.
static READY_IN: AtomicUsize = AtomicUsize::new(0);

static STARTING: Lock<()> = Lock::new(());

/// Tells the holder of [`STARTING`] from other threads, and from those of other generations.
static STARTER: Counter = Counter::new();

/// The pid of this process, and the generation in which it was read.
static PROCESS: [Counter; 2] = [Counter::new(), Counter::new()];

/// Set once the settings have been read.
static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

#[cfg(feature = "track")]
static IN_CHILD: OnceLock<fn()> = OnceLock::new();

pub(super) fn has_started() -> bool {
    KEY.get().is_some()
}

pub(super) fn exit_key() -> Option<ExitKey> {
    *KEY.get()?
}

/// False in a `vfork` child, which runs on its parent's memory.
pub(super) fn is_own_process() -> bool {
    PROCESS[0].get() == os::process_id()
}

/// Makes the heap ready. This cannot be left to a constructor, because `malloc` is called before
/// any has run. False if the start-up itself has called back into us, for example through a wrapper
/// of `mmap`.
#[inline(always)]
pub(crate) fn start() -> bool {
    if os::has_lost_threads() {
        generation::check_for_lost_threads();
    }
    READY_IN.load(Acquire) == generation::current() as usize || start_now(false)
}

/// `is_survivor` says that the caller is known to be the thread that forked.
#[cold]
fn start_now(is_survivor: bool) -> bool {
    let now = generation::current() as usize;
    let name = os::thread_name() ^ now.reverse_bits();
    if STARTER.get() == name {
        return false;
    }
    let _lock = STARTING.lock();
    if READY_IN.load(Acquire) != now {
        STARTER.set(name);
        note_process();
        match has_started() {
            true => carry_on_in_child(is_survivor || Os.current_thread().is_main()),
            false => read_settings(),
        }
        STARTER.set(0);
        READY_IN.store(now, Release);
    }
    true
}

fn note_process() {
    generation::watch_for_forks();
    let now = generation::current() as usize;
    if PROCESS[1].swap(now) != now {
        PROCESS[0].set(os::process_id());
        sweeper::forget_thread();
    }
}

fn read_settings() {
    #[cfg(feature = "track")]
    super::heaps::choose();
    if super::host::get().is_none() {
        Setting::at_start().for_each(super::store);
    }
    _ = KEY.set(ExitKey::new(thread::at_thread_exit));
}

/// Takes the same time however many threads the parent had.
fn carry_on_in_child(is_survivor: bool) {
    let survivor = Slot::current().filter(|_| is_survivor);
    survivor.inspect(|slot| slot.forget_interrupted_call());
    heap().in_child(survivor.and_then(Slot::cache));
    #[cfg(feature = "track")]
    IN_CHILD.get().inspect(|in_child| in_child());
}

/// Called by the fork handler in a child.
pub(super) fn in_child() {
    match has_started() {
        true => _ = start_now(true),
        false => note_process(),
    }
}

/// Registers what `track` does before the first call in each child. Call it from a constructor.
#[cfg(feature = "track")]
pub(crate) fn on_new_process(in_child: fn()) {
    _ = IN_CHILD.set(in_child);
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
        note_process();
        fork::register_handlers();
        os::stay_loaded();
        os::spawn::prepare();
    }
}
