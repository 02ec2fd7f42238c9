//! Drives a heap of its own on a fake system, against a model of what it should hold.

#![cfg(target_pointer_width = "64")]

#[cfg(test)]
mod forks;
#[cfg(test)]
mod policy;
mod program;
#[cfg(test)]
mod reuse;
#[cfg(test)]
mod scale;
#[cfg(test)]
mod stalls;
#[cfg(test)]
mod windows;

#[cfg(fuzzing)]
pub use program::run_program;

use super::MainHeap;
use crate::address::{Block, KIB, MIB};
use crate::cache::{Cache, Caches};
use crate::class::Class;
use crate::os::fake::{Fake, State};
use crate::settings::Setting;
use parking_lot::MutexGuard;

const THREADS: usize = 3;

/// A block in use, as the model knows it.
#[derive(Clone, Copy)]
struct Live {
    block: Block,
    size: usize,
    align: usize,
    /// Every `stride`th byte, and the last, is `mark`.
    mark: u8,
    stride: usize,
}

impl Live {
    /// Up to `length` of its bytes.
    fn bytes(&mut self, length: usize) -> &mut [u8] {
        // SAFETY: the block is live and this long, and its memory came zeroed from the kernel.
        unsafe { std::slice::from_raw_parts_mut(self.block.as_ptr(), self.size.min(length)) }
    }

    fn marked(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size)
            .step_by(self.stride)
            .chain(self.size.checked_sub(1))
    }

    fn write(mut self) {
        assert!(self.block.0.is_multiple_of(self.align));
        self.marked()
            .for_each(|offset| self.bytes(self.size)[offset] = self.mark);
    }

    fn verify(mut self, length: usize) {
        let mut offsets = self.marked().filter(|&offset| offset < length);
        assert!(
            offsets.all(|offset| self.bytes(length)[offset] == self.mark),
            "contents changed"
        );
    }
}

/// Several threads' caches, used in turn by one real thread.
pub(crate) struct Driver {
    pub(crate) heap: &'static MainHeap<Fake>,
    caches: Vec<Option<&'static Cache>>,
    /// The thread that makes the next call. [`THREADS`] is one that has no cache.
    thread: usize,
    live: Vec<Live>,
    /// Blocks in use that the checker must not be run with.
    #[cfg(test)]
    unmodelled: Vec<Block>,
    calls: usize,
}

impl Driver {
    pub(crate) fn new(page_size: usize) -> Self {
        // A heap is too large to be built on the stack.
        let layout = std::alloc::Layout::new::<MainHeap<Fake>>();
        // SAFETY: apart from its system, a new heap is all zero bytes.
        let heap = Box::leak(unsafe {
            let heap = std::ptr::NonNull::new(std::alloc::alloc_zeroed(layout)).unwrap();
            let offset =
                std::mem::offset_of!(MainHeap<Fake>, caches) + Caches::<Fake>::SYSTEM_OFFSET;
            let system = heap.byte_add(offset).cast::<Fake>();
            system.write(Fake::new(page_size));
            Box::<MainHeap<Fake>>::from_raw(heap.cast().as_ptr())
        });
        Setting::defaults(8192 * MIB)
            .into_iter()
            .for_each(|setting| heap.store(setting));
        Self {
            heap,
            caches: vec![None; THREADS],
            thread: 0,
            live: Vec::new(),
            #[cfg(test)]
            unmodelled: Vec::new(),
            calls: 0,
        }
    }

    fn like_windows() -> Self {
        let driver = Self::new(4 * KIB);
        driver.system().is_like_windows = true;
        driver.heap.store(Setting::HugePages(true));
        driver
    }

    fn system(&self) -> MutexGuard<'static, State> {
        self.heap.backend().system().state()
    }

    fn caller(&mut self) -> Option<&'static Cache> {
        let cache = self.caches.get_mut(self.thread)?;
        *cache = cache.or_else(|| self.heap.acquire_cache());
        *cache
    }

    fn exit_thread(&mut self) {
        if let Some(cache) = self.caller() {
            self.caches[self.thread] = None;
            // SAFETY: the cache is forgotten.
            unsafe { self.heap.retire_cache(cache) };
        }
    }

    fn configure(&mut self, setting: Setting) {
        // SAFETY: only one thread is real, and it uses one cache at a time.
        unsafe { self.heap.configure(self.caller(), setting) };
    }

    fn trim(&mut self) -> usize {
        // SAFETY: only one thread is real, and it uses one cache at a time.
        unsafe { self.heap.trim(self.caller()) }
    }

    fn sweep(&mut self) {
        self.heap.sweep(false);
    }

    /// A block by way of the fast paths, as `entry` would get it. The model does not know of it.
    fn obtain(&mut self, size: usize, align: usize, zeroed: bool) -> Option<Block> {
        let (heap, cache) = (self.heap, self.caller());
        // SAFETY: only one thread is real, and it uses one cache at a time.
        unsafe {
            let fast = cache
                .filter(|_| !zeroed)
                .and_then(|cache| cache.stacks().pop(Class::of(size, align)?));
            fast.or_else(|| heap.allocate(cache, size, align, zeroed))
        }
    }

    /// Frees by way of the fast paths. `class` is the block's, if its size tells that.
    ///
    /// # Safety
    /// The caller gives the block up.
    unsafe fn release(&mut self, block: Block, class: Option<Class>) {
        let (map, cache) = (self.heap.page_map(), self.caller());
        let class = class.unwrap_or_else(|| map.class(block));
        // SAFETY: only one thread is real, and it uses one cache at a time.
        unsafe {
            let mut stacks = cache.iter().map(|cache| cache.stacks());
            if !stacks.any(|stacks| stacks.push(class, block)) {
                self.heap.free(cache, block);
            }
        }
    }

    fn allocate(&mut self, size: usize, align: usize, zeroed: bool) -> Option<Block> {
        let block = self.obtain(size, align, zeroed)?;
        self.calls += 1;
        let stride = match size {
            ..=KIB => 1,
            _ if size > MIB && !self.calls.is_multiple_of(4) => 199 * KIB + 1,
            _ => 4 * KIB - 7,
        };
        let mut live = Live {
            block,
            size,
            align,
            mark: (self.calls % 255 + 1) as u8,
            stride,
        };
        static ZEROS: [u8; 4 * KIB] = [0; 4 * KIB];
        let is_zero = |chunk: &[u8]| *chunk == ZEROS[..chunk.len()];
        assert!(
            !zeroed || live.bytes(size).chunks(ZEROS.len()).all(is_zero),
            "not zero"
        );
        live.write();
        self.live.push(live);
        Some(block)
    }

    fn resize(&mut self, index: usize, size: usize, align: usize) -> Option<Block> {
        let old = self.live[index];
        // SAFETY: the block is live, and is replaced in the model on success.
        let Some(block) = (unsafe { self.heap.reallocate(self.caller(), old.block, size, align) })
        else {
            old.verify(old.size);
            return None;
        };
        Live { block, ..old }.verify(size);
        let stride = old.stride.max(size / (8 * KIB));
        self.live[index] = Live {
            block,
            size,
            align,
            stride,
            ..old
        };
        self.live[index].write();
        Some(block)
    }

    fn free(&mut self, index: usize) {
        let live = self.live.swap_remove(index);
        live.verify(live.size);
        let exact = Class::exact(live.size, live.align);
        let has_shrunk_in_place =
            exact.is_some() && self.heap.page_map().large(live.block).is_some();
        // SAFETY: the block has left the model.
        unsafe { self.release(live.block, exact) };
        // The checker expects only small blocks in a stack of small blocks.
        has_shrunk_in_place.then(|| self.trim());
    }

    pub(crate) fn free_all(&mut self) {
        (0..self.live.len())
            .rev()
            .for_each(|index| self.free(index));
    }

    /// Walks the whole heap, and compares it with the model.
    fn check(&self) {
        let (mut small, mut large, mut live_bytes) = (Vec::new(), Vec::new(), 0);
        for live in &self.live {
            let usable = self.heap.usable_size(live.block).expect("a live block");
            assert!(usable >= live.size);
            live_bytes += usable;
            let class = self.heap.page_map().class(live.block);
            let exact = Class::exact(live.size.max(1), live.align);
            assert!(exact.is_none_or(|exact| exact == class || !class.is_small()));
            match class {
                class if class.is_small() => small.push((live.block, class)),
                _ => large.push(live.block),
            }
        }
        self.heap.caches.check(small, large);
        assert_eq!(self.heap.stats().live_bytes, live_bytes);
    }

    /// Frees everything on a system that works, after which the heap must hold nothing at all.
    fn finish(mut self) {
        (self.system().fail_at, self.system().broken) = (None, Vec::new());
        self.free_all();
        self.trim();
        self.check();
        assert_eq!(self.heap.stats().cached_bytes, 0);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: the heap was leaked from a box, and nothing that refers to it outlives the driver.
        drop(unsafe { Box::from_raw(std::ptr::from_ref(self.heap).cast_mut()) });
    }
}
