//! Medium and large blocks: each is an extent of its own, with its entry in the page map.

use super::pages::Claim;
use super::{Arena, Arenas};
use crate::address::{Block, PAGE, Pages, round_up};
use crate::backend::{self, AllocError, Deadline, whole_pages};
use crate::class::Class;
use crate::extent::{Age, Extent, Order};
use crate::meta::Record;
use crate::os::System;
use crate::pagemap::Large;
use crate::policy::{self, ALWAYS_MAPPED, Kind, PURGE_SLICE, REMAPPED, SOMETIMES_MAPPED};
use crate::sync::Cell;

/// What came of an attempt to resize a block without copying it.
pub(crate) enum Resized {
    Done(Block),
    /// It must be copied to a new block, preferably of this size.
    MustMove(usize),
}

pub(crate) struct LargeBlocks<'a, S>(&'a Arenas<S>);

/// The size of the extent for a block. A medium one fills its class.
#[inline]
fn extent_size(size: usize, align: usize) -> Result<usize, AllocError> {
    Class::medium(size, align).map_or_else(|| whole_pages(size, align), |class| Ok(class.size()))
}

/// Whether glibc might give a block of this size a mapping of its own. A program may then call `madvise` or
/// `mprotect` on it, and count on `free` to undo that.
#[inline]
fn needs_reset(arena: &Arena, bytes: usize) -> bool {
    bytes >= SOMETIMES_MAPPED && bytes > arena.largest_reset.get()
}

impl<'a, S: System> LargeBlocks<'a, S> {
    #[inline]
    pub(super) fn of(arenas: &'a Arenas<S>) -> Self {
        Self(arenas)
    }

    /// A new block, and the part of it that may not be zero.
    #[inline]
    pub(crate) fn allocate(
        &self,
        home: &Arena,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<(Block, Pages), AllocError> {
        let (arenas, backend) = (self.0, &self.0.backend);
        let (mut bytes, mut pages_align) = (extent_size(size, align)?, align);
        if bytes >= REMAPPED {
            pages_align = align.max(backend.system().page_size());
            bytes = round_up(bytes, backend.system().page_size());
        }
        let Claim { extent, stale } = match home.pages.take_dirty(bytes, pages_align, backend) {
            Some(claim) => claim,
            None => arenas.take_pages(home, bytes, pages_align, Kind::of(bytes, zeroed))?,
        };
        let owner = arenas.get(extent.arena()).unwrap_or(home);
        extent.asked.set(bytes);
        self.enter(extent, align, needs_reset(owner, bytes));
        owner.large.add(bytes);
        arenas.note_live(owner, bytes);
        Ok((extent.pages().first_block(), stale))
    }

    /// Enters a block in the page map. A block that needs a reset gets no class, so that no thread caches it.
    #[inline]
    fn enter(&self, extent: Record<Extent>, align: usize, needs_reset: bool) {
        let class = Class::medium(extent.bytes(), align);
        let class = class.filter(|class| !needs_reset && class.size() == extent.bytes());
        let large = Large::new(extent.erase(), extent.arena(), needs_reset);
        let entry = (large, class.unwrap_or(Class::NONE));
        self.0.backend.map().set_large(extent.pages(), Some(entry));
    }

    /// Puts medium blocks of dirty memory at the start of `slots`, and says how many.
    /// There is no system call, so the caller may hold a lock.
    #[inline]
    pub(crate) fn refill(&self, arena: &Arena, class: Class, slots: &[Cell<Block>]) -> usize {
        let (backend, bytes, mut count) = (&self.0.backend, class.size(), 0);
        if !needs_reset(arena, bytes) {
            arena
                .pages
                .take_dirty_batch(bytes, slots.len(), backend, |extent| {
                    self.enter(extent, PAGE, false);
                    slots[count].set(extent.pages().first_block());
                    count += 1;
                });
            arena.large.add(count * bytes);
            self.0.note_live(arena, count * bytes);
        }
        count
    }

    /// Frees medium blocks from a thread's cache. There is no system call, so the caller may hold a lock.
    ///
    /// # Safety
    /// The caller gives the blocks up.
    #[inline]
    pub(crate) unsafe fn flush(&self, mut blocks: &[Cell<Block>], age: Age) {
        let backend = &self.0.backend;
        while let Some(first) = blocks.first().map(Cell::get) {
            let entry = backend.map().large(first);
            let Some(arena) = entry.and_then(|entry| self.0.get(entry.arena())) else {
                return backend.note_bad_block(first);
            };
            let (count, mut bytes) = (blocks.len(), 0);
            arena.pages.free(age, backend, || {
                let extent = self.remove_entry(arena, blocks.first()?.get())?;
                (blocks, bytes) = (&blocks[1..], bytes + extent.bytes());
                Some(extent)
            });
            arena.large.sub(bytes);
            if blocks.len() == count {
                return backend.note_bad_block(first);
            }
        }
    }

    /// Takes a block of `arena` out of the page map. The caller holds the lock of that arena's pages, so of
    /// two threads that free the same block only one gets it.
    #[inline]
    fn remove_entry(&self, arena: &Arena, block: Block) -> Option<Record<Extent>> {
        let map = self.0.backend.map();
        let large = map.large(block).filter(|large| large.arena() == arena.id)?;
        // SAFETY: the entry points to an extent's record, and is cleared under this lock before the
        // record is freed.
        let extent = unsafe { Record::<Extent>::restore(large.record()?) };
        map.set_large(extent.pages(), None);
        Some(extent)
    }

    /// # Safety
    /// `large` is the entry of `block`, which the caller gives up.
    #[inline]
    pub(crate) unsafe fn free(&self, block: Block, large: Large) {
        let backend = &self.0.backend;
        // SAFETY: the entry says which kind of block it is, and the caller gives it up.
        unsafe {
            if large == Large::DIRECT {
                return self.0.direct.free(block, backend);
            }
            if large.needs_reset() {
                self.reset(large, Pages::at(block.0, backend.map().large_size(block)));
            }
            self.flush(&[Cell::new(block)], Age::Young);
        }
    }

    /// Frees a new block that [`Backend::make_zero`](backend::Backend::make_zero) has left unusable.
    ///
    /// # Safety
    /// As for [`LargeBlocks::free`].
    #[cold]
    pub(crate) unsafe fn discard(&self, large: Large) {
        if let Some((record, arena)) = large.record().zip(self.0.get(large.arena())) {
            // SAFETY: the entry of a block in use names its extent, which is the caller's to give up.
            unsafe {
                let extent = Record::<Extent>::restore(record);
                self.0.backend.map().set_large(extent.pages(), None);
                arena.large.sub(extent.bytes());
                arena.pages.discard(extent, &self.0.backend);
            }
        }
    }

    /// Undoes any `madvise` or `mprotect` that the program applied to pages that it is freeing.
    #[cold]
    fn reset(&self, large: Large, pages: Pages) {
        let system = self.0.backend.system();
        let whole = pages.inner(system.page_size());
        if !whole.is_empty() {
            system.reset_advice(whole);
        }
        if let Some(arena) = self
            .0
            .get(large.arena())
            .filter(|_| pages.bytes() < ALWAYS_MAPPED)
        {
            arena.largest_reset.raise(pages.bytes());
        }
    }

    /// Gives a block a new size that is also medium or large, if that needs no copy.
    ///
    /// # Safety
    /// `large` is the entry of `block`. The caller owns the block, and gives it up if it moves.
    pub(crate) unsafe fn resize(
        &self,
        block: Block,
        large: Large,
        size: usize,
        align: usize,
    ) -> Result<Resized, AllocError> {
        let (backend, bytes) = (&self.0.backend, extent_size(size, align)?);
        let found = large.record().zip(self.0.get(large.arena()));
        let Some((record, arena)) = found.filter(|_| block.0.is_multiple_of(align)) else {
            return Ok(Resized::MustMove(size));
        };
        // SAFETY: the entry of a block in use names its extent.
        let extent = unsafe { Record::<Extent>::restore(record) };
        let (old, usage) = (extent.pages(), backend.usage());
        let is_medium = Class::medium(size, align).is_some();
        if bytes <= old.bytes() {
            // A block that is growing into the room it was given is not shrinking.
            let is_shrinking = is_medium || bytes < extent.asked.get();
            if is_shrinking && old.bytes() - bytes > old.bytes() / 16 {
                if large.needs_reset() {
                    self.reset(large, Pages::between(old.start + bytes, old.end));
                }
                arena.pages.shrink(extent, bytes, backend);
            }
        } else if !usage.could_hold(bytes) {
            return Err(AllocError::Impossible);
        } else {
            let roomy = if is_medium {
                size
            } else {
                policy::with_room_to_grow(
                    old.bytes(),
                    bytes,
                    usage.limit().saturating_sub(usage.resident()),
                )
            };
            // SAFETY: the caller owns the block, and takes its new address.
            let grown = arena.pages.grow(extent, bytes - old.bytes(), backend)?
                || align <= PAGE && unsafe { self.remap(arena, extent, large, [roomy, bytes]) }?;
            if !grown {
                return Ok(Resized::MustMove(roomy));
            }
        }
        extent.asked.set(bytes);
        self.enter(
            extent,
            align,
            large.needs_reset() || needs_reset(arena, extent.bytes()),
        );
        arena.large.shift(old.bytes(), extent.bytes());
        self.0
            .note_live(arena, extent.bytes().saturating_sub(old.bytes()));
        Ok(Resized::Done(extent.pages().first_block()))
    }

    /// Grows a very large block to the first of `sizes` that can be had, by moving its pages.
    ///
    /// # Safety
    /// The caller owns the block, and takes its new address.
    unsafe fn remap(
        &self,
        arena: &Arena,
        extent: Record<Extent>,
        large: Large,
        sizes: [usize; 2],
    ) -> Result<bool, AllocError> {
        let (backend, old) = (&self.0.backend, extent.pages());
        let (usage, page_size) = (backend.usage(), backend.system().page_size());
        // Remapping first maps enough page-map leaves for the new size, so rule out absurd sizes here.
        if old.bytes() < REMAPPED || old != old.inner(page_size) || sizes[1] / 1024 > old.bytes() {
            return Ok(false);
        }
        let mut outcome = Ok(false);
        for bytes in sizes.map(|size| round_up(size, page_size)) {
            outcome = usage.charge(bytes - old.bytes()).map(|()| false);
            if outcome.is_ok() {
                backend.map().set_large(old, None);
                // SAFETY: the block is the caller's, is whole pages, and has no entry now.
                if let Some(new) = unsafe { backend.remap(old, bytes) } {
                    arena.pages.relocate(extent, new, backend);
                    return Ok(true);
                }
                backend.map().set_large(old, Some((large, Class::NONE)));
                usage.uncharge(bytes - old.bytes());
            }
        }
        outcome
    }

    /// Copies the first `bytes` of a block to `new`, which is zero outside `stale`. A very large one is
    /// purged as it is copied, so that its contents are never resident twice.
    ///
    /// # Safety
    /// The caller owns both blocks, which are that long, and frees the old one without reading it again.
    pub(crate) unsafe fn copy(&self, block: Block, new: Block, stale: Pages, bytes: usize) {
        let (backend, old) = (&self.0.backend, Pages::at(block.0, bytes));
        // SAFETY: each slice lies within both blocks, and the old one's is not read again.
        unsafe {
            if bytes < REMAPPED {
                return backend::copy(old, new, stale);
            }
            for start in old.outer(PURGE_SLICE).steps(PURGE_SLICE) {
                let slice = Pages::at(start, PURGE_SLICE).overlap(old);
                backend::copy(slice, Block(new.0 + (slice.start - old.start)), stale);
                let whole = slice.inner(backend.system().page_size());
                let _ = whole.is_empty() || backend.purge(whole);
            }
        }
    }

    /// Purges the freed block of `bytes` that [`LargeBlocks::copy`] has copied from. Its memory is
    /// already returned, but it counts as dirty until this call.
    pub(crate) fn purge_copied(&self, large: Large, bytes: usize) {
        if let Some(arena) = self.0.get(large.arena()).filter(|_| bytes >= REMAPPED) {
            self.0
                .purge_arena(arena, bytes, Order::Largest, Deadline::Never);
        }
    }

    /// Records that the owner of a block that was given room to grow asked for only `size` bytes.
    ///
    /// # Safety
    /// The caller owns the block.
    pub(crate) unsafe fn note_asked(&self, block: Block, size: usize) {
        if let Some(record) = self
            .0
            .backend
            .map()
            .large(block)
            .and_then(|entry| entry.record())
        {
            // SAFETY: the entry of a block in use names its extent.
            unsafe { Record::<Extent>::restore(record) }
                .asked
                .set(round_up(size, PAGE));
        }
    }
}
