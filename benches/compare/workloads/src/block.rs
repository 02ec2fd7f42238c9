//! Blocks that are used as a program would use them, and the sizes to ask for.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;

use fastrand::Rng;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
const CACHE_LINE: usize = 64;

/// One allocation. Every cache line of it is written, so an allocator pays for a cold block.
pub struct Block(Box<[MaybeUninit<u8>]>);

impl Block {
    #[inline]
    pub fn new(size: usize, tag: u8) -> Self {
        Self::written(Box::new_uninit_slice(size), tag)
    }

    /// The second half of `new`, for timing the allocation alone.
    #[inline]
    pub fn written(mut bytes: Box<[MaybeUninit<u8>]>, tag: u8) -> Self {
        assert!(!bytes.is_empty());
        for byte in bytes.iter_mut().step_by(CACHE_LINE) {
            byte.write(tag);
        }
        // The optimiser removes an allocation whose address nobody sees.
        black_box(bytes.as_ptr());
        Self(bytes)
    }

    /// Reads the tag back, and frees the block.
    #[inline]
    pub fn consume(self) -> u64 {
        // SAFETY: `written` initialised the first byte.
        u64::from(unsafe { self.0[0].assume_init() })
    }
}

/// Frees the blocks in order, and sums their tags.
pub fn consume_all(blocks: impl IntoIterator<Item = Block>) -> u64 {
    blocks.into_iter().map(Block::consume).sum()
}

/// An endless, seeded series of sizes between two powers of two, each doubling equally likely.
#[derive(Clone)]
pub struct Sizes {
    rng: Rng,
    doublings: Range<u32>,
}

impl Sizes {
    pub fn new(range: Range<usize>, seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            doublings: range.start.ilog2()..range.end.ilog2(),
        }
    }

    #[inline]
    pub fn size(&mut self) -> usize {
        let floor = 1 << self.rng.u32(self.doublings.clone());
        floor + (self.rng.u64(..) as usize & (floor - 1))
    }

    #[inline]
    pub fn block(&mut self) -> Block {
        let size = self.size();
        Block::new(size, size as u8)
    }

    pub fn blocks(&mut self, count: usize) -> Vec<Block> {
        (0..count).map(|_| self.block()).collect()
    }

    /// Blocks that, with the list that holds them, add up to `bytes`.
    pub fn fill(&mut self, bytes: usize) -> Vec<Block> {
        let (mut ahead, mut count, mut total) = (self.clone(), 0, 0);
        while total < bytes {
            total += ahead.size() + size_of::<Block>();
            count += 1;
        }
        self.blocks(count)
    }

    /// Replaces `count` blocks, chosen at random, and sums the tags of the old ones.
    pub fn churn(&mut self, blocks: &mut [Block], count: usize) -> u64 {
        let replace = |_| {
            let slot = &mut blocks[self.rng.usize(..blocks.len())];
            std::mem::replace(slot, self.block()).consume()
        };
        (0..count).map(replace).sum()
    }
}
