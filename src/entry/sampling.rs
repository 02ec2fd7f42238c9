//! The fast paths once a heap profile or a budget has lowered their bounds. They also count, and leave
//! sampled blocks to the slow paths.
//!
//! Blocks that are too large for the bounds always come this way, and so each function must serve them
//! while nothing is tracked.

use super::{EntryPoint, FAST, miss, pop_or_miss, slow};
use crate::address::Block;
use crate::cache::Stacks;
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
    let may_be_sampled = block.addr().is_multiple_of(sampler::ALIGN)
        || TRACKING.flags().has(Flags::BUDGETED) && tags::covers_point(block, size);
    // SAFETY: the caller gives up the block. Unless the profile has sampled it, its size gives its class.
    unsafe {
        let push = |(stacks, class): (&Stacks, _)| stacks.push(class, Block::from_ptr(block));
        let place = D::tracked_stacks().zip(Class::exact(size, align));
        if may_be_sampled || !place.is_some_and(push) {
            slow::free_sized::<D>(block, size);
        }
    }
}

/// # Safety
/// As for [`super::reallocate_sized`].
#[inline(never)]
pub(super) unsafe extern "C" fn reallocate_sized<D: EntryPoint>(
    block: *mut u8,
    size: usize,
    align: usize,
    new_size: usize,
) -> *mut u8 {
    // SAFETY: the caller owns the block, which has this size, and gives it up on success.
    unsafe {
        match TRACKING.is_on() {
            true => slow::reallocate_tracked::<D>(block, size, new_size, align),
            false => slow::reallocate::<D>(block, new_size, align),
        }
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
