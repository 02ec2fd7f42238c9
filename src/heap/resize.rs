//! Reallocation. A block stays where it is if it can, then grows into free neighbours, and is copied last.

use super::MainHeap;
use crate::address::{Block, PAGE, Pages, round_up};
use crate::arena::Resized;
use crate::backend::Overdraft;
use crate::cache::Cache;
use crate::class::{Class, MAX_EXACT, MAX_MEDIUM, MAX_SMALL};
use crate::os::System;

impl<S: System> MainHeap<S> {
    /// Whether a block in use can take a new size with no change. It can if the size has the
    /// block's class, or if the block is this thread's oversized one. This takes no lock.
    #[inline(always)]
    pub(crate) fn fits(
        &self,
        cache: Option<&Cache>,
        block: Block,
        size: usize,
        align: usize,
    ) -> bool {
        let class = self.page_map().class(block);
        let is_oversized = || cache.is_some_and(|cache| cache.growth().oversized() == block);
        Class::of(size.max(1), align).is_some_and(|new| {
            new == class || class.size() == MAX_MEDIUM && new.size() > MAX_EXACT && is_oversized()
        })
    }

    /// Afterwards the block can be freed by its new size. On failure it is as it was.
    ///
    /// # Safety
    /// The caller owns `cache` and the block, and gives the block up on success.
    #[inline]
    pub(crate) unsafe fn reallocate(
        &self,
        cache: Option<&Cache>,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        // SAFETY: the caller owns the cache and the block, which a failure leaves as it was.
        unsafe {
            (self.resize(cache, block, size, align))
                .or_else(|| self.shrink_without_memory(cache, block, size, align))
        }
    }

    /// Shrinks a block when a smaller one was refused. The block stays where it is, unless a free by size
    /// would put it in a stack for which it may not be aligned. Then it moves, even past the limit.
    ///
    /// # Safety
    /// As for [`MainHeap::reallocate`].
    #[cold]
    unsafe fn shrink_without_memory(
        &self,
        cache: Option<&Cache>,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        let fits = |&old: &usize| size <= old && block.0.is_multiple_of(align);
        let old_size = self.usable_size(block).filter(fits)?;
        // SAFETY: the caller owns the cache and the block. An extent that stays one is cut in place.
        unsafe {
            if old_size > 2 * MAX_SMALL {
                self.resize(cache, block, size.max(MAX_SMALL + 1), align);
            }
            if self.page_map().large(block).is_some() || Class::exact(size.max(1), align).is_none()
            {
                return Some(block);
            }
            let outer = Overdraft::Allowed.replace();
            let new = self.resize(cache, block, size, align);
            outer.replace();
            new
        }
    }

    /// # Safety
    /// As for [`MainHeap::reallocate`].
    unsafe fn resize(
        &self,
        cache: Option<&Cache>,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        if self.fits(cache, block, size, align) {
            return Some(block);
        }
        let (class, new_class) = (self.page_map().class(block), Class::of(size.max(1), align));
        let large = (!class.is_small()).then(|| self.large_entry(block));
        let old_size = large.map_or(class.size(), |_| self.page_map().large_size(block));
        // SAFETY: the caller owns the cache and the block, and a new block is at least `size` long.
        unsafe {
            let grower =
                cache.filter(|_| old_size < size && size > MAX_EXACT && new_class.is_some());
            let new = match grower.and_then(|cache| self.oversize(cache, size)) {
                Some(roomy) => roomy,
                None if large.is_some() && !new_class.is_some_and(Class::is_small) => {
                    let new = self.reallocate_large(cache, block, old_size, size, align)?;
                    let new_size = self.page_map().large_size(new);
                    // Count nothing for a block that only grew into its spare room.
                    (cache.filter(|_| new_size != old_size || new != block))
                        .inspect(|cache| cache.count(new_size, old_size));
                    return Some(new);
                }
                None => self.allocate(cache, size, align, false)?,
            };
            (new.as_ptr()).copy_from_nonoverlapping(block.as_ptr(), old_size.min(size));
            self.free_to_stack(cache, class, block);
            Some(new)
        }
    }

    /// A block of the largest class for one that is growing to `size`, if this thread often grows
    /// blocks. Under a memory limit, no block is oversized.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    unsafe fn oversize(&self, cache: &Cache, size: usize) -> Option<Block> {
        let growth = cache.growth();
        let class = Class::of(MAX_MEDIUM, PAGE)?;
        if !growth.note(size > MAX_SMALL) || self.backend().usage().limit() != usize::MAX {
            return None;
        }
        // SAFETY: the caller owns the cache, and so its stacks. A block that is not used goes back.
        unsafe {
            let top = cache.stacks().pop(class);
            let last = growth.oversized();
            let is_in_use = || top != Some(last) && self.usable_size(last) == Some(MAX_MEDIUM);
            if growth.is_waiting() && is_in_use() {
                top.inspect(|&top| self.free_to_stack(Some(cache), class, top));
                return None;
            }
            let block = top.or_else(|| self.allocate(Some(cache), MAX_MEDIUM, PAGE, false));
            block.inspect(|&block| growth.set_oversized(block))
        }
    }

    /// # Safety
    /// As for [`MainHeap::free`]; and `class` is the block's.
    #[inline]
    unsafe fn free_to_stack(&self, cache: Option<&Cache>, class: Class, block: Block) {
        // SAFETY: the caller owns the cache, and the block goes to its stack or else to the heap.
        unsafe {
            if !cache.is_some_and(|cache| cache.stacks().push(class, block)) {
                self.free(cache, block);
            }
        }
    }

    /// Reallocates a medium or large block to a size that is also medium or large.
    ///
    /// # Safety
    /// As for [`MainHeap::reallocate`]; and the block has `old_size` bytes.
    pub(super) unsafe fn reallocate_large(
        &self,
        cache: Option<&Cache>,
        block: Block,
        old_size: usize,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        let (blocks, large) = (self.arenas().large(), self.large_entry(block));
        // SAFETY: the caller owns the cache and the block, whose entry `large` is.
        unsafe {
            let roomy = match self.retrying(cache, || blocks.resize(block, large, size, align))? {
                Resized::Done(block) => return Some(block),
                Resized::MustMove(roomy) => roomy,
            };
            let (new, stale): (Block, Pages) = self.retrying(cache, || {
                let attempt = |size| self.try_allocate(cache, size, align, false);
                attempt(roomy).or_else(|_| attempt(size))
            })?;
            blocks.note_asked(new, size);
            blocks.copy(block, new, stale, old_size.min(round_up(size, PAGE)));
            self.free_uncounted(cache, block);
            blocks.purge_copied(large, old_size);
            Some(new)
        }
    }
}
