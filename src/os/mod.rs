//! Everything that the allocator asks of the operating system.
//!
//! Each *port* exports the same names, which are listed below. Code that is the same on every
//! system lies in this folder. Nothing here allocates from the heap unless it says so, and only
//! [`set_errno`] changes `errno`.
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
mod cpu;
#[cfg(any(all(test, not(loom)), fuzzing))]
pub(crate) mod fake;
mod futex;
mod report;

#[allow(unused_imports, reason = "some ports' `thread_slot!` expand to these")]
pub(crate) use absent::plain_thread_slot;
pub(crate) use cpu::prefetch_word_below;
pub(crate) use futex::Futex;
pub(crate) use port::{
    ExitKey, HAS_HEAP, Os, Privileges, at_load, find_symbol, find_variable, has_lost_threads,
    keeping_errno, map_wiped_by_fork, memory_size, on_fork, process_id, spawn, stay_loaded,
    thread_byte, thread_name, thread_slot, threads_fence_themselves, tools,
};
#[cfg(feature = "track")]
pub(crate) use port::{at_exit, file_at};
pub use port::{resident_size, set_errno};
pub(crate) use report::{fatal, warn};

use crate::address::Pages;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

/// Whether `SystemTime::now` works. It panics on bare WebAssembly.
#[cfg(feature = "track")]
pub(crate) const HAS_DATE: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));

/// musl's `memcmp` compares a byte at a time.
pub(crate) const MEMCMP_IS_SLOW: bool = cfg!(target_env = "musl");

/// The system and its clock, passed in so that tests can fail any call and need not sleep.
pub(crate) trait System: Sync + 'static {
    /// A power of two, from 4 to 64 KiB. Memory is mapped and purged in multiples of it.
    fn page_size(&self) -> usize;

    /// How many cores the process may run on.
    fn cores(&self) -> usize;

    /// A limit, such as `RLIMIT_AS`, that the rest of the program shares, and against which our free
    /// pages count for as long as they are mapped.
    fn address_limit(&self) -> Option<usize> {
        None
    }

    /// Whether it is possible, and harmless, to unmap a part of a reservation.
    fn unmaps_parts(&self) -> bool {
        true
    }

    /// Reserves addresses for blocks. They read as zero once committed, use small pages, and cost
    /// no memory, even under `mlockall`. On a system with huge pages, a reservation whose size is a
    /// multiple of the huge page size is also aligned to it.
    fn reserve(&self, bytes: usize) -> Option<Pages>;

    /// Makes pages of one reservation usable. It can fail, and committing twice is harmless.
    fn commit(&self, pages: Pages) -> bool;

    /// Gives the memory back, even if it is locked. The pages read as zero once they are committed again.
    ///
    /// # Safety
    /// The pages are mapped, nothing needs their contents, and they are committed before they are used.
    unsafe fn decommit(&self, pages: Pages) -> bool;

    /// Maps zeroed, usable memory on small pages, for the allocator's own use. Any length will do.
    fn map_metadata(&self, bytes: usize) -> Option<Pages>;

    /// Unmaps pages. On a system that can only unmap whole mappings, it fails for part of one.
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
    /// only [`System::decommit`] makes pages clean.
    fn purge_is_lazy(&self) -> bool {
        false
    }

    /// Whether reading a page that was never written costs no memory, as the system maps a shared page of zeros.
    fn has_zero_page(&self) -> bool {
        false
    }

    /// Whether [`System::advise_huge`] can have any effect.
    fn has_huge_pages(&self) -> bool {
        false
    }

    /// Asks for huge pages, or withdraws the request.
    fn advise_huge(&self, _pages: Pages, _huge: bool) -> bool {
        false
    }

    /// Splits any huge page in `chunk` into small pages, which can then be purged one by one.
    fn split_huge_page(&self, _chunk: Pages) {}

    /// Undoes any `madvise` or `mprotect` by the program that would hurt the next owner of these
    /// committed pages.
    fn reset_advice(&self, _pages: Pages) {}

    /// A function that says how many bytes have been touched in that way, of up to 2 MiB. It gives 0 if that
    /// is not known.
    fn residency(&self, _touch: Touch) -> impl Fn(Pages) -> usize {
        |_| 0
    }

    /// An upper bound on the process's peak RSS.
    fn process_peak(&self) -> usize {
        usize::MAX
    }

    /// The process's RSS.
    fn process_resident(&self) -> Option<usize> {
        None
    }

    /// Lets the background thread ask about the process without disturbing it. A file that it opened could
    /// take a number that the program relies on, or be closed by the program. False if that cannot be avoided.
    ///
    /// # Safety
    /// If `may_close_files`, nothing on the calling thread needs the program's file descriptors.
    unsafe fn prepare_to_watch(&self, _may_close_files: bool) -> bool {
        true
    }

    /// The container's unreclaimable memory and its limit.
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

/// Which pages count as touched. Only a system that [has a zero page](System::has_zero_page) can tell.
#[derive(Clone, Copy)]
pub(crate) enum Touch {
    Written,
    ReadOrWritten,
}

/// A thread as the kernel knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Thread {
    process: i32,
    id: i32,
}

impl Thread {
    /// A pid and tid that no thread has.
    pub(crate) const NONE: Self = Self { process: 0, id: 0 };

    /// Number 1 is the main thread.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn numbered(id: i32) -> Self {
        Self { process: 1, id }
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

/// For a library in `ffi/`: runs a function before any of the program's constructors can allocate.
/// It does so only on Linux, the one system that may have a preloaded heap to join. Priorities up
/// to 100 are reserved, so no application's constructor comes earlier.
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
