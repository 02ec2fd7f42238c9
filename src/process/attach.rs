//! How a thread gets its cache, and gives it back.
//!
//! A guest's slot points to the stacks of the same thread's cache in the host. Their exit handlers
//! run in either order, so the host counts the slots that use a cache.

use super::host::{self, Host};
use super::route::{self, heap};
use super::start::start;
use super::sweeper;
use super::thread::{self, NUMBERS, ThreadSlot};
use crate::cache::Stacks;
use crate::os::{ExitKey, Os, System};
use std::ffi::c_void;
use std::ptr;

/// Gets the thread a cache, if it has none. The heap has started.
#[inline(always)]
pub(super) fn to_own_heap(slot: &ThreadSlot) {
    #[cold]
    fn attach(slot: &ThreadSlot) {
        // A forwarding thread gets no cache, because a free by size would push the tool's blocks on
        // its stacks.
        if slot.exited.get() || route::always_forwards() {
            return;
        }
        // Mapping a cache may call a wrapped `mmap`, which may allocate. Setting `exited` makes
        // that nested call run with no cache.
        slot.exited.set(true);
        let cache = slot.in_a_call(|| heap().acquire_cache());
        slot.exited.set(false);
        if let Some(cache) = cache {
            slot.cache.set(Some(cache));
            link(slot, cache.stacks());
        }
    }
    if slot.cache().is_none() {
        attach(slot);
    }
}

#[inline(always)]
pub(super) fn to_host(slot: &ThreadSlot, host: &Host) {
    if !slot.has_stacks() && !slot.exited.get() && host::shares_stacks() {
        // SAFETY: the stacks last until our exit handler calls `detach`.
        unsafe { (host.attach)().as_ref() }.inspect(|stacks| link(slot, stacks));
    }
}

/// Points the slot to `stacks`, and registers it for the exit handler. The slot must be ready
/// first, because `pthread_setspecific` may allocate.
fn link(slot: &ThreadSlot, stacks: &Stacks) {
    slot.stacks.set(stacks);
    slot.users.set(1);
    crate::os::thread_byte::prepare();
    if let Some(key) = thread::KEY.get_or_init(|| ExitKey::new(at_thread_exit)) {
        // SAFETY: `at_thread_exit` expects this thread's slot.
        unsafe { key.set(ptr::from_ref(slot).cast()) };
    }
}

/// Gives the thread a number, if it can have a cache. Only then will the exit handler give the
/// number back.
#[cold]
pub(crate) fn take_number(slot: &ThreadSlot) {
    if start() {
        to_own_heap(slot);
    }
    if slot.cache().is_some() {
        slot.number.set(NUMBERS.take().unwrap_or(0) as u16);
    }
}

/// As [`Host::attach`].
#[cfg(feature = "malloc")]
pub(crate) fn add_guest(slot: &ThreadSlot) -> *const Stacks {
    if start() {
        to_own_heap(slot);
    }
    let cache = slot.cache().filter(|_| slot.users.get() < u8::MAX);
    cache.map_or(ptr::null(), |cache| {
        slot.users.set(slot.users.get() + 1);
        cache.stacks()
    })
}

/// # Safety
/// `slot` is the value that [`link`] gave the key on this thread.
unsafe extern "C" fn at_thread_exit(slot: *mut c_void) {
    // SAFETY: this is the thread's slot, which lasts until the thread is gone, and `link` counted it.
    unsafe { release(&*slot.cast::<ThreadSlot>()) };
}

/// The last user gives the thread's cache back. Later calls, from other exit handlers, run with no
/// cache.
///
/// # Safety
/// `slot` is the calling thread's. The caller was counted among its users, and is one no more.
pub(crate) unsafe fn release(slot: &ThreadSlot) {
    if slot.users.replace(slot.users.get().saturating_sub(1)) > 1 {
        return;
    }
    let had_stacks = slot.has_stacks();
    slot.stacks.set(&thread::EMPTY);
    slot.exited.set(true);
    NUMBERS.give_back(slot.number.take().into());
    if let Some(host) = host::get().filter(|_| had_stacks) {
        // SAFETY: `to_host` attached this thread, and its slot no longer points to the stacks.
        return unsafe { (host.detach)() };
    }
    let Some(cache) = slot.cache.take().filter(|_| start()) else {
        return;
    };
    // The background thread may assume that the main thread outlives it, so stop it now. The next
    // one checks again.
    let is_main = Os.current_thread().is_main();
    if is_main {
        sweeper::pause();
    }
    // SAFETY: the cache was this thread's, which can no longer reach it.
    slot.in_a_call(|| unsafe { heap().retire_cache(cache) });
    if is_main {
        sweeper::resume();
    }
    sweeper::after_call(None);
}
