//! The port for every other target, and for Miri. It has no heap: [`NdAlloc`](crate::NdAlloc) is the system's
//! allocator, and all other requests are forwarded to that. So, unlike the other ports, it may use all of the
//! standard library.

#![allow(
    unused_macros,
    unused_imports,
    reason = "some serve only the `track` feature"
)]

cfg_if::cfg_if! {
    if #[cfg(all(not(miri), any(
        target_os = "linux", target_os = "android", target_vendor = "apple", target_os = "freebsd",
        target_os = "netbsd", target_os = "openbsd", target_os = "dragonfly", target_os = "illumos",
    )))] {
        mod forks;
    } else {
        mod no_forks;
        use no_forks as forks;
    }
}
pub(crate) mod tools;

pub(crate) use super::absent::{
    Privileges, find_symbol, has_lost_threads, map_wiped_by_fork, thread_byte,
    threads_fence_themselves,
};
use super::{System, Thread};
use crate::address::{PAGE, Pages};
pub(crate) use forks::{at_load, on_fork, process_id};
use std::alloc::{self, GlobalAlloc, Layout};
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub(crate) const HAS_HEAP: bool = false;

/// The fallback system. It provides memory for our own tables, but none for blocks.
pub(crate) struct Os;

fn layout(bytes: usize) -> Option<Layout> {
    Some(
        Layout::from_size_align(bytes.max(1), PAGE)
            .ok()?
            .pad_to_align(),
    )
}

impl System for Os {
    fn page_size(&self) -> usize {
        PAGE
    }

    fn cores(&self) -> usize {
        1
    }

    fn reserve(&self, _bytes: usize) -> Option<Pages> {
        None
    }

    fn commit(&self, _pages: Pages) -> bool {
        false
    }

    unsafe fn decommit(&self, _pages: Pages) -> bool {
        false
    }

    fn map_metadata(&self, bytes: usize) -> Option<Pages> {
        // SAFETY: `layout` never gives a size of 0.
        let start = unsafe { alloc::System.alloc_zeroed(layout(bytes)?) };
        (!start.is_null()).then(|| Pages::at(start.expose_provenance(), bytes))
    }

    unsafe fn unmap(&self, pages: Pages) -> bool {
        // SAFETY: only the heap unmaps part of a mapping, and this port has no heap. So `pages` is
        // a whole block from `map_metadata`, and `layout` gives the layout that it was allocated
        // with.
        let free = |layout| unsafe { alloc::System.dealloc(pages.first_block().as_ptr(), layout) };
        layout(pages.bytes()).map(free).is_some()
    }

    unsafe fn purge(&self, _pages: Pages) -> bool {
        false
    }

    /// Nothing is swept on this port, so it needs no clock.
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn current_thread(&self) -> Thread {
        Thread { process: 1, id: -1 }
    }
}

/// The memory that the process has resident, if the system says.
pub fn resident_size() -> Option<usize> {
    None
}

pub(crate) fn memory_size() -> usize {
    usize::MAX
}

/// Does nothing, as the C library is not built for these targets.
pub fn set_errno(_code: c_int) {}

pub(crate) fn keeping_errno<T>(calls: impl FnOnce() -> T) -> T {
    calls()
}

pub(super) fn wait(_word: &AtomicU32, _expected: u32, _timeout: Option<Duration>) {
    std::thread::yield_now();
}

pub(super) fn wake(_word: &AtomicU32, _all: bool) {}

pub(super) fn write_error(line: &[u8]) {
    _ = std::io::stderr().write_all(line);
}

/// Finds nothing. This port cannot tell whether the program is setuid, so it does not trust the
/// environment.
pub(crate) fn find_variable<T>(_visit: impl FnMut(&[u8], &[u8]) -> Option<T>) -> Option<T> {
    None
}

/// An id, greater than 2, that no other live thread has.
pub(crate) fn thread_name() -> usize {
    thread_local!(static PLACE: u32 = const { 0 });
    PLACE.with(|place| std::ptr::from_ref(place).addr())
}

pub(crate) fn stay_loaded() {}

#[cfg(feature = "track")]
pub(crate) fn file_at(_address: usize) -> Option<(std::path::PathBuf, usize)> {
    None
}

/// No thread has a cache to give back, so there is no key.
#[derive(Clone, Copy)]
pub(crate) enum ExitKey {}

impl ExitKey {
    pub(crate) fn new(_at_exit: unsafe extern "C" fn(*mut c_void)) -> Option<Self> {
        None
    }

    pub(crate) fn get(self) -> *mut c_void {
        match self {}
    }

    /// # Safety
    /// It cannot be called.
    pub(crate) unsafe fn set(self, _value: *const c_void) {
        match self {}
    }
}

pub(crate) mod spawn {
    pub(crate) use crate::os::absent::has_closed_files;
    pub(crate) const LONGEST_WAIT: Option<std::time::Duration> = None;

    pub(crate) fn prepare() {}

    pub(crate) fn has_had_threads() -> bool {
        false
    }

    pub(crate) fn spawn(_job: fn(super::Privileges)) -> bool {
        false
    }

    pub(crate) fn wait_until_gone() {}

    pub(crate) fn forget() {}
}

/// Type-checks the statements, but never runs them.
macro_rules! never {
    ($($statements:tt)*) => {
        const _: fn() = || {
            $($statements)*
        };
    };
}
pub(crate) use never as at_exit;

/// Defines `own_slot()`, which gives the calling thread's `$type`.
macro_rules! thread_slot {
    ($type:ty = $new:expr, $anchor:path) => {
        $crate::os::plain_thread_slot!($type = $new);
    };
}
pub(crate) use thread_slot;
