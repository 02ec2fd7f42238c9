//! Turns tracking on, in this copy of ndalloc and in its guests.

use super::flags::{Flags, TRACKING};
use crate::process;
use crate::sync::Lock;

/// Taken before the heap's locks, and never while waiting for a hook.
static SWITCHING: Lock<()> = Lock::new(());

/// The flags, once the environment has had its say.
#[inline]
pub(super) fn flags() -> Flags {
    #[cold]
    fn decide() -> Flags {
        // Allocations made by the start-up itself are not tracked.
        if !process::start() {
            return Flags::NONE;
        }
        if process::is_checked() {
            turn_on(Flags::CHECKED);
        }
        extern "C" fn follow_host() {
            turn_on(Flags::BY_HOST);
        }
        if process::host::get().is_some_and(|host| (host.join)(Some(follow_host))) {
            follow_host();
        }
        TRACKING.clear(Flags::UNDECIDED);
        TRACKING.flags()
    }
    match TRACKING.flags() {
        flags if flags.has(Flags::UNDECIDED) => decide(),
        flags => flags,
    }
}

pub(super) fn turn_on(flag: Flags) {
    if !TRACKING.flags().has(flag) {
        process::host::guests::announce_tracking();
        TRACKING.set(flag);
    }
}

/// Sets or clears `flag`, and makes every stack miss for as long as any tool needs that.
pub(super) fn switch(flag: Flags, is_on: impl FnOnce() -> bool) {
    flags();
    let _lock = SWITCHING.lock();
    match is_on() {
        true => turn_on(flag),
        false => TRACKING.clear(flag),
    }
    process::heap().force_slow_path(TRACKING.flags().has(Flags::EVERY_CALL));
}

/// From now on, forwards requests to `malloc` whenever a profiler such as memray has redirected it.
/// The price is that every call takes the slow path.
#[cfg(feature = "internal")]
pub fn watch_for_profiler() {
    if !flags().has(Flags::WATCHED)
        && let Some(malloc) = crate::os::tools::linked_malloc()
    {
        switch(Flags::WATCHED, || true);
        // SAFETY: the fast paths are off for good, since nothing clears `WATCHED`.
        unsafe { process::route::watch(malloc) };
    }
}
