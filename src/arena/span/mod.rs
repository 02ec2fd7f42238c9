//! A span is a run of pages cut into blocks of one class, with a bit for each block that is free.
//!
//! Only the holder of its bin's lock changes it. Always: `free` is the number of bits set.

use crate::address::{Block, PAGE, Pages};
use crate::class::{CLASSES, Class, per_class};
use crate::meta::{Linked, Links};
use crate::policy::SPAN_BYTES;
use crate::sync::{Cell, MODEL};
use std::ops::Range;
use std::ptr::NonNull;

/// Keeps a record to three cache lines.
const MAX_BLOCKS: usize = if MODEL { 4 } else { 1024 };

/// How the spans of a class are cut.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) bytes: u32,
    pub(super) blocks: u16,
}

impl Shape {
    /// A shape of about `target` bytes and at least `fewest` blocks. At most `1 / waste` of it is left over.
    const fn cut(size: usize, target: usize, fewest: usize, waste: usize) -> Self {
        let blocks = match target / size {
            blocks if blocks < fewest => fewest,
            blocks if blocks > MAX_BLOCKS => MAX_BLOCKS,
            blocks => blocks,
        };
        // Under loom a span has a spare page, for a sweep to purge.
        let mut bytes = (blocks * size).next_multiple_of(if MODEL { 2 * PAGE } else { PAGE });
        while bytes % size > bytes / waste {
            bytes += PAGE;
        }
        Self {
            bytes: bytes as u32,
            blocks: if bytes / size < MAX_BLOCKS {
                bytes / size
            } else {
                MAX_BLOCKS
            } as u16,
        }
    }

    /// The shape of the next span of a bin that has `blocks` handed out.
    pub(crate) fn next(class: Class, blocks: usize) -> Self {
        const NONE: Shape = Shape {
            bytes: 0,
            blocks: 0,
        };
        /// The first spans are short, because most threads use most classes only a little.
        const FIRST: [Shape; CLASSES] =
            per_class!(NONE, |size| Shape::cut(size, SPAN_BYTES / 4, 1, 8));
        const LATER: [Shape; CLASSES] =
            per_class!(NONE, |size| Shape::cut(size, SPAN_BYTES, 4, 64));
        let is_little_used = blocks < 2 * usize::from(FIRST[class.index()].blocks);
        (if is_little_used { &FIRST } else { &LATER })[class.index()]
    }
}

/// Divides by a class's size, by multiplying with the reciprocal. That is exact for multiples of the size.
#[derive(Clone, Copy)]
pub(super) struct Divisor {
    size: usize,
    /// 2³² / `size`, rounded up.
    reciprocal: u64,
}

impl Divisor {
    #[inline]
    pub(super) fn of(class: Class) -> Self {
        const RECIPROCALS: [u32; CLASSES] =
            per_class!(0, |size| (1_u64 << 32).div_ceil(size as u64) as u32);
        Self {
            size: class.size(),
            reciprocal: RECIPROCALS[class.index()].into(),
        }
    }

    #[inline]
    fn divide(self, offset: usize) -> usize {
        ((offset as u64 * self.reciprocal) >> 32) as usize
    }
}

/// Which of its bin's lists a span is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Listing {
    /// In no list, because it has no free block.
    Full,
    Active,
    /// Its free pages have been returned, and it has not changed since.
    Swept,
    /// In no list, because a thread is purging its free pages with the lock dropped. Blocks can be
    /// freed to it, but not taken from it. Only that thread may list or release it.
    Purging,
}

#[repr(C)]
pub(crate) struct Span {
    links: Links<Span>,
    /// The record of its pages: a [`SpanBackend::Extent`](super::SpanBackend::Extent).
    pub(super) extent: NonNull<()>,
    pub(super) start: usize,
    pub(super) shape: Shape,
    /// A bit for each page that the system has taken back.
    pub(super) purged: Cell<u64>,
    pub(super) free: Cell<u16>,
    /// The arena whose bin it is in. Its extent may belong to another arena.
    pub(super) arena: u8,
    pub(super) listing: Cell<Listing>,
    /// Whether the program has used it since the last sweep.
    pub(super) busy: Cell<bool>,
    bits: [Cell<u64>; MAX_BLOCKS.div_ceil(64)],
}

impl Linked for Span {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Span {
    /// All its blocks are free.
    pub(super) fn new(extent: NonNull<()>, start: usize, shape: Shape, arena: u8) -> Self {
        let word = |word: usize| {
            let bits = u32::from(shape.blocks).saturating_sub(word as u32 * 64);
            Cell::new(!u64::MAX.unbounded_shl(bits))
        };
        Self {
            links: Links::new(),
            extent,
            start,
            shape,
            purged: Cell::new(0),
            free: Cell::new(shape.blocks),
            arena,
            listing: Cell::new(Listing::Full),
            busy: Cell::new(true),
            bits: std::array::from_fn(word),
        }
    }

    pub(super) fn pages(&self) -> Pages {
        Pages::at(self.start, self.shape.bytes as usize)
    }

    /// Hands out its lowest free blocks, filling `slots` from the end so that a stack pops them in
    /// address order. The result is how many.
    #[inline]
    pub(super) fn take(&self, class: Class, slots: &[Cell<Block>]) -> usize {
        let size = class.size();
        let count = slots.len().min(self.free.get().into());
        let mut slots = &slots[slots.len() - count..];
        for (index, word) in self.bits.iter().enumerate() {
            let first = self.start + index * 64 * size;
            let mut bits = word.get();
            if bits == u64::MAX
                && let Some((rest, run)) = slots.split_last_chunk::<64>()
            {
                // All 64 blocks are free, as they are throughout a new span. This loop is vectorised.
                let mut block = first + 64 * size;
                for slot in run {
                    block -= size;
                    slot.set(Block(block));
                }
                (bits, slots) = (0, rest);
            }
            while bits != 0
                && let [rest @ .., slot] = slots
            {
                slot.set(Block(first + bits.trailing_zeros() as usize * size));
                bits &= bits - 1;
                slots = rest;
            }
            word.set(bits);
            if slots.is_empty() {
                break;
            }
        }
        self.free.set(self.free.get() - count as u16);
        count
    }

    /// Takes back the leading `blocks` that are its own, and says how many those were. It stops at one
    /// that is free already or is not the start of a block.
    #[inline]
    pub(super) fn put(&self, divisor: Divisor, blocks: &[Cell<Block>]) -> usize {
        if let Some(count) = self.put_neighbours(divisor, blocks) {
            return count;
        }
        let (size, start) = (divisor.size, self.start);
        let end = usize::from(self.shape.blocks) * size;
        // Blocks tend to come in runs, so the word that they share stays in a register.
        let (mut count, mut word, mut bits) = (0, &self.bits[0], self.bits[0].get());
        for block in blocks {
            let offset = block.get().0.wrapping_sub(start);
            if offset >= end {
                break;
            }
            let index = divisor.divide(offset);
            let its_word = &self.bits[index / 64 % self.bits.len()];
            if !std::ptr::eq(its_word, word) {
                word.set(bits);
                (word, bits) = (its_word, its_word.get());
            }
            if index * size != offset || bits >> (index % 64) & 1 == 1 {
                break;
            }
            bits |= 1 << (index % 64);
            count += 1;
        }
        word.set(bits);
        self.free.set(self.free.get() + count as u16);
        count
    }

    /// A shortcut for [`Span::put`]. A program that drops a batch frees its blocks in address order, up or
    /// down, and their bits can be set a word at a time. `None` leaves any other case to the general loop.
    #[inline]
    fn put_neighbours(&self, divisor: Divisor, blocks: &[Cell<Block>]) -> Option<usize> {
        const GROUP: usize = 8;
        let (groups, _) = blocks.as_chunks::<GROUP>();
        let (first, last) = groups
            .first()
            .map(|g| (g[0].get().0, g[GROUP - 1].get().0))?;
        let size = divisor.size;
        let (offset, total) = (first.wrapping_sub(self.start), self.shape.blocks as usize);
        if first.abs_diff(last) != (GROUP - 1) * size || offset >= total * size {
            return None;
        }
        let index = divisor.divide(offset);
        if index * size != offset {
            return None;
        }
        let (step, room) = match first < last {
            true => (size, total - index),
            false => (size.wrapping_neg(), index + 1),
        };
        let mut expected = first;
        let in_order = groups.iter().take(room / GROUP).take_while(|group| {
            // With no early exit, this is a few vector instructions.
            let differences = group.iter().fold(0, |differences, block| {
                let difference = block.get().0 ^ expected;
                expected = expected.wrapping_add(step);
                differences | difference
            });
            differences == 0
        });
        let count = in_order.count() * GROUP;
        let lowest = if first < last {
            index
        } else {
            index + 1 - count
        };
        let words = || self.words(lowest..lowest + count);
        if count == 0 || words().any(|(word, mask)| word.get() & mask != 0) {
            return None;
        }
        words().for_each(|(word, mask)| word.set(word.get() | mask));
        self.free.set(self.free.get() + count as u16);
        Some(count)
    }

    /// The words of the bitmap that hold these blocks' bits, each with a mask of those bits.
    #[inline]
    fn words(&self, blocks: Range<usize>) -> impl Iterator<Item = (&Cell<u64>, u64)> {
        let words = self.bits.iter().enumerate();
        let words = words.take(blocks.end.div_ceil(64)).skip(blocks.start / 64);
        words.map(move |(number, word)| {
            let below =
                |index: usize| !u64::MAX.unbounded_shl(index.saturating_sub(number * 64) as u32);
            (word, below(blocks.end) & !below(blocks.start))
        })
    }

    pub(super) fn bits_set(&self) -> usize {
        self.bits
            .iter()
            .map(|word| word.get().count_ones() as usize)
            .sum()
    }

    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(super) fn is_free(&self, index: usize) -> bool {
        self.are_free(index, index + 1)
    }

    fn are_free(&self, first: usize, end: usize) -> bool {
        (self.words(first..end)).all(|(word, mask)| word.get() & mask == mask)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.free.get() == self.shape.blocks
    }

    pub(super) fn purged_bytes(&self) -> usize {
        self.purged.get().count_ones() as usize * PAGE
    }

    /// A bit for each page that can be purged: it is not purged yet, and no block in use touches
    /// the system page that it lies in. No span has more than 64 pages.
    pub(super) fn purgeable(&self, class: Class, page_size: usize) -> u64 {
        let (size, blocks) = (class.size(), usize::from(self.shape.blocks));
        let offsets = self.pages().inner(page_size).steps(page_size);
        let free = offsets.map(|page| page - self.start).filter(|offset| {
            self.are_free(
                offset / size,
                (offset + page_size).div_ceil(size).min(blocks),
            )
        });
        let bits = |offset| ((1_u64 << (page_size / PAGE)) - 1) << (offset / PAGE);
        free.map(bits).fold(0, |all, bits| all | bits) & !self.purged.get()
    }
}

/// Each run of set bits in `pages`, which describe a span at `start`, as bits and as addresses.
pub(super) fn runs(mut pages: u64, start: usize) -> impl Iterator<Item = (u64, Pages)> {
    std::iter::from_fn(move || {
        let first = (pages != 0).then(|| pages.trailing_zeros())?;
        let length = (pages >> first).trailing_ones();
        let bits = u64::MAX >> (64 - length) << first;
        pages &= !bits;
        Some((
            bits,
            Pages::at(start + first as usize * PAGE, length as usize * PAGE),
        ))
    })
}

#[cfg(all(test, not(loom)))]
mod tests;
