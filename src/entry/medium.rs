//! The fast paths for medium blocks. They are tried first where a small block's fast path has missed, and
//! like it take no lock.

use super::EntryPoint;
use crate::address::Block;
use crate::heap::medium;
use crate::process::{self, FAST};

/// Hooks and checked mode make the stacks miss, but the heap profile must be asked.
#[inline(always)]
fn is_untracked<D: EntryPoint>() -> bool {
    cfg_select! {
        feature = "track" => { D::IS_MALLOC || !crate::track::flags::is_tracking() }
        _ => { true }
    }
}

#[inline(always)]
pub(super) fn pop<D: EntryPoint>(size: usize, align: usize) -> Option<*mut u8> {
    // SAFETY: an entry point leads to the calling thread's stacks. Unless they are `FAST`'s, they miss.
    let pop = || unsafe { medium::pop(FAST.page_map(), D::stacks(), size, align) };
    let block = is_untracked::<D>().then(pop)??;
    Some(process::after_cached_call(block.as_ptr()))
}

/// # Safety
/// If the block is ours, the caller gives it up.
#[inline(always)]
pub(super) unsafe fn push<D: EntryPoint>(block: *mut u8) -> bool {
    // SAFETY: as in `pop`; and only a block of ours has an entry in the page map.
    is_untracked::<D>()
        && unsafe { medium::push(FAST.page_map(), D::stacks(), Block::from_ptr(block)) }
}

/// Whether a block can take a new size as it is.
#[inline(always)]
pub(super) fn fits<D: EntryPoint>(block: *mut u8, size: usize, align: usize) -> bool {
    FAST.fits(D::slot().cache(), Block::from_ptr(block), size, align)
}
