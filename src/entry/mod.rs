//! The way in to the process's heap, for `NdAlloc` and for the libraries in `ffi/`.
//!
//! **Not part of ndalloc's interface**: it may change in any release.
//!
//! Each function here is a fast path that is meant to be inlined, and ends in one call to `slow`. A
//! function that returns null sets `errno` to `ENOMEM`. Otherwise `errno` is left unchanged.
//!
//! Hooks, checked mode and forwarding to a tool cost these paths nothing, because they make the stacks miss.
//! The heap profile and budgets cost one load, of the bound that leads a call to [`sampling`].

#[cfg(feature = "malloc")]
mod caller;
pub(crate) mod control;
#[cfg(feature = "track")]
mod sampling;
mod slow;
#[cfg(feature = "internal")]
pub mod watch;

pub use crate::os::{resident_size, set_errno};
pub use crate::process::control::{limited_bytes, without_background_thread};
pub use crate::process::on_load;
pub use crate::process::overdraft::{PastLimits, granting, on_malloc_past_limit};
#[cfg(feature = "malloc")]
pub use crate::process::thread::Malloc;
pub use crate::process::thread::{EntryPoint, Native};
pub use crate::settings::SettingError;
#[cfg(all(feature = "internal", feature = "track"))]
pub use crate::track::switch::watch_for_profiler;
#[cfg(feature = "malloc")]
pub use caller::serve_as_malloc;
pub use control::{limit, parse_idle, parse_size, with_huge_pages};

use crate::address::Block;
use crate::class::Class;
#[cfg(feature = "track")]
use crate::class::last_byte;
use crate::process::{FAST, route};
#[cfg(feature = "track")]
use crate::track::flags::TRACKING;

/// The alignment for `size` bytes of array data: a cache line, or 16 if the data is shorter than a
/// cache line.
#[inline(always)]
pub const fn array_align(size: usize) -> usize {
    if size >= 64 { 64 } else { 16 }
}

#[inline(always)]
fn pop<D: EntryPoint>(size: usize, align: usize) -> Option<*mut u8> {
    let class = Class::of(size, align)?;
    // SAFETY: an entry point leads to the calling thread's stacks.
    unsafe { D::stacks().pop_and_prefetch(class) }.map(Block::as_ptr)
}

/// # Safety
/// The caller gives up the block, which is of this class.
#[inline(always)]
unsafe fn push<D: EntryPoint>(class: Class, block: *mut u8) -> bool {
    // SAFETY: an entry point leads to the calling thread's stacks. The caller gives up the block,
    // which is of this class.
    unsafe { D::stacks().push(class, Block::from_ptr(block)) }
}

#[inline(always)]
fn miss<D: EntryPoint>(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    #[cfg(feature = "malloc")]
    if D::IS_MALLOC {
        return caller::allocate::<D>(size, align, zeroed);
    }
    if zeroed {
        slow::allocate_zeroed::<D>(size, align)
    } else {
        slow::allocate::<D>(size, align)
    }
}

#[inline(always)]
fn pop_or_miss<D: EntryPoint, const ZEROED: bool>(size: usize, align: usize) -> *mut u8 {
    let Some(block) = pop::<D>(size, align) else {
        return miss::<D>(size, align, ZEROED);
    };
    if ZEROED {
        // SAFETY: the block is new and at least this long.
        unsafe { block.write_bytes(0, size) };
    }
    block
}

/// A block of any size, 0 included, or null. `align` is a power of two.
#[inline(always)]
pub fn allocate<D: EntryPoint>(size: usize, align: usize) -> *mut u8 {
    #[cfg(feature = "track")]
    if !TRACKING.allocation.admits(last_byte(size, align)) {
        return sampling::allocate::<D, false>(size, align);
    }
    pop_or_miss::<D, false>(size, align)
}

/// Whether checked mode or a tool guards the edges of blocks. Then an array's data must be a block of its own,
/// of exactly its size.
#[cold]
pub fn guards_blocks() -> bool {
    #[cfg(feature = "track")]
    if crate::track::is_checked() {
        return true;
    }
    route::always_forwards()
}

/// As [`allocate`], but `None` if [`guards_blocks`]. That is checked only on a miss, since guarding
/// makes every call miss.
#[inline(always)]
pub(crate) fn allocate_unless_guarded<D: EntryPoint>(size: usize, align: usize) -> Option<*mut u8> {
    #[cfg(feature = "track")]
    if !TRACKING.allocation.admits(last_byte(size, align)) {
        return (!guards_blocks()).then(|| sampling::allocate::<D, false>(size, align));
    }
    pop::<D>(size, align).or_else(|| (!guards_blocks()).then(|| miss::<D>(size, align, false)))
}

/// As [`allocate`], with `size` bytes of zeros.
#[inline(always)]
pub fn allocate_zeroed<D: EntryPoint>(size: usize, align: usize) -> *mut u8 {
    #[cfg(feature = "track")]
    if !TRACKING.allocation.admits(last_byte(size, align)) {
        return sampling::allocate::<D, true>(size, align);
    }
    pop_or_miss::<D, true>(size, align)
}

/// Frees a block, with no lookup if it is small enough.
///
/// # Safety
/// The caller gives up the block, which was last allocated or reallocated with this size and alignment.
#[inline(always)]
pub unsafe fn free_sized<D: EntryPoint>(block: *mut u8, size: usize, align: usize) {
    // SAFETY: the caller gives up the block, and passes its size and alignment, so `Class::exact`
    // gives its class.
    unsafe {
        #[cfg(feature = "track")]
        if !TRACKING.sized_free.admits(last_byte(size, align)) {
            return sampling::free_sized::<D>(block, size, align);
        }
        if !Class::exact(size, align).is_some_and(|class| push::<D>(class, block)) {
            slow::free_by_address::<D>(block);
        }
    }
}

/// Frees a block. Null is ignored, and a pointer that is not ours stops the program.
///
/// # Safety
/// The caller gives up the block.
#[inline(always)]
pub unsafe fn free<D: EntryPoint>(block: *mut u8) {
    // SAFETY: the caller gives up the block, and it goes either to a stack or to the slow path.
    unsafe {
        if !push_unsized::<D>(block) {
            slow::free::<D>(block);
        }
    }
}

/// As [`free`], but calls `foreign` for a pointer that is not ours.
///
/// # Safety
/// If the block is ours, the caller gives it up.
#[inline(always)]
pub unsafe fn free_or<D: EntryPoint>(block: *mut u8, foreign: impl FnOnce()) {
    // SAFETY: if the block is ours, the caller gives it up. Both calls check that it is ours before
    // they take it.
    unsafe {
        if !push_unsized::<D>(block) {
            slow::free_or::<D>(block, foreign);
        }
    }
}

/// As [`free_or`], for C's `free` itself.
///
/// # Safety
/// The caller gives up the block, and if it is not ours, `foreign` can free it.
#[cfg(feature = "malloc")]
#[inline(always)]
pub unsafe fn free_as_malloc(block: *mut u8, foreign: unsafe extern "C" fn(*mut u8)) {
    // SAFETY: the block goes to a stack, or else to whichever of the two heaps made it.
    unsafe {
        // C programs free null often, so that should not take the slow path.
        if !push_unsized::<Malloc>(block) && !block.is_null() {
            caller::free_or::<Malloc>(block, foreign);
        }
    }
}

/// # Safety
/// If the block is ours, the caller gives it up.
#[inline(always)]
unsafe fn push_unsized<D: EntryPoint>(block: *mut u8) -> bool {
    #[cfg(feature = "track")]
    if !TRACKING.free.admits(block.addr()) {
        // SAFETY: the caller gives up the block if it is ours.
        return unsafe { sampling::push_unsized::<D>(block) };
    }
    let class = FAST.page_map().class_if_covered(Block::from_ptr(block));
    // SAFETY: the page map gives the block's class. For any other address it gives `Class::NONE`,
    // whose stack is always full.
    class.is_some_and(|class| unsafe { D::stacks().push_if_new(class, Block::from_ptr(block)) })
}

/// Gives a block a new size, 0 included. Null means failure, and the block is then as it was.
///
/// # Safety
/// The block is ours and not null. The caller owns it, and gives it up on success.
#[inline(always)]
pub unsafe fn reallocate<D: EntryPoint>(block: *mut u8, new_size: usize, align: usize) -> *mut u8 {
    // SAFETY: the caller owns the block, and gives it up on success. The page map gives its class.
    unsafe {
        #[cfg(feature = "track")]
        if !TRACKING.allocation.admits(last_byte(new_size, align)) {
            return sampling::reallocate::<D>(block, slow::NO_SIZE, new_size, align);
        }
        let class = FAST.page_map().class(Block::from_ptr(block));
        resize_in_cache::<D>(block, class, class.size(), new_size, align)
            .unwrap_or_else(|| slow::reallocate::<D>(block, new_size, align))
    }
}

/// As [`reallocate`], but passes a pointer that is not ours, and the size, to `foreign`.
///
/// # Safety
/// If the block is ours, as for [`reallocate`].
#[inline(always)]
pub unsafe fn reallocate_or<D: EntryPoint>(
    block: *mut u8,
    new_size: usize,
    align: usize,
    foreign: impl FnOnce(*mut u8, usize) -> *mut u8,
) -> *mut u8 {
    #[cfg(feature = "track")]
    if !TRACKING.allocation.admits(last_byte(new_size, align)) {
        // SAFETY: if the block is ours, the caller owns it.
        return unsafe { sampling::reallocate_or::<D>(block, new_size, align, foreign) };
    }
    let class = FAST.page_map().class(Block::from_ptr(block));
    // SAFETY: if the block is ours, the caller owns it. A foreign block has no class, so it reaches
    // the slow path untouched.
    unsafe {
        resize_in_cache::<D>(block, class, class.size(), new_size, align)
            .unwrap_or_else(|| slow::reallocate_or::<D>(block, new_size, align, foreign))
    }
}

/// As [`reallocate`], with no lookup.
///
/// # Safety
/// As for [`reallocate`] and [`free_sized`].
#[inline(always)]
pub unsafe fn reallocate_sized<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    align: usize,
    new_size: usize,
) -> *mut u8 {
    // SAFETY: the caller owns the block, and its size gives its class. The bound is at most `MAX_EXACT`.
    unsafe {
        #[cfg(feature = "track")]
        if !TRACKING.allocation.admits(last_byte(new_size, align)) {
            return sampling::reallocate::<D>(block, size, new_size, align);
        }
        Class::exact_within(size, align, route::roomy_up_to())
            .and_then(|class| resize_in_class::<D>(block, class, size, new_size, align))
            .unwrap_or_else(|| slow::reallocate::<D>(block, new_size, align))
    }
}

/// # Safety
/// As for [`reallocate`]. `class` is the block's or [`Class::NONE`], and the block has at least `size` bytes.
#[inline(always)]
unsafe fn resize_in_cache<D: EntryPoint>(
    block: *mut u8,
    class: Class,
    size: usize,
    new_size: usize,
    align: usize,
) -> Option<*mut u8> {
    if class == Class::NONE {
        return None;
    }
    // SAFETY: a class other than none is the block's, as this function requires.
    unsafe { resize_in_class::<D>(block, class, size, new_size, align) }
}

/// # Safety
/// As for [`reallocate`]. `class` is the block's, and the block has at least `size` bytes.
#[inline(always)]
unsafe fn resize_in_class<D: EntryPoint>(
    block: *mut u8,
    class: Class,
    size: usize,
    new_size: usize,
    align: usize,
) -> Option<*mut u8> {
    if Class::of(new_size, align) == Some(class) {
        return Some(block);
    }
    // Leave sizes over `MAX_EXACT` to the slow path, which may give the block room to grow further.
    Class::exact(new_size, align)?;
    let new = pop::<D>(new_size, align)?;
    // SAFETY: the blocks are distinct, and the copy fits both. The caller gives up the old one,
    // which is of `class`.
    unsafe {
        new.copy_from_nonoverlapping(block, size.min(new_size));
        if !push::<D>(class, block) {
            slow::free::<D>(block);
        }
    }
    Some(new)
}

/// How many bytes a block has, or `None` if it is not ours. Any address will do.
#[inline]
pub fn usable_size(block: *const u8) -> Option<usize> {
    let local = FAST.usable_size(Block::from_ptr(block));
    local.or_else(|| slow::usable_size(block))
}

/// Whether an address lies in the heap, in a block or not. Any address will do.
#[inline]
pub fn owns(address: *const u8) -> bool {
    FAST.page_map().owns(address.addr()) || slow::owns(address)
}
