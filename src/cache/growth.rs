//! Room for a block that keeps growing.
//!
//! A vector that doubles would be copied at each step. So if a thread often grows blocks to a medium size,
//! its next growing block is *lent* a block of the largest class, in which it grows with no more copying. A
//! loan that is not freed wastes that room, so each such loan doubles the wait before the next one.

use crate::address::Block;
use crate::policy::HABIT;
use crate::sync::Cell;

/// Only the cache's owner uses it.
pub(crate) struct Growth {
    lent: Cell<Block>,
    /// How many times a block has grown to a medium size.
    count: Cell<usize>,
    /// When `count` reaches this, we lend again even if the last loan is still in use.
    given_up_at: Cell<usize>,
}

impl Growth {
    pub(super) fn new() -> Self {
        Self {
            lent: Cell::new(Block(0)),
            count: Cell::new(0),
            given_up_at: Cell::new(0),
        }
    }

    #[inline]
    pub(crate) fn is_lent(&self, block: Block) -> bool {
        self.lent.get() == block
    }

    #[inline]
    pub(crate) fn note_medium_growth(&self) {
        self.count.set(self.count.get() + 1);
    }

    #[inline]
    pub(crate) fn is_habit(&self) -> bool {
        self.count.get() >= 4 * usize::from(HABIT)
    }

    /// Whether to lend a block now. `is_out` tells if the last one still seems to be in use.
    #[inline]
    pub(crate) fn may_lend(&self, is_out: impl FnOnce(Block) -> bool) -> bool {
        self.count.get() >= self.given_up_at.get() || !is_out(self.lent.get())
    }

    #[inline]
    pub(crate) fn lend(&self, block: Block) {
        self.lent.set(block);
        if self.count.get() >= self.given_up_at.get() {
            self.given_up_at.set(2 * self.count.get());
        }
    }
}
