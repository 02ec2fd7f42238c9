//! A heap whose blocks are ordinary ones, so that checked mode or an outside tool sees each of them. It only
//! keeps their addresses and sizes, and ending it frees them one by one.

use super::Core;
use crate::address::Block;
use crate::backend::AllocError;
use crate::entry::{self, Native};
use crate::sync::Lock;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

/// Its table comes from the program's global allocator, which cannot come back to this heap: no sweep visits it.
pub(super) struct Listed(Lock<HashMap<usize, usize, BuildHasherDefault<DefaultHasher>>>);

impl Listed {
    pub(super) fn new() -> Self {
        Self(Lock::new(HashMap::default()))
    }

    pub(super) fn size_of(&self, block: Block) -> Option<usize> {
        self.0.lock().get(&block.0).copied()
    }

    pub(super) fn contains(&self, address: usize) -> bool {
        let holds = |(&start, &size): (&usize, &usize)| (start..start + size).contains(&address);
        self.0.lock().iter().any(holds)
    }

    pub(super) fn metadata_bytes(&self) -> usize {
        self.0.lock().capacity() * size_of::<(usize, usize)>()
    }

    pub(super) fn allocate(
        &self,
        heap: &Core,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<Block, AllocError> {
        heap.charged(size, || {
            let block = match zeroed {
                true => entry::allocate_zeroed::<Native>(size, align),
                false => entry::allocate::<Native>(size, align),
            };
            let block = Some(Block::from_ptr(block)).filter(|_| !block.is_null())?;
            let mut blocks = self.0.lock();
            if blocks.try_reserve(1).is_err() {
                drop(blocks);
                // SAFETY: nothing knows of the block.
                unsafe { entry::free::<Native>(block.as_ptr()) };
                return None;
            }
            blocks.insert(block.0, size);
            heap.large.add(size);
            Some(block)
        })
    }

    /// # Safety
    /// If the block is this heap's, the caller gives it up.
    pub(super) unsafe fn free(&self, heap: &Core, block: Block) {
        let Some(size) = self.0.lock().remove(&block.0) else {
            heap.bad_pointer(block);
        };
        heap.large.sub(size);
        heap.usage.uncharge(size);
        // SAFETY: it was listed, so it is a live block, which the caller gives up.
        unsafe { entry::free::<Native>(block.as_ptr()) };
    }

    /// # Safety
    /// None of its blocks is used again.
    pub(super) unsafe fn destroy(self) {
        let blocks = std::mem::take(&mut *self.0.lock());
        // SAFETY: each is a live block that nothing uses again.
        (blocks.into_keys())
            .for_each(|block| unsafe { entry::free::<Native>(Block(block).as_ptr()) });
    }
}
