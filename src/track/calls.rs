//! A call to the allocator while something is watching. It passes the hooks, the sampler and the
//! checker, in that order, on its way to the heap.
//!
//! A block is announced after it is obtained and before it is released, so that no two live blocks ever
//! seem to share an address. The library that replaces `malloc` has no hooks and no profile.

use super::hooks::{self, Allocation};
use super::state::Watch;
use super::{checked, sampler};
use crate::class::{Class, MAX_SMALL};
use crate::entry::{self, EntryPoint, slow};

/// A large block that [`relocate`] moves in order to grow gains this fraction, so that growing by small
/// steps takes linear time.
const GROWTH_SHARE: usize = 4;

#[inline(never)]
pub(crate) fn allocate<D: EntryPoint>(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let watch = Watch::now();
    // The fast path has counted whatever has a class.
    let counted = Class::of(size, align).is_some();
    let block = sampler::sample::<D>(watch, size, align, counted, |align| {
        obtain::<D>(watch, size, align, zeroed)
    });
    if is_hooked::<D>(watch) && !block.is_null() {
        let block = Allocation::of(block, Some(size));
        hooks::each(|hook| hook.allocated(block));
    }
    block
}

/// # Safety
/// As for [`entry::free`]; and the block is not null.
#[inline(never)]
pub(crate) unsafe fn free<D: EntryPoint>(block: *mut u8, size: Option<usize>) {
    let watch = Watch::now();
    if is_hooked::<D>(watch) {
        let block = Allocation::of(block, size);
        hooks::each(|hook| hook.freed(block));
    }
    sampler::take(watch, block);
    // SAFETY: the caller's promise.
    unsafe { release::<D>(watch, block, size) }
}

/// # Safety
/// As for [`entry::reallocate`].
#[inline(never)]
pub(crate) unsafe fn reallocate<D: EntryPoint>(
    block: *mut u8,
    old_size: Option<usize>,
    size: usize,
    align: usize,
) -> *mut u8 {
    let watch = Watch::now();
    let old_sample = sampler::take(watch, block);
    // SAFETY: the caller's promise. A second attempt follows only a failure, which keeps the block.
    let new = sampler::sample::<D>(watch, size, align, false, |align| unsafe {
        if watch.checked() || is_hooked::<D>(watch) {
            relocate::<D>(watch, block, old_size, size, align)
        } else {
            slow::reallocate_for(D::slot(), D::IS_MALLOC, block, size, align)
        }
    });
    if let Some(sample) = old_sample.filter(|_| new.is_null()) {
        sampler::put_back(block, sample);
    }
    new
}

/// A reallocation during which both blocks are held. The heap's own would let another thread have the
/// old address before the hooks had heard of the move, and would not hold it back for the checker.
///
/// # Safety
/// As for [`entry::reallocate`].
unsafe fn relocate<D: EntryPoint>(
    watch: Watch,
    block: *mut u8,
    old_size: Option<usize>,
    size: usize,
    align: usize,
) -> *mut u8 {
    let old = Allocation::of(block, old_size);
    let room = old.usable_size;
    let stays_large = !watch.checked() && size.min(room) > MAX_SMALL;
    let attempt = |size| Some(obtain::<D>(watch, size, align, false)).filter(|new| !new.is_null());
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
    if is_hooked::<D>(watch) {
        let new = Allocation::of(new, Some(size));
        hooks::each(|hook| hook.reallocated(old, new));
    }
    if new != block {
        // SAFETY: both blocks are at least this long, and the caller gives up the old one.
        unsafe {
            new.copy_from_nonoverlapping(block, room.min(size));
            release::<D>(watch, block, old_size);
        }
    }
    new
}

#[inline(always)]
fn is_hooked<D: EntryPoint>(watch: Watch) -> bool {
    !D::IS_MALLOC && watch.hooked()
}

#[inline]
fn obtain<D: EntryPoint>(watch: Watch, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    if watch.checked() {
        checked::allocate(D::slot(), D::IS_MALLOC, size, align, zeroed)
    } else {
        slow::allocate_for(D::slot(), D::IS_MALLOC, size, align, zeroed)
    }
}

/// # Safety
/// As for [`entry::free`]; and the block is not null.
#[inline]
unsafe fn release<D: EntryPoint>(watch: Watch, block: *mut u8, size: Option<usize>) {
    // SAFETY: the caller's promise.
    unsafe {
        if watch.checked() {
            checked::free(D::slot(), D::IS_MALLOC, block, size);
        } else {
            slow::free_for(D::slot(), D::IS_MALLOC, block);
        }
    }
}

/// The size of a block of checked mode. All that lies beyond is guarded.
pub(crate) fn checked_size(block: *const u8) -> Option<usize> {
    checked::LEDGER.lock().size_of(block.addr())
}

impl Allocation {
    fn of(block: *mut u8, size: Option<usize>) -> Self {
        let usable_size = entry::usable_size(block).unwrap_or(0);
        Self {
            address: block.expose_provenance(),
            size: size.unwrap_or(usable_size),
            usable_size,
        }
    }
}
