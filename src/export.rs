//! The table by which other copies of ndalloc use this one's heap.

use crate::backend::Overdraft;
use crate::cache::Stacks;
use crate::entry::{self, EntryPoint, Malloc, Native};
use crate::process::host::{self, BUILD, Blocks, Host};
use crate::process::{self, FAST, attach, control, overdraft};

/// What the preloaded library exports.
pub const HOST: Host = Host {
    build: BUILD.as_ptr(),
    copy: &raw const host::TABLE,
    configure: control::configure,
    join,
    attach,
    detach,
    leaf,
    tracked: Blocks {
        allocate,
        free,
        reallocate,
    },
    untracked: Blocks {
        allocate: allocate_untracked,
        free,
        reallocate: reallocate_untracked,
    },
    usable_size,
    owns,
    advise_huge_pages: control::advise_huge_pages,
    trim: control::trim,
    reset_peak: control::reset_peak,
    stats: control::stats,
    pinned_bytes: control::pinned_bytes,
    thread_stats: control::thread_stats,
    stats_by_size: control::stats_by_size,
    limit: process::limit,
    limited_bytes: control::limited_bytes,
    on_malloc_past_limit: overdraft::on_malloc_past_limit,
    replace_overdraft,
    budgets: crate::track::budget::BUDGETS,
    profile: (&raw const crate::track::profile::CALLS).cast(),
    separate_heaps: (&raw const crate::separate::CALLS).cast(),
};

extern "C" fn join(on_tracking: Option<extern "C" fn()>) -> bool {
    // This reads the environment, which may turn tracking on.
    crate::track::is_checked();
    host::guests::add(on_tracking)
}

extern "C" fn attach() -> *const Stacks {
    attach::add_guest(Malloc::slot())
}

unsafe extern "C" fn detach() {
    // SAFETY: the guest was counted by `attach`, on this thread.
    unsafe { attach::release(Malloc::slot()) }
}

extern "C" fn leaf(address: usize) -> *mut () {
    FAST.page_map().leaf(address)
}

extern "C" fn allocate(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    match zeroed {
        true => entry::allocate_zeroed::<Native>(size, align),
        false => entry::allocate::<Native>(size, align),
    }
}

unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: the guest passes on a block that its own caller gives up.
    unsafe { entry::free::<Native>(block) }
}

unsafe extern "C" fn reallocate(block: *mut u8, size: usize, align: usize) -> *mut u8 {
    // SAFETY: the guest passes on a live block of this heap, which its own caller gives up on success.
    unsafe { entry::reallocate::<Native>(block, size, align) }
}

fn counted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        control::count_refusal();
    }
    block
}

extern "C" fn allocate_untracked(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    counted(process::allocate(Malloc::slot(), size, align, zeroed))
}

unsafe extern "C" fn reallocate_untracked(block: *mut u8, size: usize, align: usize) -> *mut u8 {
    // SAFETY: the guest passes on a live block of this heap, which its own caller gives up on success.
    counted(unsafe { process::reallocate(Malloc::slot(), block, size, align) })
}

extern "C" fn usable_size(block: *const u8) -> usize {
    entry::usable_size(block).unwrap_or(0)
}

extern "C" fn owns(address: *const u8) -> bool {
    entry::owns(address)
}

extern "C" fn replace_overdraft(new: Overdraft) -> Overdraft {
    new.replace()
}
