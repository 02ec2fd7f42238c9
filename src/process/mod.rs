//! The process's one heap, and how it deals with threads, forks, a host heap and the background
//! thread.

mod background;
mod bitmap;
pub(crate) mod borrowers;
pub(crate) mod extras;
mod fork;
pub(crate) mod forward;
mod heaps;
pub(crate) mod host;
pub(crate) mod lender;
pub(crate) mod overdraft;
mod start;
mod sweeper;
pub(crate) mod thread;

pub(crate) use heaps::FAST;
#[cfg(feature = "track")]
pub(crate) use heaps::{heap, is_checked, lists_leaks};
#[cfg(feature = "malloc")]
pub use start::on_load;
#[cfg(feature = "track")]
pub(crate) use start::on_new_process;
pub(crate) use start::start;
pub use sweeper::without_background_thread;

use crate::address::{Block, Pages};
use crate::cache::Cache;
use crate::heap::Stats;
use crate::settings::Setting;
#[cfg(not(feature = "track"))]
use heaps::heap;
use std::ptr;
use thread::Slot;

/// Calls into the heap with the thread's cache.
#[inline(always)]
fn quietly<T>(slot: Option<&Slot>, call: impl FnOnce(Option<&'static Cache>) -> T) -> T {
    match slot {
        Some(slot) => slot.in_a_call(|| call(slot.usable_cache())),
        None => call(None),
    }
}

/// As [`quietly`], and then makes sure that a sweep will return what is cached.
#[inline(always)]
fn call<T>(slot: Option<&Slot>, call: impl FnOnce(Option<&'static Cache>) -> T) -> T {
    let result = quietly(slot, call);
    if !slot.is_some_and(Slot::is_in_a_call) {
        sweeper::after_call(slot);
    }
    result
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
    let block = match slot.prepare() && !slot.is_recursing() {
        true => borrowers::making_room(|| call(Some(slot), allocate)),
        false => heap().allocate_without_locks(size, align),
    };
    block.map_or(ptr::null_mut(), Block::as_ptr)
}

/// # Safety
/// The caller gives up the block, which is not null.
#[inline(never)]
pub(crate) unsafe fn free(slot: &Slot, block: *mut u8) {
    // SAFETY: the block is given up once, to the C library, the host or the heap.
    // `call` passes the calling thread's own cache.
    unsafe {
        if forward::may_have_blocks() && forward::free(block) {
            return;
        }
        if let Some(host) = host::get() {
            return (host.free)(block);
        }
        slot.prepare();
        call(Some(slot), |cache| {
            heap().free(cache, Block::from_ptr(block))
        });
    }
}

/// Null means failure, and the block is then as it was.
///
/// # Safety
/// The caller owns the block, which is not null, and gives it up on success.
#[inline(never)]
pub(crate) unsafe fn reallocate(slot: &Slot, block: *mut u8, size: usize, align: usize) -> *mut u8 {
    let old = Block::from_ptr(block);
    // SAFETY: the block is the caller's until a new one has its contents.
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
        slot.prepare();
        let new = borrowers::making_room(|| call(Some(slot), resize));
        new.map_or(ptr::null_mut(), Block::as_ptr)
    }
}

/// Like [`call`], for `trim`, the settings and other calls that do not allocate. It does not create
/// a cache for the thread.
fn control<T>(control: impl FnOnce(Option<&'static Cache>) -> T) -> Option<T> {
    start::start().then(|| call(Slot::current(), control))
}

pub(crate) fn stats() -> Stats {
    if let Some(host) = host::get() {
        return (host.stats)();
    }
    start::start();
    let stats = quietly(Slot::current(), |_| heap().stats());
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
            control(|cache| borrowers::sweep(true) + trim(cache)).unwrap_or(0)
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
