//! The sampled small blocks that are alive. Each stands for many bytes, its *weight*.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::filter;
use crate::lines::StackId;

/// Always: `bytes` is the sum of the weights, and `by_stack` has each stack's sum that is not 0.
#[derive(Default)]
pub(crate) struct Samples {
    by_address: FxHashMap<usize, (StackId, u32)>,
    pub by_stack: FxHashMap<StackId, u64>,
    pub bytes: u64,
    most: u64,
}

impl Samples {
    pub fn enter(&mut self, address: usize, weight: u32, stack: StackId) {
        // We miss a free if another tool takes over Python's allocator.
        self.remove(address);
        self.by_address.insert(address, (stack, weight));
        *self.by_stack.entry(stack).or_default() += u64::from(weight);
        self.bytes += u64::from(weight);
        self.most = self.most.max(self.bytes);
        filter::add(address);
    }

    pub fn remove(&mut self, address: usize) {
        if let Some((stack, weight)) = self.by_address.remove(&address)
            && let Entry::Occupied(mut sum) = self.by_stack.entry(stack)
        {
            *sum.get_mut() -= u64::from(weight);
            if *sum.get() == 0 {
                sum.remove();
            }
            self.bytes -= u64::from(weight);
            filter::remove(address);
        }
    }

    /// The highest that `bytes` has been since the last call.
    pub fn take_most(&mut self) -> u64 {
        std::mem::replace(&mut self.most, self.bytes)
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        self.by_address.keys().copied().for_each(filter::remove);
    }
}
