//! Everything that the allocator asks of the operating system. A port replaces this folder.
//!
//! Nothing here allocates, except where it says so, and only [`report_no_memory`] changes `errno`.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!(
    "ndalloc supports only 64-bit Linux. Depend on it under \
     [target.'cfg(all(target_os = \"linux\", target_pointer_width = \"64\"))'.dependencies]"
);

mod container;
mod environment;
#[cfg(any(all(test, not(loom)), fuzzing))]
pub(crate) mod fake;
mod futex;
mod linux;
pub(crate) mod loader;
mod privileges;
mod process;
mod report;
pub(crate) mod spawn;
#[cfg(all(feature = "internal", not(all(test, loom))))]
pub(crate) mod tls;

pub(crate) use container::memory_size;
pub(crate) use environment::find_variable;
pub(crate) use futex::Futex;
pub(crate) use linux::Linux;
pub(crate) use privileges::Privileges;
pub(crate) use process::{
    ExitKey, at_load, find_symbol, map_wiped_by_fork, on_fork, process_id, stay_loaded, thread_name,
};
pub(crate) use report::{fatal, warn};

use crate::address::Pages;
use std::time::Duration;

/// The system and its clock, passed in so that tests can fail any call and need not sleep.
pub(crate) trait System: Sync + 'static {
    /// A power of two, from 4 to 64 KiB. Memory is mapped and purged in multiples of it.
    fn page_size(&self) -> usize;

    /// How many cores the process may run on.
    fn cores(&self) -> usize;

    /// Whether addresses that we reserve and do not use would be missed by the rest of the program.
    fn address_space_is_scarce(&self) -> bool;

    /// Reserves addresses for blocks, aligned to huge pages if `bytes` is a multiple of them. They are zero
    /// and on small pages, and cost no memory, even in a process that locks all of its own.
    fn reserve(&self, bytes: usize) -> Option<Pages>;

    /// Makes reserved pages usable. It can fail, and committing twice is harmless.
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
    unsafe fn remap(&self, pages: Pages, bytes: usize) -> Option<Pages>;

    /// Gives the memory back and leaves the pages usable. Only on success do they read as zero.
    ///
    /// # Safety
    /// The pages are mapped, and nothing needs their contents.
    unsafe fn purge(&self, pages: Pages) -> bool;

    /// Asks for huge pages, or withdraws the request.
    fn advise_huge(&self, pages: Pages, huge: bool) -> bool;

    /// Turns what is huge in a chunk into small pages, which can then be given back one by one.
    fn split_huge_page(&self, chunk: Pages);

    /// Undoes what a program may have set on committed pages, and that would hurt their next owner.
    fn reset_advice(&self, pages: Pages);

    /// How much of at most a huge page has been touched. 0 if that is not known.
    fn resident_bytes(&self, pages: Pages) -> usize;

    /// At least the most that the process's RSS has been.
    fn process_peak(&self) -> usize;

    /// The process's RSS.
    ///
    /// # Safety
    /// The calling thread is the allocator's own. It loses all its file descriptors.
    unsafe fn process_resident(&self) -> Option<usize>;

    /// The memory in use that the kernel cannot reclaim, and the limit, of the process's container.
    fn container_use(&self) -> Option<(usize, usize)>;

    /// Makes every thread of the process pass a full memory fence.
    fn fence_all_threads(&self) -> bool;

    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    fn current_thread(&self) -> Thread;

    /// Whether the kernel has certainly dropped the thread.
    fn is_gone(&self, thread: Thread) -> bool;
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

    pub(crate) fn is_main(self) -> bool {
        self != Self::NONE && self.id == self.process
    }
}

/// Sets `errno` as a failed `malloc` does.
pub(crate) fn report_no_memory() {
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    unsafe { *libc::__errno_location() = libc::ENOMEM };
}

/// Runs calls to the C library and puts `errno` back, as `free` must.
pub(crate) fn keeping_errno<T>(calls: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = calls();
        *errno = saved;
        result
    }
}
