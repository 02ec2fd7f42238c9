//! Figures and settings of the process's heap.

use crate::heap::Stats;
use crate::os;
use crate::policy::NUMPY_HUGE_PAGES;
use crate::process::{self, control};
use crate::settings::{self, Setting, SettingError};
use std::time::Duration;

/// The heap's figures. They are summed on request, which takes a few microseconds for each thread.
pub fn stats() -> Stats {
    control::stats()
}

/// How much of [`Stats::cached_bytes`] shares its pages with blocks in use, so that [`trim`] cannot return
/// it. Blocks in threads' caches count as returnable.
///
/// It looks at every partly used run of small blocks, which can take milliseconds in a fragmented heap.
pub fn pinned_bytes() -> usize {
    control::pinned_bytes()
}

/// Starts [`Stats::peak_live_bytes`] again from what is in use now.
pub fn reset_peak() {
    control::reset_peak();
}

/// Returns all cached memory to the system, that of other threads too, and says how many bytes that
/// was. A program need not call this: memory that lies unused goes back by itself.
pub fn trim() -> usize {
    control::trim()
}

/// Keeps live plus cached memory within `bytes`, as `NDALLOC_LIMIT` does. `None`, the default, is no
/// limit.
///
/// Cached memory goes first, and only then does a request fail. Blocks count at their rounded sizes,
/// touched or not. A limit below what is in use only refuses growth.
pub fn set_limit(bytes: Option<usize>) {
    control::configure(Setting::Limit(bytes).into());
}

/// The process's limit, whoever set it.
pub fn limit() -> Option<usize> {
    Some(process::limit()).filter(|&bytes| bytes != usize::MAX)
}

/// Sets the most memory to keep cached, as `NDALLOC_CACHE_LIMIT` does. It never makes a request fail.
/// `None` is no cap; the default is an eighth of the container's or else the machine's memory.
pub fn set_cache_limit(bytes: Option<usize>) {
    control::configure(Setting::CacheLimit(bytes).into());
}

/// Sets how long memory lies unused before it is returned, as `NDALLOC_IDLE_MS` does. `None` is never,
/// and the default is one second.
pub fn set_idle_time(time: Option<Duration>) {
    control::configure(Setting::IdleTime(time).into());
}

/// Allows or forbids the background thread, as `NDALLOC_HELPER_THREAD` does. Forbidding it waits until it
/// is gone; memory is then returned only during calls to the allocator.
pub fn set_helper_thread(allowed: bool) {
    control::configure(Setting::HelperThread(allowed).into());
}

/// Asks for huge pages where they pay, which is the default, or refuses them, as `NDALLOC_HUGE_PAGES`
/// does. Those that exist already stay.
pub fn set_huge_pages(on: bool) {
    control::configure(Setting::HugePages(on).into());
}

/// Asks for huge pages under a new NumPy array, from the size at which NumPy's own allocator does. All
/// other blocks get them only on evidence that the program fills its memory. `allocate` gives null, or
/// a block of `size` bytes.
#[inline(always)]
pub fn with_huge_pages(size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    if size < NUMPY_HUGE_PAGES {
        return allocate();
    }
    let block = allocate();
    control::advise_huge_pages(block, size);
    block
}

/// Reads a size as `NDALLOC_LIMIT` would. `None` is no limit.
pub fn parse_size(text: &str) -> Result<Option<usize>, SettingError> {
    // Finding the memory's size reads files, and only a percentage needs it.
    let memory = text.contains('%').then(os::memory_size);
    settings::parse_size(text, memory.unwrap_or(0))
}

/// Reads a time as `NDALLOC_IDLE_MS` would. `None` is never.
pub fn parse_idle(text: &str) -> Result<Option<Duration>, SettingError> {
    settings::parse_idle(text)
}
