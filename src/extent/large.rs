//! Large blocks: each is an extent of its own.

use super::claim::{Site, free_until};
use super::map::ADDRESS_SPACE;
use super::pool::{Age, Extent, Pool, State};
use super::shed::Reason;
use super::zero::make_zero;
use super::{Extents, Refusal, Space, Usage};
use crate::address::{Block, HUGE_PAGE, MIB, PAGE, Pages, round_up};
use crate::os::{self, System};
use crate::record::Record;

/// A block that grows to this size is given a region of its own, where it can go on growing without
/// being copied.
const OWN_REGION: usize = 8 * MIB;

/// A block that has to move in order to grow gains at least this fraction, so that growing by small
/// steps takes linear time.
const GROWTH_SHARE: usize = 4;

/// A block that shrinks by less than this fraction keeps its pages.
const SHRINK_SHARE: usize = 16;

/// Whole pages, or a refusal if no system has that many. This keeps later sums from overflowing.
fn whole_pages(size: usize, align: usize) -> Result<usize, Refusal> {
    let possible = size.max(align) <= ADDRESS_SPACE / 2;
    possible
        .then(|| round_up(size.max(1), PAGE))
        .ok_or(Refusal::Impossible)
}

/// The size for a block of `old` bytes that must move in order to hold `bytes`.
fn with_room_to_grow(old: usize, bytes: usize) -> usize {
    let roomy = bytes.max(old + old / GROWTH_SHARE);
    // The kernel moves huge pages whole only in mappings that are a multiple of them.
    round_up(roomy, if roomy >= OWN_REGION { HUGE_PAGE } else { PAGE })
}

impl Pool {
    /// The large block that starts exactly at `block`.
    #[inline]
    fn large(&self, block: Block, space: &Space<impl System>) -> Option<Record<Extent>> {
        // SAFETY: such an entry is an extent, and is cleared under this lock before it goes.
        space
            .map
            .large(block)
            .map(|record| unsafe { Record::restore(record) })
    }

    /// Resizes without copying, if that can be done.
    fn resize(
        &mut self,
        extent: Record<Extent>,
        bytes: usize,
        align: usize,
        space: &Space<impl System>,
    ) -> Result<bool, Refusal> {
        let old = extent.pages();
        let wanted = Pages::at(old.start, bytes);
        if bytes <= old.bytes() {
            // A block that is growing into the room it was given is not shrinking.
            let shrinks =
                bytes < extent.asked.get() && old.bytes() - bytes >= old.bytes() / SHRINK_SHARE;
            if shrinks && self.reserve_records(space).is_ok() {
                self.unlist(extent);
                self.narrow(extent, wanted, State::Dirty, Age::Young);
                self.list(extent, State::InUse, Age::Young);
            }
            return Ok(true);
        }

        let growth = bytes - old.bytes();
        self.admit_fresh(growth, space)?;
        if let Some(after) = extent.after.get()
            && free_until(extent, wanted.end) >= wanted.end
        {
            self.reserve_records(space)?;
            // A block that is grown is being filled, so the new part is as dense as a span.
            let usage = if bytes >= HUGE_PAGE {
                Usage::Span
            } else {
                Usage::Block
            };
            let added = self.claim(Site::at(after), growth, usage, space).extent;
            self.absorb(extent, added);
            return Ok(true);
        }

        // Remapping sets leaves of the address map aside, which must not be done for an absurd size.
        if bytes < OWN_REGION || align > PAGE || bytes / 16 > old.bytes() {
            return Ok(false);
        }
        let sizes = [
            with_room_to_grow(old.bytes(), bytes),
            round_up(bytes, space.system.page_size()),
        ];
        Ok(sizes.into_iter().any(|size| {
            self.admit_fresh(size - old.bytes(), space).is_ok()
                && self.remap(extent, size, space).is_some()
        }))
    }
}

impl<S: System> Extents<S> {
    pub(crate) fn allocate_large(
        &self,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<Block, Refusal> {
        let bytes = whole_pages(size, align)?;
        let usage = if zeroed { Usage::Zeroed } else { Usage::Block };
        let (block, stale) = self.claim_large(bytes, bytes, align, usage)?;
        if zeroed {
            // SAFETY: these pages are part of the new block, which nobody else has yet.
            unsafe { make_zero(stale, &self.space.system) };
        }
        Ok(block)
    }

    /// A block of `bytes`, of which `asked` were asked for, and the part of it that is not zero.
    #[inline]
    fn claim_large(
        &self,
        bytes: usize,
        asked: usize,
        align: usize,
        usage: Usage,
    ) -> Result<(Block, Pages), Refusal> {
        self.grow(bytes, |pool| {
            let claim = pool.allocate(bytes, align, usage, &self.space)?;
            let block = claim.extent.pages().first_block();
            claim.extent.asked.set(asked);
            pool.books.large += bytes;
            self.space.map.set_large(block, Some(claim.extent.erase()));
            Ok((block, claim.stale))
        })
    }

    /// `None` unless a large block starts exactly here.
    pub(crate) fn large_size(&self, block: Block) -> Option<usize> {
        self.space.map.large(block)?;
        Some(self.pool.lock().large(block, &self.space)?.bytes())
    }

    /// Stops the program unless a large block starts exactly here.
    ///
    /// # Safety
    /// The caller gives the block up.
    pub(crate) unsafe fn free_large(&self, block: Block) {
        self.release_large(block, Age::Young);
    }

    fn release_large(&self, block: Block, age: Age) {
        self.with_pool(|pool| {
            let extent = pool
                .large(block, &self.space)
                .unwrap_or_else(|| self.bad_pointer(block));
            self.space.map.set_large(block, None);
            pool.books.large -= extent.bytes();
            pool.books.note_freed(extent.bytes());
            pool.unlist(extent);
            pool.put(extent, State::Dirty, age);
        });
    }

    /// Gives a large block a new size that is also large, keeping its contents. On failure it stays.
    ///
    /// # Safety
    /// The caller owns the block, and gives it up on success.
    pub(crate) unsafe fn reallocate_large(
        &self,
        block: Block,
        size: usize,
        align: usize,
    ) -> Result<Block, Refusal> {
        let bytes = whole_pages(size, align)?;
        let (old, asked, resized) = self.grow(bytes, |pool| {
            let extent = pool
                .large(block, &self.space)
                .unwrap_or_else(|| self.bad_pointer(block));
            let (old, asked) = (extent.bytes(), extent.asked.get());
            let resized =
                block.0.is_multiple_of(align) && pool.resize(extent, bytes, align, &self.space)?;
            if resized {
                extent.asked.set(bytes);
                pool.books.large = pool.books.large - old + extent.bytes();
            }
            Ok((old, asked, resized.then(|| extent.pages().first_block())))
        })?;
        if let Some(block) = resized {
            return Ok(block);
        }

        let roomy = if bytes > asked {
            with_room_to_grow(old, bytes)
        } else {
            bytes
        };
        let usage = if roomy >= OWN_REGION {
            Usage::Growing
        } else {
            Usage::Block
        };
        let (new, stale) = self
            .claim_large(roomy, bytes, align, usage)
            .or_else(|_| self.claim_large(bytes, bytes, align, Usage::Block))?;
        // SAFETY: both blocks are ours and at least this long.
        unsafe {
            new.as_ptr()
                .copy_from_nonoverlapping(block.as_ptr(), old.min(bytes))
        };
        if old >= OWN_REGION && stale.is_empty() {
            // Needing both at once has raised the peak, which must not excuse keeping the old one.
            self.release_large(block, Age::Old);
            self.shed(Reason::Peak, &|_, done| old.saturating_sub(done));
        } else {
            self.release_large(block, Age::Young);
        }
        Ok(new)
    }

    /// Stops the program over a pointer that is not a block in use.
    #[cold]
    pub(crate) fn bad_pointer(&self, block: Block) -> ! {
        let fault = if self.space.map.owns(block.0) {
            "was freed already, or is not the start of a block"
        } else {
            "was not allocated by ndalloc, or was freed already"
        };
        os::fatal(format_args!(
            "invalid or double free: {:#x} {fault}",
            block.0
        ))
    }
}
