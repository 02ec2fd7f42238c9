//! Reallocation. A block stays where it is if it can, then grows into free neighbours, and is copied last.

use super::{Heap, medium};
use crate::address::{Block, PAGE, Pages, round_up};
use crate::arena::Resized;
use crate::cache::Cache;
use crate::class::{Class, MAX_EXACT, MAX_MEDIUM, MAX_SMALL};
use crate::os::System;

impl<S: System> Heap<S> {
    /// Whether a block in use can take a new size as it is: the size is of its class, or it is the block
    /// that this thread lent room to grow in. It takes no lock.
    #[inline(always)]
    pub(crate) fn fits(
        &self,
        cache: Option<&Cache>,
        block: Block,
        size: usize,
        align: usize,
    ) -> bool {
        let class = match self.page_map().large(block).map(|entry| entry.large) {
            Some(large) if large.is_cached() => return false,
            Some(large) => large.class(),
            None => self.page_map().class(block),
        };
        let is_lent = || cache.is_some_and(|cache| cache.growth().is_lent(block));
        Class::any(size, align).is_some_and(|new| {
            new == class || class.size() == MAX_MEDIUM && new.size() > MAX_EXACT && is_lent()
        })
    }

    #[inline]
    fn is_roomy(&self, block: Block) -> bool {
        let entry = self.page_map().large(block);
        entry.is_some_and(|entry| {
            !entry.large.is_cached() && entry.large.class().size() == MAX_MEDIUM
        })
    }

    /// Afterwards the block can be freed by its new size. On failure it is as it was.
    ///
    /// # Safety
    /// The caller owns `cache` and the block, and gives the block up on success.
    pub(crate) unsafe fn reallocate(
        &self,
        cache: Option<&Cache>,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        if self.fits(cache, block, size, align) {
            return Some(block);
        }
        let (class, new_class) = (self.page_map().class(block), Class::any(size, align));
        let large = (class == Class::NONE).then(|| self.large_in_use(block).large);
        let old_size = large.map_or(class.size(), |_| self.page_map().large_size(block));
        // SAFETY: the caller owns the cache and the block, and a new block is at least `size` long.
        unsafe {
            let grower =
                cache.filter(|_| old_size < size && size > MAX_EXACT && new_class.is_some());
            let new = match grower.and_then(|cache| self.lend_room(cache, size)) {
                Some(roomy) => roomy,
                None if large.is_some() && !new_class.is_some_and(Class::is_small) => {
                    return self.reallocate_large(cache, block, old_size, size, align);
                }
                None => self.allocate(cache, size, align, false)?,
            };
            (new.as_ptr()).copy_from_nonoverlapping(block.as_ptr(), old_size.min(size));
            let is_pushed = |cache: &Cache| cache.stacks().push(class, block);
            if !cache.is_some_and(is_pushed) {
                self.free(cache, block);
            }
            Some(new)
        }
    }

    /// A block of the largest class for one that is growing to `size`, if this thread has earned that.
    /// Under a limit, a program gets only what it asks for.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    unsafe fn lend_room(&self, cache: &Cache, size: usize) -> Option<Block> {
        let growth = cache.growth();
        if size > MAX_SMALL {
            growth.note_medium_growth();
        }
        let is_limited = self.backend().usage().limit() != usize::MAX;
        if is_limited || !growth.may_lend(|lent| self.is_roomy(lent)) {
            return None;
        }
        // SAFETY: the caller owns the cache, and so its stacks.
        let block = unsafe {
            medium::pop(self.page_map(), cache.stacks(), MAX_MEDIUM, PAGE)
                .or_else(|| self.allocate(Some(cache), MAX_MEDIUM, PAGE, false))
        }?;
        growth.lend(block);
        Some(block)
    }

    /// From one size that is an extent of its own to another.
    ///
    /// # Safety
    /// As for [`Heap::reallocate`]; and the block has `old_size` bytes.
    unsafe fn reallocate_large(
        &self,
        cache: Option<&Cache>,
        block: Block,
        old_size: usize,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        let (blocks, large) = (self.arenas().large(), self.large_in_use(block).large);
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
            self.free(cache, block);
            blocks.purge_copied(large, old_size);
            Some(new)
        }
    }
}
