//! Small blocks across arenas: where a new span comes from, and where blocks and empty spans go back to.

use super::central::span_of;
use super::span::Span;
use super::{Arena, Arenas};
use crate::address::{Block, PAGE};
use crate::backend::{AllocError, Deadline};
use crate::class::Class;
use crate::extent::{Age, Extent};
use crate::meta::{List, Record};
use crate::os::System;
use crate::pagemap::Large;
use crate::policy::Kind;
use crate::sync::Cell;
use std::slice;

pub(crate) struct SmallBlocks<'a, S>(&'a Arenas<S>);

impl<'a, S: System> SmallBlocks<'a, S> {
    #[inline]
    pub(super) fn of(arenas: &'a Arenas<S>) -> Self {
        Self(arenas)
    }

    /// Puts blocks from `arena`'s spans at the start of `slots`, and says how many. There is no system
    /// call, so the caller may hold a lock.
    #[inline]
    pub(crate) fn refill(&self, arena: &Arena, class: Class, slots: &[Cell<Block>]) -> usize {
        let count = arena.central.refill(class, slots, &self.0.backend);
        self.0.note_live(arena, count * class.size());
        count
    }

    /// Allocates one block when `home`'s spans have none free. It also returns the arena that the
    /// block came from, which is likely to have more.
    pub(crate) fn provide(
        &self,
        home: &'static Arena,
        class: Class,
    ) -> Result<(Block, &'static Arena), AllocError> {
        let (arenas, backend) = (self.0, &self.0.backend);
        let take_from = |other: &'static Arena| {
            let slot = Cell::new(Block(0));
            let count = (other.central).refill(class, slice::from_ref(&slot), backend);
            (count > 0).then(|| (slot.get(), other))
        };
        let shape = home.central.next_shape(class);
        let bytes = shape.bytes as usize;
        let claim = match home.pages.take_dirty(bytes, PAGE, backend) {
            Some(claim) => Ok(claim),
            None => match self.ask_donor(home, |donor| {
                donor.central.has_surplus(class).then(|| take_from(donor))?
            }) {
                Some(found) => return Ok(found),
                None => arenas.take_pages(home, bytes, PAGE, Kind::Shared),
            },
        };
        let block = claim.and_then(|claim| {
            let extent = (claim.extent, claim.extent.pages());
            let block = (home.central).add_span(home.id, class, shape, extent, backend);
            block.inspect_err(|_| self.free_extent(claim.extent, Age::Young))
        });
        match block {
            Ok(block) => {
                arenas.note_live(home, class.size());
                Ok((block, home))
            }
            // There is no memory for a new span, so take a free block from any arena.
            Err(error) => arenas.all().find_map(take_from).ok_or(error),
        }
    }

    /// Calls `ask` on one other arena. If that gives nothing, the next call tries the next arena.
    fn ask_donor<T>(
        &self,
        home: &Arena,
        ask: impl FnOnce(&'static Arena) -> Option<T>,
    ) -> Option<T> {
        let (count, id) = (self.0.count(), home.donor.get());
        let donor = self.0.get(id as u8).filter(|donor| donor.id != home.id);
        let found = donor.and_then(ask);
        if found.is_none() && count > 1 {
            home.donor.set((id + 1) % count);
        }
        found
    }

    /// Gives blocks back to their spans, and leaves `blocks` in disorder. One that is not in use, or not of
    /// `class`, is noted as bad. There is no system call, so the caller may hold a lock.
    ///
    /// # Safety
    /// The caller gives the blocks up.
    pub(crate) unsafe fn flush(&self, class: Class, mut blocks: &[Cell<Block>], age: Age) {
        let (arenas, backend) = (self.0, &self.0.backend);
        // One pass, and one lock, for each arena that the blocks came from.
        while let Some(first) = blocks.first().map(Cell::get) {
            let span = span_of(first, class, backend);
            if let Some(arena) = span.and_then(|span| arenas.get(span.arena)) {
                let mut emptied = List::new();
                let others =
                    (arena.central).flush(arena.id, class, blocks, age, &mut emptied, backend);
                self.release(arena, emptied, age);
                blocks = &blocks[..others];
                continue;
            }
            match backend.map().large(first) {
                // SAFETY: the entry says that it is a direct block, which the caller gives up.
                Some(Large::DIRECT) => unsafe { arenas.direct.free_later(first, backend) },
                // SAFETY: the caller gives it up. It is an extent that shrank with no memory to move to,
                // and was then freed by its new size.
                Some(_) => unsafe { arenas.large().flush(&blocks[..1], age) },
                None => backend.note_bad_block(first),
            }
            blocks = &blocks[1..];
        }
    }

    /// Frees the pages of `arena`'s spans that have been emptied.
    #[inline]
    fn release(&self, arena: &Arena, mut emptied: List<Span>, age: Age) {
        while let Some(span) = emptied.pop_front() {
            // SAFETY: the span has just left the only list that held it.
            self.free_extent(unsafe { arena.central.release(span, &self.0.backend) }, age);
        }
    }

    fn free_extent(&self, extent: Record<Extent>, age: Age) {
        if let Some(arena) = self.0.get(extent.arena()) {
            let mut extent = Some(extent);
            arena.pages.free(age, &self.0.backend, || extent.take());
        }
    }

    /// Purges the free pages inside idle spans, or inside all, and says how many bytes the system took.
    pub(crate) fn sweep(&self, everything: bool, deadline: Deadline) -> usize {
        self.0.sum(|arena| {
            let mut emptied = List::new();
            let returned = arena.central.sweep(
                everything,
                || deadline.has_passed(self.0.backend.system()),
                &mut emptied,
                &self.0.backend,
            );
            self.release(arena, emptied, Age::Young);
            returned
        })
    }
}
