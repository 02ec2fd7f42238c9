//! Everything that the allocator asks of the operating system.
//!
//! Each *port* gives the same names, which are listed below. What is the same on every system lies beside
//! them. Nothing here allocates from the heap, except where it says so, and only [`set_errno`] changes
//! `errno`.
//!
//! | port       | for                                                                            |
//! |------------|--------------------------------------------------------------------------------|
//! | `linux`    | 64-bit Linux, with glibc or musl                                               |
//! | `windows`  | Windows on x86-64                                                              |
//! | `posix`    | 64-bit macOS and FreeBSD; and Linux with `--cfg ndalloc_posix`, to test it     |
//! | `fallback` | all the rest, and Miri. There is no heap, and the system's allocator is called |

cfg_if::cfg_if! {
    if #[cfg(any(miri, not(target_pointer_width = "64")))] {
        mod fallback;
        use fallback as port;
    } else if #[cfg(any(target_os = "macos", target_os = "freebsd", ndalloc_posix))] {
        mod posix;
        mod unix;
        use posix as port;
        pub(crate) use posix::tls::local as thread_local_block;
    } else if #[cfg(target_os = "linux")] {
        mod linux;
        mod unix;
        use linux as port;
        #[cfg(feature = "internal")]
        pub(crate) use linux::tls::library_thread_slot;
        #[cfg(feature = "malloc")]
        pub(crate) use linux::{loader, tls::static_thread_slot};
    } else if #[cfg(all(windows, target_arch = "x86_64"))] {
        mod windows;
        use windows as port;
    } else {
        mod fallback;
        use fallback as port;
    }
}

mod absent;
#[cfg(any(all(test, not(loom)), fuzzing))]
pub(crate) mod fake;
mod futex;
mod report;

#[allow(unused_imports, reason = "some ports' `thread_slot!` expand to these")]
pub(crate) use absent::{plain_thread_slot, same_slot_in_libraries};
pub(crate) use futex::Futex;
pub(crate) use port::{
    ExitKey, HAS_HEAP, Os, Privileges, at_load, find_symbol, find_variable, has_lost_threads,
    keeping_errno, map_wiped_by_fork, memory_size, on_fork, process_id, spawn, stay_loaded,
    thread_name, thread_slot, threads_fence_themselves, tools,
};
#[cfg(feature = "track")]
pub(crate) use port::{at_exit, file_at};
pub use port::{resident_size, set_errno};
pub(crate) use report::{fatal, warn};

use crate::address::Pages;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

/// Whether the time of day can be had. Asking for it panics on bare WebAssembly.
#[cfg(feature = "track")]
pub(crate) const HAS_DATE: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));

/// musl's compares a byte at a time.
pub(crate) const MEMCMP_IS_SLOW: bool = cfg!(target_env = "musl");

/// The system and its clock, passed in so that tests can fail any call and need not sleep.
pub(crate) trait System: Sync + 'static {
    /// A power of two, from 4 to 64 KiB. Memory is mapped and purged in multiples of it.
    fn page_size(&self) -> usize;

    /// How many cores the process may run on.
    fn cores(&self) -> usize;

    /// Whether addresses that we reserve and do not use would be missed by the rest of the program.
    fn address_space_is_scarce(&self) -> bool;

    /// Reserves addresses for blocks. They are zero and on small pages, and cost no memory, even in a
    /// process that locks all of its own. Where there are huge pages, a multiple of them is aligned to them.
    fn reserve(&self, bytes: usize) -> Option<Pages>;

    /// Makes pages of one reservation usable. It can fail, and committing twice is harmless.
    fn commit(&self, pages: Pages) -> bool;

    /// Makes pages as they were when they were reserved, even if they are locked.
    ///
    /// # Safety
    /// The pages are mapped, nothing needs their contents, and they are committed before they are used.
    unsafe fn decommit(&self, pages: Pages) -> bool;

    /// Maps zeroed, usable memory on small pages, for the allocator's own use. Any length will do.
    fn map_metadata(&self, bytes: usize) -> Option<Pages>;

    /// A system that can only unmap a mapping whole may refuse a part.
    ///
    /// # Safety
    /// The pages are mapped, and nothing will use them again if this succeeds.
    unsafe fn unmap(&self, pages: Pages) -> bool;

    /// Lengthens a run of pages, moving it if need be. The new part is zero.
    ///
    /// # Safety
    /// The pages are mapped, and nothing will use their old addresses if this succeeds.
    unsafe fn remap(&self, _pages: Pages, _bytes: usize) -> Option<Pages> {
        None
    }

    /// Gives the memory back and leaves the pages usable. On success they read as zero, unless
    /// [`System::purge_is_lazy`].
    ///
    /// # Safety
    /// The pages are mapped, and nothing needs their contents.
    unsafe fn purge(&self, pages: Pages) -> bool;

    /// Whether purged pages may keep their contents, and still count against the system's limit. Then
    /// only [`System::decommit`] makes pages clean. Such a system has pages of 4 KiB.
    fn purge_is_lazy(&self) -> bool {
        false
    }

    /// Whether there is any use in [`System::advise_huge`].
    fn has_huge_pages(&self) -> bool {
        false
    }

    /// Asks for huge pages, or withdraws the request.
    fn advise_huge(&self, _pages: Pages, _huge: bool) -> bool {
        false
    }

    /// Turns what is huge in a chunk into small pages, which can then be given back one by one.
    fn split_huge_page(&self, _chunk: Pages) {}

    /// Undoes what a program may have set on committed pages, and that would hurt their next owner.
    fn reset_advice(&self, _pages: Pages) {}

    /// How much of at most a huge page has been touched. 0 if that is not known.
    fn resident_bytes(&self, pages: Pages) -> usize;

    /// At least the most that the process's RSS has been.
    fn process_peak(&self) -> usize;

    /// The process's RSS.
    ///
    /// # Safety
    /// The calling thread is the allocator's own. It may lose all its file descriptors.
    unsafe fn process_resident(&self) -> Option<usize>;

    /// The memory in use that the kernel cannot reclaim, and the limit, of the process's container.
    fn container_use(&self) -> Option<(usize, usize)> {
        None
    }

    /// Makes every thread of the process pass a full memory fence. False if that is refused. Where
    /// [`threads_fence_themselves`], a fence of the caller's own is enough.
    fn fence_all_threads(&self) -> bool {
        fence(SeqCst);
        threads_fence_themselves()
    }

    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    fn current_thread(&self) -> Thread;

    /// Whether the kernel has certainly dropped the thread.
    fn is_gone(&self, _thread: Thread) -> bool {
        false
    }
}

/// A thread as the kernel knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Thread {
    process: i32,
    id: i32,
}

impl Thread {
    /// No thread has these numbers.
    pub(crate) const NONE: Self = Self { process: 0, id: 0 };

    /// Number 1 is the main thread.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn numbered(id: i32) -> Self {
        Self { process: 1, id }
    }

    pub(crate) fn process(self) -> usize {
        self.process as usize
    }

    /// Only Linux gives the main thread the id of its process. Elsewhere this is never true.
    pub(crate) fn is_main(self) -> bool {
        self != Self::NONE && self.id == self.process
    }
}

/// Sets `errno` as a failed `malloc` does.
pub(crate) fn report_no_memory() {
    /// It has this number on every system.
    const ENOMEM: i32 = 12;
    set_errno(ENOMEM);
}

/// For a library in `ffi/`: runs a function before any of the program's constructors can allocate, on the
/// one system where there may be a preloaded heap to join. Priorities up to 100 are closed to applications.
#[cfg(feature = "internal")]
#[doc(hidden)]
#[macro_export]
macro_rules! before_constructors {
    ($function:path) => {
        #[cfg(target_os = "linux")]
        #[used]
        #[unsafe(link_section = ".init_array.00099")]
        static BEFORE_CONSTRUCTORS: extern "C" fn() = $function;
    };
}
