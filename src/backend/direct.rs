//! Blocks that have a mapping to themselves, for a call that the heap's own start-up or system calls
//! have led to. A program's wrapper of `madvise` may allocate.

use super::{Backend, whole_pages};
use crate::address::{Block, Pages, round_up};
use crate::class::Class;
use crate::os::System;
use crate::pagemap::Large;
use crate::sync::{Counter, Lock, Recover, constructor};

pub(crate) struct Direct {
    bytes: Counter,
    /// Direct blocks that wait to be unmapped. A free by size can put one in a thread's cache, and
    /// the flush that finds it holds a lock. Each block stores the link to the next.
    to_unmap: Lock<Option<Pages>>,
}

impl Recover for Option<Pages> {
    fn recover(&mut self) {
        *self = None;
    }
}

impl Direct {
    constructor! {
        pub(crate) fn new() -> Self {
            Self { bytes: Counter::new(), to_unmap: Lock::new(None) }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// A zeroed block. It is at least as long as its size's class, because a free by size may put
    /// it in that class's stack.
    #[cold]
    pub(crate) fn allocate(
        &self,
        size: usize,
        align: usize,
        backend: &Backend<impl System>,
    ) -> Option<Block> {
        let (system, map) = (backend.system(), backend.map());
        let size = Class::of(size.max(1), align).map_or(size, Class::size);
        let bytes = round_up(whole_pages(size, align).ok()?, system.page_size());
        if !backend.usage().could_hold(bytes) {
            return None;
        }
        let wide = system.map_metadata(bytes + align.saturating_sub(system.page_size()))?;
        let pages = Pages::at(round_up(wide.start, align), bytes);
        let covered = map.cover(pages, system);
        let kept = covered.map_or(Pages::at(wide.start, 0), |()| pages);
        for rest in [(wide.start, kept.start), (kept.end, wide.end)] {
            let rest = Pages::between(rest.0, rest.1);
            // SAFETY: nothing knows of these pages. If this fails, only untouched addresses are lost.
            let _ = rest.is_empty() || unsafe { system.unmap(rest) };
        }
        covered?;
        map.set_owned(pages, true);
        map.set_large(pages, Some((Large::DIRECT, Class::NONE)));
        backend.mapped.add(bytes);
        backend.usage().overcharge(bytes);
        self.bytes.add(bytes);
        Some(pages.first_block())
    }

    /// Takes a block out of the page map and the counters. The result is its mapping.
    fn remove(&self, block: Block, backend: &Backend<impl System>) -> Pages {
        let pages = Pages::at(block.0, backend.map().large_size(block));
        backend.map().set_large(pages, None);
        backend.usage().uncharge(pages.bytes());
        self.bytes.sub(pages.bytes());
        pages
    }

    /// # Safety
    /// The block came from [`Direct::allocate`], and the caller gives it up.
    #[cold]
    pub(crate) unsafe fn free(&self, block: Block, backend: &Backend<impl System>) {
        // SAFETY: the block was the whole mapping. If this fails, its pages are lost.
        unsafe { backend.unmap(self.remove(block, backend)) };
    }

    /// As [`Direct::free`], for a caller that holds a lock. The next sweep unmaps the block.
    ///
    /// # Safety
    /// As for [`Direct::free`].
    #[cold]
    pub(crate) unsafe fn free_later(&self, block: Block, backend: &Backend<impl System>) {
        let (pages, mut first) = (self.remove(block, backend), self.to_unmap.lock());
        // SAFETY: the block is ours now, and is aligned and long enough.
        unsafe { link(pages).write(first.replace(pages)) };
    }

    pub(crate) fn sweep(&self, backend: &Backend<impl System>) {
        let mut next = self.to_unmap.lock().take();
        while let Some(pages) = next {
            // SAFETY: `free_later` wrote this link, and was given the block.
            unsafe {
                next = link(pages).read();
                backend.unmap(pages);
            }
        }
    }
}

fn link(pages: Pages) -> *mut Option<Pages> {
    pages.first_block().as_ptr().cast()
}
