//! The figures and settings of the heap that serves this copy. A guest calls the host's functions of
//! the same names. None of them gives the thread a cache.

use super::calls::call;
use super::host::{self, RawSetting};
use super::route::heap;
use super::start::{self, start};
use super::thread::{ThreadSlot, with_cache};
use super::{forward, sweeper};
use crate::address::Pages;
use crate::cache::{Cache, ThreadStats};
use crate::heap::{SizeTable, Stats};

fn control<T: Default>(control: impl FnOnce(Option<&'static Cache>) -> T) -> T {
    match start() {
        true => call(ThreadSlot::current(), control),
        false => T::default(),
    }
}

/// As [`control`], for a call that only reads, and so starts no sweep.
fn read<T>(read: impl FnOnce() -> T) -> T {
    start();
    with_cache(ThreadSlot::current(), |_| read())
}

pub(crate) extern "C" fn stats() -> Stats {
    match host::get() {
        Some(host) => (host.stats)(),
        None => forward::counted_in(read(|| heap().stats())),
    }
}

pub(crate) extern "C" fn thread_stats() -> ThreadStats {
    let mut stats = match host::get() {
        Some(host) => (host.thread_stats)(),
        None => (ThreadSlot::current().and_then(ThreadSlot::cache))
            .map_or_else(Default::default, Cache::thread_stats),
    };
    forward::counts::add_to_thread(&mut stats);
    stats
}

pub(crate) extern "C" fn stats_by_size(table: &mut SizeTable) {
    match host::get() {
        Some(host) => (host.stats_by_size)(table),
        None => read(|| heap().stats_by_size(table)),
    }
    forward::counts::add_to_sizes(table);
}

/// A host has counted it already.
#[cold]
pub(crate) fn count_refusal() {
    heap().usage().refusals.add(1);
}

/// The bytes that count against the limit.
pub extern "C" fn limited_bytes() -> usize {
    host::get().map_or_else(|| heap().resident(), |host| (host.limited_bytes)())
}

pub(crate) extern "C" fn pinned_bytes() -> usize {
    match host::get() {
        Some(host) => (host.pinned_bytes)(),
        None => read(|| heap().pinned_bytes()),
    }
}

pub(crate) extern "C" fn reset_peak() {
    forward::reset_peak();
    match host::get() {
        Some(host) => (host.reset_peak)(),
        None => read(|| heap().reset_peak()),
    }
}

pub(crate) extern "C" fn advise_huge_pages(block: *const u8, size: usize) {
    match host::get() {
        Some(host) => (host.advise_huge_pages)(block, size),
        None => heap().advise_huge_pages(Pages::at(block.addr(), size)),
    }
}

pub(crate) extern "C" fn trim() -> usize {
    // SAFETY: `control` passes the calling thread's own cache.
    let trim = |cache| unsafe { heap().trim(cache) };
    match host::get() {
        Some(host) => (host.trim)(),
        None => control(|cache| sweeper::sweep_separate_heaps(true) + trim(cache)),
    }
}

pub(crate) extern "C" fn configure(setting: RawSetting) {
    if let Some(host) = host::get() {
        return (host.configure)(setting);
    }
    let setting = setting.into();
    // Read the environment first, so that it cannot override this setting later.
    start();
    start::store(setting);
    // SAFETY: `control` passes the calling thread's own cache.
    control(|cache| unsafe { heap().configure(cache, setting) });
}

/// Runs `call` with the background thread stopped. Use it for calls that change the process's
/// privileges or namespaces.
///
/// If the thread was running, the cache is trimmed first. No thread then starts until the program
/// has freed much more, so the calls that usually follow, such as `capset` and `seccomp`, find none
/// either.
pub fn without_background_thread<T>(call: impl FnOnce() -> T) -> T {
    match start::has_started() && start() && sweeper::is_own_process() {
        true => sweeper::while_paused(call),
        false => call(),
    }
}
