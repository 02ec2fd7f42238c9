//! The slow paths while anything is being tracked. A call passes the hooks, the budgets, the sampler and the
//! checker, in that order, on its way to the heap.
//!
//! Hooks hear of a block after it is allocated and before it is freed, so that they never see two
//! live blocks at one address. The library that replaces `malloc` has no hooks.

use super::flags::Flags;
use super::hooks::{self, Allocation};
use super::tags::{self, Tag};
use super::{checked, sampler, samples, saving, switch};
use crate::address::{Block, Pages};
use crate::class::{Class, MAX_SMALL};
use crate::policy;
use crate::process::thread::{EntryPoint, Native};
use crate::process::{self, FAST, forward, host};

#[inline(never)]
pub(crate) fn allocate<D: EntryPoint>(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let flags = switch::flags();
    let block = sampler::sample(&D::slot().track, flags, size, align, |align| {
        saving::sparing(size, || obtain::<D>(flags, size, align, zeroed))
    });
    if !block.is_null() {
        charge::<D>(flags, block, size);
        if flags.has(Flags::HOOKED) {
            let block = Allocation::of(block, Some(size));
            hooks::each(|hook| hook.allocated(block));
        }
    }
    block
}

/// Charges a new block to the thread's budgets if it is sampled, and gives the block back.
#[inline(always)]
pub(crate) fn charge<D: EntryPoint>(flags: Flags, block: *mut u8, size: usize) -> *mut u8 {
    match flags.has(Flags::BUDGETED) && tags::covers_point(block, size) {
        true => tags::charge(&D::slot().track, block, size),
        false => block,
    }
}

/// Tells budgets and the heap profile of pages that a separate heap has taken. They do not see its
/// blocks, which end with the heap and may never be freed.
#[inline]
pub(crate) fn note_lent(pages: Pages) {
    let (flags, start) = (switch::flags(), pages.first_block().as_ptr());
    if flags != Flags::NONE {
        // Pages take the slow path when they are given back, so they need no marking.
        let thread = &Native::slot().track;
        sampler::sample(thread, flags, pages.bytes(), sampler::ALIGN, |_| start);
        charge::<Native>(flags, start, pages.bytes());
    }
}

/// Undoes [`note_lent`], before the heap gives the pages up.
#[inline]
pub(crate) fn note_returned(pages: Pages) {
    let (flags, start) = (switch::flags(), pages.first_block().as_ptr());
    drop(take_tag(flags, start, Some(pages.bytes())));
    sampler::take(flags, start);
}

#[inline(always)]
fn take_tag(flags: Flags, block: *mut u8, size: Option<usize>) -> Option<Tag> {
    let size = || size.or_else(|| usable_size(block));
    Tag::take(block, flags.has(Flags::BUDGETED).then(size)??)
}

/// # Safety
/// As for [`process::free`]; and the block is not null.
#[inline(never)]
pub(crate) unsafe fn free<D: EntryPoint>(block: *mut u8, size: Option<usize>) {
    let flags = switch::flags();
    if flags.has(Flags::HOOKED) {
        let block = Allocation::of(block, size);
        hooks::each(|hook| hook.freed(block));
    }
    drop(take_tag(flags, block, size));
    // SAFETY: the caller gives up `block`, as this function requires.
    unsafe { forget_and_release::<D>(flags, block, size) }
}

/// # Safety
/// As for [`free`].
#[inline]
unsafe fn forget_and_release<D: EntryPoint>(flags: Flags, block: *mut u8, size: Option<usize>) {
    sampler::take(flags, block);
    // SAFETY: the caller gives up `block`, and only one of these calls takes it. The page map gives its class.
    unsafe {
        if flags.has(Flags::CHECKED) {
            return checked::free(D::slot(), block, size);
        }
        let class = FAST.page_map().class(Block::from_ptr(block));
        if !D::tracked_stacks()
            .is_some_and(|stacks| stacks.push_if_new(class, Block::from_ptr(block)))
        {
            process::free(D::slot(), block);
        }
    }
}

/// # Safety
/// As for [`process::reallocate`].
#[inline(never)]
pub(crate) unsafe fn reallocate<D: EntryPoint>(
    block: *mut u8,
    old_size: Option<usize>,
    size: usize,
    align: usize,
) -> *mut u8 {
    let flags = switch::flags();
    let (tag, old_sample) = (
        take_tag(flags, block, old_size),
        sampler::take(flags, block),
    );
    // SAFETY: the caller owns `block` and gives it up on success, as this function requires.
    // `sample` calls this closure again only after a failure, which leaves `block` intact.
    let resize = |align| unsafe {
        match flags.has(Flags::CHECKED) || flags.has(Flags::HOOKED) {
            true => relocate::<D>(flags, block, old_size, size, align),
            false => process::reallocate(D::slot(), block, size, align),
        }
    };
    let new = sampler::sample(&D::slot().track, flags, size, align, |align| {
        saving::sparing(size, || resize(align))
    });
    if !new.is_null() {
        drop(tag);
        return charge::<D>(flags, new, size);
    }
    if let Some(tag) = tag {
        tag.put(block);
    }
    if let Some(sample) = old_sample {
        samples::put_back(block, sample);
    }
    new
}

/// Reallocates by allocating, copying and freeing. The heap's own `reallocate` would let another
/// thread get the old address before the hooks heard of the move, and would bypass checked mode's
/// quarantine.
///
/// # Safety
/// As for [`process::reallocate`].
unsafe fn relocate<D: EntryPoint>(
    flags: Flags,
    block: *mut u8,
    old_size: Option<usize>,
    size: usize,
    align: usize,
) -> *mut u8 {
    let old = Allocation::of(block, old_size);
    let room = old.usable_size;
    let stays_large = !flags.has(Flags::CHECKED) && size.min(room) > MAX_SMALL;
    let attempt = |size| Some(obtain::<D>(flags, size, align, false)).filter(|new| !new.is_null());
    let new =
        if stays_large && (room / 2..=room).contains(&size) && old.address.is_multiple_of(align) {
            Some(block)
        } else if stays_large && size > room {
            let roomy = policy::with_room_to_grow(room, size.min(isize::MAX as usize), usize::MAX);
            attempt(roomy).or_else(|| attempt(size))
        } else {
            attempt(size)
        };
    let Some(new) = new else {
        return std::ptr::null_mut();
    };
    if flags.has(Flags::HOOKED) {
        let new = Allocation::of(new, Some(size));
        hooks::each(|hook| hook.reallocated(old, new));
    }
    if new != block {
        // SAFETY: both blocks are at least this long, and the caller gives up the old one.
        unsafe {
            new.copy_from_nonoverlapping(block, room.min(size));
            forget_and_release::<D>(flags, block, old_size);
        }
    }
    new
}

#[inline]
fn obtain<D: EntryPoint>(flags: Flags, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    if flags.has(Flags::CHECKED) {
        return checked::allocate(D::slot(), size, align, zeroed);
    }
    let class = Class::of(size, align).filter(|_| !zeroed);
    // SAFETY: an entry point leads to the calling thread's stacks.
    let cached = class.and_then(|class| unsafe { D::tracked_stacks()?.pop(class) });
    cached.map_or_else(
        || process::allocate(D::slot(), size, align, zeroed),
        Block::as_ptr,
    )
}

/// In checked mode this is the size that was asked for, because the bytes beyond it are a guard.
pub(crate) fn usable_size(block: *const u8) -> Option<usize> {
    let own = match process::is_checked() {
        true => checked::size_of(block),
        false => FAST.usable_size(Block::from_ptr(block)),
    };
    own.or_else(|| forward::usable_size(block))
        .or_else(|| host::get()?.usable_size(block))
}

impl Allocation {
    fn of(block: *mut u8, size: Option<usize>) -> Self {
        let usable_size = usable_size(block).unwrap_or(0);
        Self {
            address: block.expose_provenance(),
            size: size.unwrap_or(usable_size),
            usable_size,
        }
    }
}
