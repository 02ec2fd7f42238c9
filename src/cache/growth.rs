//! Room for a block that keeps growing.
//!
//! A vector that doubles would be copied at each step. So if a thread often grows blocks to a medium size,
//! its next growing block is *oversized*: it moves to a block of the largest class, and grows there with no
//! more copying. An oversized block that is never freed wastes that room, so each such block doubles the
//! wait before the next one.

use crate::address::Block;
use crate::policy::GROWTHS_BEFORE_OVERSIZING;
use crate::sync::Cell;

/// Only the cache's owner uses it.
pub(crate) struct Growth {
    oversized: Cell<Block>,
    /// How many times a block has grown to a medium size.
    count: Cell<usize>,
    /// When `count` reaches this, we oversize a block even if the last one is still in use.
    given_up_at: Cell<usize>,
}

impl Growth {
    pub(super) fn new() -> Self {
        Self {
            oversized: Cell::new(Block(0)),
            count: Cell::new(0),
            given_up_at: Cell::new(0),
        }
    }

    /// The last block that was oversized. It may have been freed since.
    #[inline]
    pub(crate) fn oversized(&self) -> Block {
        self.oversized.get()
    }

    /// Notes that a block is growing, and says whether this thread often grows blocks to a medium size.
    #[inline]
    pub(crate) fn note(&self, is_medium: bool) -> bool {
        self.count.set(self.count.get() + usize::from(is_medium));
        self.count.get() >= GROWTHS_BEFORE_OVERSIZING
    }

    /// Whether to go on waiting for the last oversized block to be freed.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.count.get() < self.given_up_at.get()
    }

    #[inline]
    pub(crate) fn set_oversized(&self, block: Block) {
        self.oversized.set(block);
        if !self.is_waiting() {
            self.given_up_at.set(2 * self.count.get());
        }
    }
}
