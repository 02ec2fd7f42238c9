//! The bytes that a thread has allocated and freed.
//!
//! Slow paths count their own blocks. The fast path's blocks are worked out afterwards: the distance that a
//! stack's `top` has moved is its pushes minus its pops. With the feature `track`, pops are also counted, so
//! both numbers are known. Without it, a push and a pop between two readings of `top` cancel out.

use crate::class::{CLASSES, Class};
use std::cell::Cell;

/// The bytes that one thread has allocated and freed since it began, with blocks at their rounded sizes. See
/// [`thread_stats`](crate::thread_stats) for how exact they are.
///
/// ```
/// #[global_allocator]
/// static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
///
/// let before = ndalloc::thread_stats();
/// let reply = vec![1_u8; 1 << 20];
/// let after = ndalloc::thread_stats();
/// assert_eq!(after.allocated_bytes - before.allocated_bytes, reply.len() as u64);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct ThreadStats {
    /// Blocks that the thread has allocated.
    pub allocated_bytes: u64,
    /// Blocks that the thread has freed, whichever thread allocated them.
    pub freed_bytes: u64,
}

/// Only the cache's owner uses it, or any thread while the cache has no owner.
pub(super) struct Tally {
    allocated: Cell<u64>,
    freed: Cell<u64>,
    /// The position of each stack's `top` at the last call of [`Tally::settle`].
    tops: [Cell<u16>; CLASSES],
}

impl Tally {
    pub(super) fn new() -> Self {
        Self {
            allocated: Cell::new(0),
            freed: Cell::new(0),
            tops: [const { Cell::new(0) }; CLASSES],
        }
    }

    #[inline]
    pub(super) fn add(&self, allocated: u64, freed: u64) {
        (self.allocated).set(self.allocated.get().wrapping_add(allocated));
        self.freed.set(self.freed.get().wrapping_add(freed));
    }

    /// Counts the pushes and pops by which the fast path moved a stack to `top`. The caller is
    /// about to move it to `new_top`. `pops` is 0 if pops are not counted.
    #[inline]
    pub(super) fn settle(&self, class: Class, pops: usize, top: usize, new_top: usize) {
        let seen = usize::from(self.tops[class.index()].replace(new_top as u16));
        let pops = pops.max(seen.saturating_sub(top)) as u64;
        let (pushes, size) = (pops + top as u64 - seen as u64, class.size() as u64);
        self.add(pops * size, pushes * size);
    }

    pub(super) fn get(&self) -> ThreadStats {
        ThreadStats {
            allocated_bytes: self.allocated.get(),
            freed_bytes: self.freed.get(),
        }
    }

    pub(super) fn clear(&self) {
        self.allocated.set(0);
        self.freed.set(0);
    }
}
