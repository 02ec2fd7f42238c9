//! A separate heap's fast paths, and the traits by which Rust programs reach them.

use super::{Core, Heap};
use crate::address::Block;
use crate::class::Class;
use crate::os;
use crate::process::thread::{EntryPoint, Native};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

/// These behave like the functions of the same names in `entry`. **They are not part of ndalloc's
/// interface**: they are for the libraries in `ffi/`, and may change in any release.
#[cfg_attr(not(feature = "internal"), allow(dead_code))]
pub mod raw {
    use super::*;

    #[inline(always)]
    fn pop<D: EntryPoint>(heap: &Core, size: usize, align: usize) -> Option<*mut u8> {
        let (class, cache) = (Class::of(size, align)?, heap.caches.own(D::slot())?);
        if heap.is_inherited() {
            return None;
        }
        // SAFETY: the cache is the calling thread's.
        unsafe { cache.stacks().pop(class) }.map(Block::as_ptr)
    }

    /// # Safety
    /// The caller gives up `block`, which belongs to this heap. If `class` is small, it is the
    /// block's class.
    #[inline(always)]
    unsafe fn push<D: EntryPoint>(heap: &Core, class: Class, block: *mut u8) -> bool {
        let cache = heap.caches.own(D::slot());
        // SAFETY: the cache is the calling thread's, and the caller gives up a block of `class`.
        // Stacks of other than small classes are always full, so they refuse the push.
        cache.is_some_and(|cache| unsafe { cache.stacks().push(class, Block::from_ptr(block)) })
    }

    /// A block, or null.
    #[inline(always)]
    pub fn allocate<D: EntryPoint>(heap: &Heap, size: usize, align: usize) -> *mut u8 {
        let heap = heap.core();
        pop::<D>(heap, size, align).unwrap_or_else(|| slow_allocate::<D>(heap, size, align, false))
    }

    /// A block with `size` bytes of zeros, or null.
    #[inline(always)]
    pub fn allocate_zeroed<D: EntryPoint>(heap: &Heap, size: usize, align: usize) -> *mut u8 {
        let Some(block) = pop::<D>(heap.core(), size, align) else {
            return slow_allocate::<D>(heap.core(), size, align, true);
        };
        // SAFETY: the block is new and at least this long.
        unsafe { block.write_bytes(0, size) };
        block
    }

    /// Frees a block. Null is ignored, and a pointer that is not this heap's stops the program.
    ///
    /// # Safety
    /// The caller gives up the block.
    #[inline(always)]
    pub unsafe fn free<D: EntryPoint>(heap: &Heap, block: *mut u8) {
        let heap = heap.core();
        let piece = heap.piece(Block::from_ptr(block));
        // SAFETY: `piece` belongs to this heap and gives the block's class. The caller gives up the
        // block, and only one of the two calls takes it.
        unsafe {
            if !piece.is_some_and(|piece| push::<D>(heap, piece.class, block)) {
                slow_free::<D>(heap, block);
            }
        }
    }

    /// # Safety
    /// The caller gives up a block of this heap, which was last allocated or reallocated with `layout`.
    #[inline(always)]
    pub(super) unsafe fn free_sized(heap: &Heap, block: *mut u8, layout: Layout) {
        let (heap, class) = (heap.core(), Class::of(layout.size(), layout.align()));
        // SAFETY: `layout` is the block's, as this function requires, so `class` is its class if it
        // is small. Only one of the two calls takes the block.
        unsafe {
            if !class.is_some_and(|class| push::<Native>(heap, class, block)) {
                slow_free::<Native>(heap, block);
            }
        }
    }

    /// Null means failure, and the block is then as it was.
    ///
    /// # Safety
    /// The block is not null. The caller owns it, and gives it up on success.
    #[inline]
    pub unsafe fn reallocate<D: EntryPoint>(
        heap: &Heap,
        block: *mut u8,
        size: usize,
        align: usize,
    ) -> *mut u8 {
        let core = heap.core();
        let class = (core.piece(Block::from_ptr(block))).map_or(Class::NONE, |piece| piece.class);
        if Class::of(size, align) == Some(class) {
            return block;
        }
        let new = (class != Class::NONE).then(|| pop::<D>(core, size, align));
        // SAFETY: the caller owns the block until another has its contents, and the copy fits both.
        unsafe {
            let Some(new) = new.flatten() else {
                return slow_reallocate::<D>(core, block, size, align);
            };
            new.copy_from_nonoverlapping(block, size.min(class.size()));
            if !push::<D>(core, class, block) {
                slow_free::<D>(core, block);
            }
            new
        }
    }

    /// How many bytes a block has, or `None` if it is not this heap's.
    ///
    /// # Safety
    /// The address lies in a live block of any heap, or in no separate heap.
    pub unsafe fn usable_size(heap: &Heap, block: *const u8) -> Option<usize> {
        (heap.core()).control(|| heap.core().usable_size(Block::from_ptr(block)))
    }
}

fn reported(heap: &Core, block: Option<Block>) -> *mut u8 {
    block.map(Block::as_ptr).unwrap_or_else(|| {
        heap.usage.refusals.add(1);
        os::report_no_memory();
        ptr::null_mut()
    })
}

// As in `entry`, these are `extern "C"` so that they cannot unwind, which lets a fast path end in a jump.

#[cold]
#[inline(never)]
extern "C" fn slow_allocate<D: EntryPoint>(
    heap: &Core,
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    let slot = heap.numbered(D::slot());
    reported(
        heap,
        heap.call(slot, || heap.allocate(slot, size, align, zeroed)),
    )
}

/// # Safety
/// As for [`raw::free`].
#[cold]
#[inline(never)]
unsafe extern "C" fn slow_free<D: EntryPoint>(heap: &Core, block: *mut u8) {
    if !block.is_null() {
        let slot = heap.numbered(D::slot());
        // SAFETY: the caller gives up `block`, as this function requires.
        heap.call(slot, || unsafe { heap.free(slot, Block::from_ptr(block)) });
    }
}

/// # Safety
/// As for [`raw::reallocate`].
#[cold]
#[inline(never)]
unsafe extern "C" fn slow_reallocate<D: EntryPoint>(
    heap: &Core,
    block: *mut u8,
    size: usize,
    align: usize,
) -> *mut u8 {
    let (slot, block) = (heap.numbered(D::slot()), Block::from_ptr(block));
    // SAFETY: the caller owns the block, and gives it up on success.
    reported(
        heap,
        heap.call(slot, || unsafe {
            heap.reallocate(slot, block, size, align)
        }),
    )
}

// SAFETY: the heap hands out blocks that are disjoint, large enough and aligned, and never unwinds.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        raw::allocate::<Native>(self, layout.size(), layout.align())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        raw::allocate_zeroed::<Native>(self, layout.size(), layout.align())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from this heap with `layout` and is not used again, as `dealloc`
        // requires.
        unsafe { raw::free_sized(self, block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `block` is a live block of this heap, as `realloc` requires.
        unsafe { raw::reallocate::<Native>(self, block, new_size, layout.align()) }
    }
}

#[cfg(feature = "allocator-api2")]
mod api2 {
    use super::{Heap, Layout, Native, raw};
    use crate::global::api2::{Outcome, outcome};
    use allocator_api2::alloc::Allocator;
    use std::ptr::NonNull;

    // SAFETY: blocks are disjoint, large enough and aligned. They stay valid until the last clone
    // of the heap is dropped, and every clone is the same allocator.
    unsafe impl Allocator for Heap {
        #[inline]
        fn allocate(&self, layout: Layout) -> Outcome {
            let block = raw::allocate::<Native>(self, layout.size(), layout.align());
            outcome(block, layout)
        }

        #[inline]
        fn allocate_zeroed(&self, layout: Layout) -> Outcome {
            let block = raw::allocate_zeroed::<Native>(self, layout.size(), layout.align());
            outcome(block, layout)
        }

        #[inline]
        unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
            // SAFETY: `block` is a live block of this heap, as the trait requires. We report
            // exactly the size asked for, so `layout` is the one that it was allocated with.
            unsafe { raw::free_sized(self, block.as_ptr(), layout) }
        }

        #[inline]
        unsafe fn grow(&self, block: NonNull<u8>, _: Layout, new: Layout) -> Outcome {
            let (size, align) = (new.size(), new.align());
            // SAFETY: `block` is a live block of this heap, as `grow` requires.
            let block = unsafe { raw::reallocate::<Native>(self, block.as_ptr(), size, align) };
            outcome(block, new)
        }

        #[inline]
        unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            // SAFETY: `block` is a live block of this heap, as `shrink` requires, and our `grow`
            // also accepts a smaller size.
            unsafe { self.grow(block, old, new) }
        }
    }
}
