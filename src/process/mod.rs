//! The process's one heap, and how it deals with threads, forks, a host heap and the background
//! thread.
//!
//! Every call into the heap that may take a lock is made here, inside the fork [`gate`].

mod background;
mod bitmap;
pub(crate) mod borrowers;
pub(crate) mod extras;
mod fork;
mod fork_safe;
pub(crate) mod forward;
mod gate;
mod heaps;
pub(crate) mod host;
pub(crate) mod lender;
pub(crate) mod overdraft;
mod postponed;
mod stage;
mod start;
mod sweeper;
pub(crate) mod thread;

#[cfg(feature = "track")]
pub(crate) use fork_safe::ForkSafe;
pub(crate) use heaps::FAST;
#[cfg(feature = "track")]
pub(crate) use heaps::{heap, is_checked, lists_leaks};
#[cfg(feature = "track")]
pub(crate) use postponed::postpone;
#[cfg(feature = "malloc")]
pub use start::on_load;
pub use start::register_fork_handlers;
#[cfg(feature = "track")]
pub(crate) use start::{Recovery, on_new_process, start};
pub use sweeper::without_background_thread;

use crate::address::{Block, Pages};
use crate::cache::Cache;
use crate::heap::Stats;
use crate::os::{Os, System};
use crate::settings::Setting;
#[cfg(not(feature = "track"))]
use heaps::heap;
use std::ptr;
use thread::Slot;

/// Calls into the heap with the thread's cache, inside the fork gate. Afterwards it makes sure that
/// a sweep will return what is cached. `None` if a fork keeps the thread out.
#[inline(always)]
fn call<T>(slot: Option<&Slot>, call: impl FnOnce(Option<&'static Cache>) -> T) -> Option<T> {
    let inside = fork::enter(slot.and_then(Slot::cache))?;
    let result = call(slot.and_then(Slot::usable_cache));
    if inside.leave() {
        sweeper::after_call(slot);
    }
    Some(result)
}

/// A block, or null.
#[inline(never)]
pub(crate) fn allocate(slot: &Slot, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    if forward::is_on() {
        return forward::allocate(size, align, zeroed);
    }
    if let Some(host) = host::get() {
        slot.prepare_as_guest();
        return (host.allocate)(size, align, zeroed);
    }
    // SAFETY: `call` passes the calling thread's own cache.
    let allocate = |cache| unsafe { heap().allocate(cache, size, align, zeroed) };
    // If a wrapper of `madvise` is recursing into us, map the block directly. That purges nothing,
    // so the recursion ends.
    let may_call = slot.prepare() && !fork::is_recursing(slot.cache());
    let block = borrowers::making_room(|| may_call.then(|| call(Some(slot), allocate))?);
    let block = block.unwrap_or_else(|| heap().allocate_without_locks(size, align));
    block.map_or(ptr::null_mut(), Block::as_ptr)
}

/// # Safety
/// The caller gives up the block, which is not null.
#[inline(never)]
pub(crate) unsafe fn free(slot: &Slot, block: *mut u8) {
    // SAFETY: the block is given up once, to the C library, the host, the heap or the postponed list.
    // `call` passes the calling thread's own cache.
    unsafe {
        if forward::may_have_blocks() && forward::free(block) {
            return;
        }
        if let Some(host) = host::get() {
            return (host.free)(block);
        }
        let free = |cache| heap().free(cache, Block::from_ptr(block));
        if !slot.prepare() || call(Some(slot), free).is_none() {
            free_later(Some(slot), block);
        }
    }
}

/// # Safety
/// The caller gives up the block, which is not null.
#[cold]
unsafe fn free_later(slot: Option<&Slot>, block: *mut u8) {
    unsafe fn free_now(block: *mut u8) {
        // SAFETY: the block was given up to `free_later`, which passes it on once.
        unsafe {
            match start::start().then(fork::enter_as_current).flatten() {
                Some(_inside) => heap().free(None, Block::from_ptr(block)),
                None => postponed::postpone(free_now, block),
            }
        }
    }
    // Purge the block now, or a thread that keeps allocating and freeing during a slow fork would
    // pile up memory.
    let size = heap().usable_size(Block::from_ptr(block)).unwrap_or(0);
    let pages = Pages::at(block.addr(), size).inner(Os.page_size());
    // SAFETY: the pages lie within the block, whose contents nobody needs now.
    unsafe {
        // `is_purging` stops recursion through a wrapper of `madvise` that allocates and frees.
        if let Some(slot) = slot
            && !pages.is_empty()
            && !slot.is_purging.replace(true)
        {
            Os.purge(pages);
            slot.is_purging.set(false);
        }
        postponed::postpone(free_now, block);
    }
}

/// Null means failure, and the block is then as it was.
///
/// # Safety
/// The caller owns the block, which is not null, and gives it up on success.
#[inline(never)]
pub(crate) unsafe fn reallocate(slot: &Slot, block: *mut u8, size: usize, align: usize) -> *mut u8 {
    let old = Block::from_ptr(block);
    // SAFETY: the block is the caller's until a new one has its contents, and the copy fits both.
    // `call` passes the calling thread's own cache.
    unsafe {
        if forward::may_have_blocks()
            && let Some(new) = forward::reallocate(slot, block, size, align)
        {
            return new;
        }
        if let Some(host) = host::get() {
            return (host.reallocate)(block, size, align);
        }
        let resize = |cache| heap().reallocate(cache, old, size, align);
        let new = borrowers::making_room(|| slot.prepare().then(|| call(Some(slot), resize))?);
        let new = new.unwrap_or_else(|| {
            let old_size = heap().usable_size(old);
            let kept = size.min(old_size.unwrap_or_else(|| heap().bad_pointer(old)));
            let new = heap().allocate_without_locks(size, align)?;
            new.as_ptr().copy_from_nonoverlapping(block, kept);
            free_later(Some(slot), block);
            Some(new)
        });
        new.map_or(ptr::null_mut(), Block::as_ptr)
    }
}

/// Like [`call`], for `trim`, the settings and other calls that do not allocate. It does not create
/// a cache for the thread.
fn control<T>(control: impl FnOnce(Option<&'static Cache>) -> T) -> Option<T> {
    start::start().then(|| call(Slot::current(), control))?
}

pub(crate) fn stats() -> Stats {
    if let Some(host) = host::get() {
        return (host.stats)();
    }
    let stats = match start::start().then(fork::enter_as_current).flatten() {
        Some(_inside) => heap().stats(),
        // While a fork keeps us out, report only the two figures that need no lock.
        None => Stats {
            live_bytes: heap().resident().saturating_sub(heap().reclaimable()),
            cached_bytes: heap().reclaimable(),
            ..Stats::default()
        },
    };
    forward::counted_in(stats)
}

/// A host has counted it already.
#[cold]
pub(crate) fn count_refusal() {
    heap().usage().refusals.add(1);
}

/// [`usize::MAX`] if there is none.
pub(crate) fn limit() -> usize {
    start::start();
    host::get().map_or_else(|| heap().usage().limit(), |host| (host.limit)())
}

/// The bytes that count against the limit.
pub fn limited_bytes() -> usize {
    host::get().map_or_else(|| heap().resident(), |host| (host.limited_bytes)())
}

pub(crate) fn pinned_bytes() -> usize {
    match host::get() {
        Some(host) => host.pinned_bytes(),
        None => control(|_| heap().pinned_bytes()).unwrap_or(0),
    }
}

pub(crate) fn reset_peak() {
    forward::reset_peak();
    match host::get() {
        Some(host) => (host.reset_peak)(),
        None => _ = control(|_| heap().reset_peak()),
    }
}

pub(crate) extern "C" fn advise_huge_pages(block: *const u8, size: usize) {
    match host::get() {
        Some(host) => (host.advise_huge_pages)(block, size),
        None => heap().advise_huge_pages(Pages::at(block.addr(), size)),
    }
}

pub(crate) fn trim() -> usize {
    match host::get() {
        Some(host) => (host.trim)(),
        None => {
            // SAFETY: `control` passes the calling thread's own cache.
            let trim = |cache| unsafe { heap().trim(cache) };
            borrowers::sweep(true) + control(trim).unwrap_or(0)
        }
    }
}

pub(crate) fn configure(setting: Setting) {
    if let Some(host) = host::get() {
        return host.configure(setting);
    }
    // Read the environment first, so that it cannot override this setting later.
    start::start();
    store(setting);
    // SAFETY: `control` passes the calling thread's own cache.
    control(|cache| unsafe { heap().configure(cache, setting) });
}

fn store(setting: Setting) {
    heap().store(setting);
    sweeper::note_setting(setting);
}
