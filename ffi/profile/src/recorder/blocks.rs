//! The large blocks that are alive, whoever allocates them, and how much of each is resident.

use ndalloc::entry::watch::untouched_bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::filter;
use super::measurement::Owner;

/// The smallest block that is always recorded. Finding a stack takes a microsecond, which is little
/// beside writing this much.
pub(crate) const LARGE: usize = 128 << 10;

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
        filter::add(address);
    }

    pub fn remove(&mut self, address: usize) -> Option<Block> {
        let block = self.all.remove(&address)?;
        self.filling.remove(&address);
        self.resident -= block.resident;
        filter::remove(address);
        Some(block)
    }

    pub fn has(&self, address: usize) -> bool {
        self.all.contains_key(&address)
    }

    /// Measures the blocks that are not yet fully resident. It skips that, and returns false, if
    /// there is no new block and the RSS has not changed.
    pub fn measure(&mut self, process_changed: bool) -> bool {
        if !(std::mem::take(&mut self.has_new) || process_changed) || self.filling.is_empty() {
            return false;
        }
        self.filling.retain(|address| {
            self.all.get_mut(address).is_some_and(|block| {
                // Never lower the figure. After a fork, `pagemap` shows shared pages as untouched,
                // though the block still holds them.
                let untouched = untouched_bytes(*address, block.size);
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
        self.all.keys().for_each(|&address| filter::remove(address));
    }
}
