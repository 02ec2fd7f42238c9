//! The process's one heap: how it starts, and how it hears of forks.

use super::postponed;
use super::thread::at_thread_exit;
use crate::heap::Side;
use crate::os::{self, ExitKey};
use crate::settings::Setting;
use crate::sync::{AtomicBool, Lock, Ordering};
use std::sync::OnceLock;

pub(super) use super::heaps::HEAP;

/// Held while the heap starts, so that a fork cannot come in the middle.
static STARTING: Lock<()> = Lock::new(());

/// Set once the heap has started.
static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

pub(super) fn has_started() -> bool {
    KEY.get().is_some()
}

/// Reads the settings, the first time. `malloc` is called before any constructor has run, so this
/// cannot be left to one.
pub(super) fn start() -> Option<ExitKey> {
    if let Some(key) = KEY.get() {
        return *key;
    }
    let turn = STARTING.lock();
    let key = *KEY.get_or_init(|| {
        Setting::at_start().for_each(|setting| HEAP.store(setting));
        ExitKey::new(at_thread_exit)
    });
    drop(turn);
    register_fork_handlers();
    key
}

os::at_load! {
    os::stay_loaded();
    register_fork_handlers();
}

/// Happens by itself, at load time or at the first call if that is sooner. The earlier it does, the
/// later we lock before a fork, and the more of other libraries' handlers run first.
pub fn register_fork_handlers() {
    extern "C" fn before() {
        std::mem::forget(STARTING.lock());
        postponed::open();
        #[cfg(feature = "track")]
        crate::track::state::before_fork(|| HEAP.before_fork());
        #[cfg(not(feature = "track"))]
        HEAP.before_fork();
    }

    extern "C" fn after<const IN_CHILD: bool>() {
        let side = if IN_CHILD { Side::Child } else { Side::Parent };
        // SAFETY: the C library calls this once after `before`, on the same thread.
        unsafe {
            postponed::close(side);
            HEAP.after_fork(side);
            #[cfg(feature = "track")]
            crate::track::state::after_fork(IN_CHILD);
            STARTING.hold_for_fork(false);
        }
    }

    // It guards no other memory.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Ordering::Relaxed) {
        os::on_fork(before, after::<false>, after::<true>);
    }
}
