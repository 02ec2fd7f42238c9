//! The slow calls. Each makes sure that the heap has started, and then chooses its [`Route`].

use super::host::Host;
use super::route::{self, FAST, Route};
use super::start::start;
use super::thread::{ThreadSlot, with_cache};
use super::{attach, forward, host, sweeper};
use crate::address::Block;
use crate::cache::Cache;
use crate::class::MAX_MEDIUM;
use crate::os::tools;
use crate::policy;
use std::ptr;

/// Calls into this copy's heap, and then makes sure that a sweep will return what is cached.
#[inline(always)]
pub(super) fn call<T>(
    slot: Option<&ThreadSlot>,
    call: impl FnOnce(Option<&'static Cache>) -> T,
) -> T {
    let result = with_cache(slot, call);
    if !slot.is_some_and(ThreadSlot::is_in_a_call) {
        sweeper::after_call(slot);
    }
    result
}

/// Runs `attempt`. If that runs out of memory, empties the separate heaps' caches and runs it once more.
#[inline(always)]
pub(super) fn making_room<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    let mut may_retry = true;
    loop {
        match attempt() {
            None if may_retry && sweeper::IN_SEPARATE_HEAPS.level() > 0 => {
                sweeper::sweep_separate_heaps(true);
            }
            result => return result,
        }
        may_retry = false;
    }
}

/// [`usize::MAX`] if there is none.
pub(crate) extern "C" fn limit() -> usize {
    start();
    host::get().map_or_else(|| route::heap().usage().limit(), |host| (host.limit)())
}

/// A block, or null.
#[inline(never)]
pub(crate) fn allocate(slot: &ThreadSlot, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let has_started = start();
    let block = match Route::of_new_block() {
        // A wrapper of `mmap` or `madvise` is recursing into us. Mapping the block ends that.
        Route::Own(heap) if !has_started || slot.is_recursing() => {
            heap.allocate_without_locks(size, align)
        }
        Route::Own(heap) => {
            attach::to_own_heap(slot);
            // SAFETY: `call` passes the calling thread's own cache.
            let allocate = |cache| unsafe { heap.allocate(cache, size, align, zeroed) };
            making_room(|| call(Some(slot), allocate))
        }
        Route::Host(host) => {
            attach::to_host(slot, host);
            return (host.blocks().allocate)(size, align, zeroed);
        }
        Route::Malloc => {
            let heap = route::heap();
            let in_heap = heap.resident().saturating_sub(heap.reclaimable());
            return forward::allocate(size, align, zeroed, [in_heap, limit()]);
        }
    };
    block.map_or(ptr::null_mut(), Block::as_ptr)
}

#[inline(always)]
fn route_of(block: *mut u8) -> Route {
    Route::of(|| forward::usable_size(block).is_some())
}

/// Lets the fast paths find the class of this block, and of the host's others that lie near it.
#[inline]
fn learn_from(host: &Host, block: *mut u8) {
    // SAFETY: the host is the same build, and never unmaps a leaf.
    unsafe { (FAST.page_map()).share_leaf(block.addr(), || (host.leaf)(block.addr())) };
}

/// # Safety
/// The caller gives up the block, which is not null.
#[inline(never)]
pub(crate) unsafe fn free(slot: &ThreadSlot, block: *mut u8) {
    let has_started = start();
    // SAFETY: the block is given up once, to whoever made it. `call` passes the calling thread's own cache.
    unsafe {
        match route_of(block) {
            Route::Own(heap) => {
                if has_started {
                    attach::to_own_heap(slot);
                }
                call(Some(slot), |cache| heap.free(cache, Block::from_ptr(block)));
            }
            Route::Host(host) => {
                attach::to_host(slot, host);
                learn_from(host, block);
                (host.blocks().free)(block);
            }
            Route::Malloc => forward::free(block),
        }
    }
}

/// Null means failure, and the block is then as it was.
///
/// # Safety
/// The caller owns the block, which is not null, and gives it up on success.
#[inline(never)]
pub(crate) unsafe fn reallocate(
    slot: &ThreadSlot,
    block: *mut u8,
    size: usize,
    align: usize,
) -> *mut u8 {
    let (has_started, old) = (start(), Block::from_ptr(block));
    let is_forwarded =
        || matches!(Route::of_new_block(), Route::Malloc) || forward::usable_size(block).is_some();
    // SAFETY: the block is the caller's until a new one has its contents. `call` passes the calling
    // thread's own cache.
    unsafe {
        match Route::of(is_forwarded) {
            Route::Own(heap) => {
                if has_started {
                    attach::to_own_heap(slot);
                }
                let resize = |cache| heap.reallocate(cache, old, size, align);
                making_room(|| call(Some(slot), resize)).map_or(ptr::null_mut(), Block::as_ptr)
            }
            Route::Host(host) => {
                learn_from(host, block);
                (host.blocks().reallocate)(block, size, align)
            }
            Route::Malloc => relocate(slot, block, size, align),
        }
    }
}

/// Reallocates a block that is forwarded, or whose replacement will be. C's `realloc` may lose the
/// alignment, so we allocate and copy.
///
/// # Safety
/// As for [`reallocate`].
#[cold]
unsafe fn relocate(slot: &ThreadSlot, block: *mut u8, size: usize, align: usize) -> *mut u8 {
    let old_size = match route_of(block) {
        Route::Own(heap) => heap.usable_size(Block::from_ptr(block)),
        Route::Host(host) => host.usable_size(block),
        Route::Malloc => forward::usable_size(block),
    };
    let Some(old_size) = old_size else {
        return match route::always_forwards() {
            // SAFETY: the pointer is not one of our blocks, and a tool is present to report that.
            true => unsafe { tools::reallocate(block, size) },
            false => route::heap().bad_pointer(Block::from_ptr(block)),
        };
    };
    // As in the heap, a large block gains spare room, so that growing in small steps takes linear
    // time. Under a tool that checks bounds it gets none.
    let is_roomy = !route::always_forwards() && old_size.min(size) > MAX_MEDIUM;
    let is_aligned = block.addr().is_multiple_of(align);
    // The spare room is a fifth of the block, and `malloc` may have added to it.
    if is_roomy && is_aligned && (old_size - old_size / 4..=old_size).contains(&size) {
        return block;
    }
    let mut new = ptr::null_mut();
    if is_roomy && (old_size..2 * old_size).contains(&size) {
        let roomy = policy::with_room_to_grow(old_size, size, usize::MAX);
        new = allocate(slot, roomy, align, false);
    }
    if new.is_null() {
        new = allocate(slot, size, align, false);
    }
    if !new.is_null() {
        // SAFETY: the copy fits both blocks, and the caller gives up the old one.
        unsafe {
            new.copy_from_nonoverlapping(block, old_size.min(size));
            free(slot, block);
        }
    }
    new
}
