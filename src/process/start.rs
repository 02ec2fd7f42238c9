//! How the heap starts: at the first call, and again in each child process.

use super::route::heap;
use super::sweeper;
use super::thread::ThreadSlot;
use crate::os::{self, Os, System};
use crate::settings::Setting;
use crate::sync::Ordering::{Acquire, Release};
use crate::sync::{AtomicUsize, Counter, Lock, generation};
#[cfg(feature = "track")]
use std::sync::OnceLock;

/// The generation in which the heap is ready, or 0. Setting it is `Release`, and pairs with the `Acquire`
/// of each slow call.
static READY_IN: AtomicUsize = AtomicUsize::new(0);

static STARTING: Lock<()> = Lock::new(());

/// Tells the holder of [`STARTING`] from other threads, and from those of other generations.
static STARTER: Counter = Counter::new();

#[cfg(feature = "track")]
static IN_CHILD: OnceLock<fn()> = OnceLock::new();

pub(super) fn has_started() -> bool {
    READY_IN.load(Acquire) != 0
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
        generation::watch_for_forks();
        sweeper::note_process();
        match has_started() {
            true => carry_on_in_child(is_survivor || Os.current_thread().is_main()),
            false => read_settings(),
        }
        STARTER.set(0);
        READY_IN.store(now, Release);
    }
    true
}

fn read_settings() {
    #[cfg(feature = "track")]
    super::route::choose_heap();
    if super::host::get().is_none() {
        Setting::at_start().for_each(store);
    }
}

pub(super) fn store(setting: Setting) {
    heap().store(setting);
    sweeper::note_setting(setting);
}

/// Takes the same time however many threads the parent had.
fn carry_on_in_child(is_survivor: bool) {
    let survivor = ThreadSlot::current().filter(|_| is_survivor);
    survivor.inspect(|slot| slot.forget_interrupted_call());
    heap().in_child(survivor.and_then(ThreadSlot::cache));
    #[cfg(feature = "track")]
    IN_CHILD.get().inspect(|in_child| in_child());
}

/// Called by the fork handler in a child.
pub(super) fn in_child() {
    match has_started() {
        true => _ = start_now(true),
        false => sweeper::note_process(),
    }
}

/// Registers what `track` does before the first call in each child. Call it from a constructor.
#[cfg(feature = "track")]
pub(crate) fn on_new_process(in_child: fn()) {
    _ = IN_CHILD.set(in_child);
}
