//! The large blocks that are alive, whoever allocates them, and how much of each is resident.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rustc_hash::{FxHashMap, FxHashSet};

use super::sample::Owner;
use crate::os::PageTable;

/// The smallest block that is tracked. Finding a stack takes a few microseconds, which is little
/// beside writing this much.
pub(crate) const LARGE: usize = 128 << 10;

/// A counting filter: how many recorded blocks start in a page with each hash. It lets most frees
/// of other blocks skip the lock. A count that reaches 255 stays there.
///
/// It changes under the profile's lock. `Relaxed` is enough to read it, because whoever frees a
/// block received it after it was recorded.
static STARTS: [AtomicU8; 1 << 16] = [const { AtomicU8::new(0) }; 1 << 16];

fn starts_near(address: usize) -> &'static AtomicU8 {
    // Large blocks often lie at multiples of a large power of two, so higher bits are mixed in.
    &STARTS[(address >> 12 ^ address >> 24) % STARTS.len()]
}

#[inline]
pub(crate) fn may_be_entered(address: usize) -> bool {
    starts_near(address).load(Relaxed) != 0
}

fn count(address: usize, change: i8) {
    let count = starts_near(address).load(Relaxed);
    if count != u8::MAX {
        starts_near(address).store(count.saturating_add_signed(change), Relaxed);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub owner: Owner,
    pub size: usize,
    /// When it was last measured.
    pub resident: usize,
}

/// Always: `resident` is the sum of the blocks' `resident`, and `filling` has the blocks that are
/// not yet fully resident.
#[derive(Default)]
pub(crate) struct Blocks {
    all: FxHashMap<usize, Block>,
    filling: FxHashSet<usize>,
    has_new: bool,
    pub resident: usize,
}

impl Blocks {
    pub fn enter(&mut self, address: usize, size: usize, owner: Owner) {
        // We miss a free if another tool takes over Python's allocator.
        self.remove(address);
        let block = Block {
            owner,
            size,
            resident: 0,
        };
        self.all.insert(address, block);
        self.filling.insert(address);
        self.has_new = true;
        count(address, 1);
    }

    pub fn remove(&mut self, address: usize) -> Option<Block> {
        let block = self.all.remove(&address)?;
        self.filling.remove(&address);
        self.resident -= block.resident;
        count(address, -1);
        Some(block)
    }

    pub fn get(&self, address: usize) -> Option<&Block> {
        self.all.get(&address)
    }

    /// Measures the blocks that are not yet fully resident. It skips that, and returns false, if
    /// there is no new block and the RSS has not changed.
    pub fn measure(&mut self, process_changed: bool) -> bool {
        if !(std::mem::take(&mut self.has_new) || process_changed) || self.filling.is_empty() {
            return false;
        }
        let mut pages = PageTable::open();
        self.filling.retain(|address| {
            self.all.get_mut(address).is_some_and(|block| {
                // Never lower the figure. After a fork, `pagemap` shows shared pages as untouched,
                // though the block still holds them.
                let untouched = pages.untouched_bytes(*address, block.size);
                let resident = block.resident.max(block.size - untouched);
                self.resident = self.resident - block.resident + resident;
                block.resident = resident;
                resident < block.size
            })
        });
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        self.all.values()
    }

    pub fn owners(&mut self) -> impl Iterator<Item = &mut Owner> {
        self.all.values_mut().map(|block| &mut block.owner)
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        self.all.keys().for_each(|&address| count(address, -1));
    }
}
