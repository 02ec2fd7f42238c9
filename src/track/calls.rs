//! The slow paths while anything is being tracked. A call passes the hooks, the sampler and the
//! checker, in that order, on its way to the heap.
//!
//! Hooks hear of a block after it is allocated and before it is freed, so that they never see two
//! live blocks at one address. The library that replaces `malloc` has no hooks and no profile.

use super::flags::Flags;
use super::hooks::{self, Allocation};
use super::{checked, sampler};
use crate::address::Block;
use crate::class::{Class, MAX_SMALL};
use crate::process::thread::EntryPoint;
use crate::process::{self, forward, host};

/// When [`relocate`] moves a large block to grow it, the block gains at least one part in this
/// many, so that growing in small steps takes linear time.
const GROWTH_SHARE: usize = 4;

#[inline(never)]
pub(crate) fn allocate<D: EntryPoint>(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let flags = Flags::now();
    // The fast path has already taken any size that has a class off the sampling countdown.
    let counted = Class::of(size, align).is_some();
    let block = sampler::sample::<D>(flags, size, align, counted, |align| {
        obtain::<D>(flags, size, align, zeroed)
    });
    if is_hooked::<D>(flags) && !block.is_null() {
        let block = Allocation::of(block, Some(size));
        hooks::each(|hook| hook.allocated(block));
    }
    block
}

/// # Safety
/// As for [`process::free`]; and the block is not null.
#[inline(never)]
pub(crate) unsafe fn free<D: EntryPoint>(block: *mut u8, size: Option<usize>) {
    let flags = Flags::now();
    if is_hooked::<D>(flags) {
        let block = Allocation::of(block, size);
        hooks::each(|hook| hook.freed(block));
    }
    // SAFETY: the caller gives up `block`, as this function requires.
    unsafe { forget_and_release::<D>(flags, block, size) }
}

/// # Safety
/// As for [`free`].
#[inline]
unsafe fn forget_and_release<D: EntryPoint>(flags: Flags, block: *mut u8, size: Option<usize>) {
    unsafe fn after_the_fork<D: EntryPoint>(block: *mut u8) {
        // SAFETY: the caller of `forget_and_release` gave up `block`, and `postpone` calls this
        // once.
        unsafe { forget_and_release::<D>(Flags::now(), block, None) }
    }
    // SAFETY: the block is given up once, now or after the fork.
    unsafe {
        if sampler::take(flags, block).is_none() || !release::<D>(flags, block, size) {
            process::postpone(after_the_fork::<D>, block);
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
    let flags = Flags::now();
    let old_sample = sampler::take(flags, block);
    // SAFETY: the caller owns `block` and gives it up on success, as this function requires.
    // `sample` calls this closure again only after a failure, which leaves `block` intact.
    let new = sampler::sample::<D>(flags, size, align, false, |align| unsafe {
        if flags.checked() || is_hooked::<D>(flags) || old_sample.is_none() {
            relocate::<D>(flags, block, old_size, size, align)
        } else {
            process::reallocate(D::slot(), block, size, align)
        }
    });
    if let Some(sample) = old_sample.flatten().filter(|_| new.is_null()) {
        sampler::put_back(block, sample);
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
    let stays_large = !flags.checked() && size.min(room) > MAX_SMALL;
    let attempt = |size| Some(obtain::<D>(flags, size, align, false)).filter(|new| !new.is_null());
    let new =
        if stays_large && (room / 2..=room).contains(&size) && old.address.is_multiple_of(align) {
            Some(block)
        } else if stays_large && size > room {
            attempt(size.max(room + room / GROWTH_SHARE)).or_else(|| attempt(size))
        } else {
            attempt(size)
        };
    let Some(new) = new else {
        return std::ptr::null_mut();
    };
    if is_hooked::<D>(flags) {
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

#[inline(always)]
fn is_hooked<D: EntryPoint>(flags: Flags) -> bool {
    !D::IS_MALLOC && flags.hooked()
}

#[inline]
fn obtain<D: EntryPoint>(flags: Flags, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    if flags.checked() {
        checked::allocate(D::slot(), size, align, zeroed)
    } else {
        process::allocate(D::slot(), size, align, zeroed)
    }
}

/// False if a fork is in the way.
///
/// # Safety
/// Unless this gives false, as for [`process::free`].
#[inline]
unsafe fn release<D: EntryPoint>(flags: Flags, block: *mut u8, size: Option<usize>) -> bool {
    // SAFETY: the caller gives up `block`, and only one of the two calls takes it.
    unsafe {
        if flags.checked() {
            return checked::free(D::slot(), block, size);
        }
        process::free(D::slot(), block);
    }
    true
}

/// In checked mode this is the size that was asked for, because the bytes beyond it are a guard.
pub(crate) fn usable_size(block: *const u8) -> Option<usize> {
    let own = match process::is_checked() {
        true => checked::size_of(block),
        false => process::FAST.usable_size(Block::from_ptr(block)),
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
