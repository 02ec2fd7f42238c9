//! The fast paths once a heap profile or a budget has lowered their bounds. They also count, and leave
//! sampled blocks to the slow paths.
//!
//! Blocks that are too large for the bounds always come this way, and so each function must serve them
//! while nothing is tracked.

use super::slow::NO_SIZE;
use super::{EntryPoint, FAST, miss, pop_or_miss, push, resize_in_cache, slow};
use crate::address::Block;
use crate::class::Class;
use crate::track::flags::{Flags, TRACKING};
use crate::track::{calls, sampler, tags};

/// As [`super::allocate`] or [`super::allocate_zeroed`].
#[inline(never)]
pub(super) extern "C" fn allocate<D: EntryPoint, const ZEROED: bool>(
    size: usize,
    align: usize,
) -> *mut u8 {
    #[inline(never)]
    extern "C" fn rest<D: EntryPoint, const ZEROED: bool>(size: usize, align: usize) -> *mut u8 {
        match TRACKING.is_on() {
            true => miss::<D>(size, align, ZEROED),
            false => pop_or_miss::<D, ZEROED>(size, align),
        }
    }
    let thread = &D::slot().track;
    if let Some(class) = Class::exact(size, align)
        && let Some(left) = sampler::countdown_after(thread, size)
        && let Some(stacks) = D::tracked_stacks()
        // SAFETY: an entry point leads to the calling thread's stacks.
        && let Some(block) = unsafe { stacks.pop_and_prefetch(class) }
    {
        thread.countdown.set(left);
        if ZEROED {
            // SAFETY: the block is new and at least this long.
            unsafe { block.as_ptr().write_bytes(0, size) };
        }
        return calls::charge::<D>(TRACKING.flags(), block.as_ptr(), size);
    }
    rest::<D, ZEROED>(size, align)
}

/// # Safety
/// As for [`super::free_sized`].
#[inline(never)]
pub(super) unsafe extern "C" fn free_sized<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    align: usize,
) {
    // SAFETY: the caller gives up the block. Unless the profile has sampled it, its size gives its class.
    unsafe {
        if !(is_unseen(block, size)
            && Class::exact(size, align).is_some_and(|class| push::<D>(class, block)))
        {
            slow::free_sized::<D>(block, size);
        }
    }
}

/// Whether no tool needs to hear that a small block is given up.
#[inline(always)]
fn is_unseen(block: *mut u8, size: usize) -> bool {
    let flags = TRACKING.flags();
    flags.only_sample()
        && !block.addr().is_multiple_of(sampler::ALIGN)
        && !(flags.has(Flags::BUDGETED) && tags::covers_point(block, size))
}

/// Reallocates a small block, if the thread's stacks are enough and no tool needs to hear of the old one.
///
/// # Safety
/// As for [`super::reallocate`]. The block has no more than `size` bytes to keep.
#[inline(always)]
unsafe fn reallocate_cached<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    new_size: usize,
    align: usize,
) -> Option<*mut u8> {
    let (thread, class) = (
        &D::slot().track,
        FAST.page_map().class(Block::from_ptr(block)),
    );
    let size = Some(size.min(class.size())).filter(|&size| is_unseen(block, size))?;
    sampler::countdown_after(thread, new_size)?;
    // SAFETY: the caller owns the block, and the page map gives its class.
    let new = unsafe { resize_in_cache::<D>(block, class, size, new_size, align) }?;
    // Freeing the old block may have taken a slow path, which may have moved the countdown.
    (thread.countdown).set(sampler::countdown_after(thread, new_size).unwrap_or(0));
    Some(calls::charge::<D>(TRACKING.flags(), new, new_size))
}

/// # Safety
/// As for [`super::reallocate`]; and `size` is the block's, or [`NO_SIZE`].
#[inline(never)]
pub(super) unsafe extern "C" fn reallocate<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    new_size: usize,
    align: usize,
) -> *mut u8 {
    // SAFETY: the caller owns the block, and gives it up on success.
    unsafe {
        if !TRACKING.is_on() {
            return slow::reallocate::<D>(block, new_size, align);
        }
        reallocate_cached::<D>(block, size, new_size, align)
            .unwrap_or_else(|| slow::reallocate_tracked::<D>(block, size, new_size, align))
    }
}

/// # Safety
/// As for [`super::reallocate_or`].
#[inline(never)]
pub(super) unsafe extern "C" fn reallocate_or<D: EntryPoint>(
    block: *mut u8,
    new_size: usize,
    align: usize,
    foreign: impl FnOnce(*mut u8, usize) -> *mut u8,
) -> *mut u8 {
    // SAFETY: if the block is ours, the caller owns it. A foreign block has no class, so it reaches
    // the slow path untouched.
    unsafe {
        reallocate_cached::<D>(block, NO_SIZE, new_size, align)
            .unwrap_or_else(|| slow::reallocate_or::<D>(block, new_size, align, foreign))
    }
}

/// # Safety
/// As for [`super::push_unsized`].
#[inline(always)]
pub(super) unsafe fn push_unsized<D: EntryPoint>(block: *mut u8) -> bool {
    let class = FAST.page_map().class(Block::from_ptr(block));
    // SAFETY: the page map gives the block's class, or else `Class::NONE`, whose stack is always full.
    !tags::covers_point(block, class.size())
        && D::tracked_stacks()
            .is_some_and(|stacks| unsafe { stacks.push_if_new(class, Block::from_ptr(block)) })
}
