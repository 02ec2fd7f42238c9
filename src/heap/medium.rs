//! The fast path for medium blocks. It is the small blocks' with one step more: the page map is told
//! whether the block is cached, so that a second free of it is caught at once.

use crate::address::Block;
use crate::cache::Stacks;
use crate::class::Class;
use crate::pagemap::PageMap;

#[inline(always)]
pub(super) fn mark_in_use(map: &PageMap, block: Block) {
    if let Some(entry) = map.large(block) {
        entry.set_cached(false);
    }
}

/// # Safety
/// The stacks are the calling thread's in the heap of `map`, or are empty.
#[inline(always)]
pub(crate) unsafe fn pop(
    map: &PageMap,
    stacks: &Stacks,
    size: usize,
    align: usize,
) -> Option<Block> {
    // SAFETY: no other thread pushes or pops on these stacks.
    let block = unsafe { stacks.pop(Class::medium(size, align)?) }?;
    mark_in_use(map, block);
    Some(block)
}

/// False if it is not a medium block in use, or there is no room for it.
///
/// # Safety
/// As for [`pop`]; and the caller gives the block up if this succeeds.
#[inline(always)]
pub(crate) unsafe fn push(map: &PageMap, stacks: &Stacks, block: Block) -> bool {
    let entry = map.large(block).filter(|entry| !entry.large.is_cached());
    // It is marked before it is in the stack, from where a sweep may take it at once.
    // SAFETY: the entry has the block's class, or else the one whose stack is always full.
    entry.is_some_and(|entry| unsafe {
        stacks.push_after(entry.large.class(), block, || entry.set_cached(true))
    })
}
