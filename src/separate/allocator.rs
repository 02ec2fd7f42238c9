//! A separate heap's fast paths, and the traits by which Rust programs reach them.

use super::hosted::Request;
use super::{Core, Heap};
use crate::address::Block;
use crate::cache::Stacks;
use crate::class::Class;
use crate::os;
use crate::process::thread::{EntryPoint, Native};
use crate::sync::Ordering::Relaxed;
use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

/// These behave like the functions of the same names in `entry`. **They are not part of ndalloc's
/// interface**: they are for the libraries in `ffi/`, and may change in any release.
#[cfg_attr(not(feature = "internal"), allow(dead_code))]
pub mod raw {
    use super::*;

    /// A guest's threads have no numbers, and so find no cache in a heap of the host's.
    #[inline(always)]
    fn own<D: EntryPoint>(heap: &Heap) -> Option<(&Core, &Stacks)> {
        let cache = heap.shared().caches.own(D::slot())?;
        // SAFETY: the thread has a cache there, so this copy made the heap.
        Some((unsafe { heap.core() }, cache.stacks()))
    }

    #[inline(always)]
    fn pop<D: EntryPoint>(heap: &Heap, size: usize, align: usize) -> Option<*mut u8> {
        if heap.shared().is_inherited() {
            return None;
        }
        let (class, (_, stacks)) = (Class::of(size, align)?, own::<D>(heap)?);
        // SAFETY: the stacks are the calling thread's.
        unsafe { stacks.pop(class) }.map(Block::as_ptr)
    }

    /// The class of a block that lies in one of the heap's spans, and the thread's stacks.
    #[inline(always)]
    fn find<D: EntryPoint>(heap: &Heap, block: *mut u8) -> Option<(Class, &Stacks)> {
        let (core, stacks) = own::<D>(heap)?;
        Some((core.piece(Block::from_ptr(block))?.class, stacks))
    }

    /// A block, or null.
    #[inline(always)]
    pub fn allocate<D: EntryPoint>(heap: &Heap, size: usize, align: usize) -> *mut u8 {
        pop::<D>(heap, size, align).unwrap_or_else(|| slow_allocate::<D>(heap, size, align, false))
    }

    /// A block with `size` bytes of zeros, or null.
    #[inline(always)]
    pub fn allocate_zeroed<D: EntryPoint>(heap: &Heap, size: usize, align: usize) -> *mut u8 {
        let Some(block) = pop::<D>(heap, size, align) else {
            return slow_allocate::<D>(heap, size, align, true);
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
    pub unsafe extern "C" fn free<D: EntryPoint>(heap: &Heap, block: *mut u8) {
        // SAFETY: `find` gives the block's class, or `Class::NONE`, whose stack is always full. The
        // caller gives up the block, and only one of the two calls takes it.
        unsafe {
            let push =
                |(class, stacks): (_, &Stacks)| stacks.push_if_new(class, Block::from_ptr(block));
            if !find::<D>(heap, block).is_some_and(push) {
                slow_free::<D>(heap, block);
            }
        }
    }

    /// # Safety
    /// The caller gives up a block of this heap, which was last allocated or reallocated with this
    /// size and alignment.
    #[inline(always)]
    pub unsafe fn free_sized<D: EntryPoint>(
        heap: &Heap,
        block: *mut u8,
        size: usize,
        align: usize,
    ) {
        let found = Class::of(size, align).zip(own::<D>(heap));
        // SAFETY: the size is the block's, as this function requires, so it gives a small block's
        // class. The stacks of other classes are always full. Only one of the two calls takes the block.
        unsafe {
            if heap.shared().has_oversized_blocks.load(Relaxed)
                || !found.is_some_and(|(class, own)| own.1.push(class, Block::from_ptr(block)))
            {
                free_by_address(heap, block);
            }
        }
    }

    /// # Safety
    /// As for [`free`].
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_by_address(heap: &Heap, block: *mut u8) {
        // SAFETY: the caller gives up the block.
        unsafe { free::<Native>(heap, block) }
    }

    /// Null means failure, and the block is then as it was.
    ///
    /// # Safety
    /// The block is not null. The caller owns it, and gives it up on success.
    #[inline]
    pub unsafe extern "C" fn reallocate<D: EntryPoint>(
        heap: &Heap,
        block: *mut u8,
        size: usize,
        align: usize,
    ) -> *mut u8 {
        let found = find::<D>(heap, block).filter(|&(class, _)| class != Class::NONE);
        if found.is_some_and(|(class, _)| Class::of(size, align) == Some(class)) {
            return block;
        }
        // SAFETY: the caller owns the block until another has its contents, and the copy fits both.
        unsafe {
            let new = found.and_then(|found| Some((found, pop::<D>(heap, size, align)?)));
            let Some(((class, stacks), new)) = new else {
                return slow_reallocate::<D>(heap, block, size, align);
            };
            new.copy_from_nonoverlapping(block, size.min(class.size()));
            if !stacks.push(class, Block::from_ptr(block)) {
                slow_free::<D>(heap, block);
            }
            new
        }
    }

    /// How many bytes a block has, or `None` if it is not this heap's.
    ///
    /// # Safety
    /// The address lies in a live block of any heap, or in no separate heap.
    pub unsafe fn usable_size(heap: &Heap, block: *const u8) -> Option<usize> {
        Some(heap.ask(Request::UsableSize(block.addr()))).filter(|&size| size > 0)
    }
}

#[cfg(feature = "malloc")]
pub(super) extern "C" fn allocate_for_guest(
    heap: &Heap,
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    match zeroed {
        true => raw::allocate_zeroed::<Native>(heap, size, align),
        false => raw::allocate::<Native>(heap, size, align),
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
    heap: &Heap,
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    let core = match heap.route() {
        Ok(core) => core,
        Err(host) => return (host.allocate)(heap, size, align, zeroed),
    };
    let slot = core.numbered(D::slot());
    reported(
        core,
        core.call(slot, || core.allocate(slot, size, align, zeroed)),
    )
}

/// # Safety
/// As for [`raw::free`].
#[cold]
#[inline(never)]
unsafe extern "C" fn slow_free<D: EntryPoint>(heap: &Heap, block: *mut u8) {
    // SAFETY: the caller gives up `block`, as this function requires.
    unsafe {
        match heap.route() {
            _ if block.is_null() => {}
            Ok(core) => {
                let slot = core.numbered(D::slot());
                core.call(slot, || core.free(slot, Block::from_ptr(block)));
            }
            Err(host) => (host.free)(heap, block),
        }
    }
}

/// # Safety
/// As for [`raw::reallocate`].
#[cold]
#[inline(never)]
unsafe extern "C" fn slow_reallocate<D: EntryPoint>(
    heap: &Heap,
    block: *mut u8,
    size: usize,
    align: usize,
) -> *mut u8 {
    // SAFETY: the caller owns the block, and gives it up on success.
    unsafe {
        let core = match heap.route() {
            Ok(core) => core,
            Err(host) => return (host.reallocate)(heap, block, size, align),
        };
        let (slot, block) = (core.numbered(D::slot()), Block::from_ptr(block));
        reported(
            core,
            core.call(slot, || core.reallocate(slot, block, size, align)),
        )
    }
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
        unsafe { raw::free_sized::<Native>(self, block, layout.size(), layout.align()) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `block` is a live block of this heap, as `realloc` requires.
        unsafe { raw::reallocate::<Native>(self, block, new_size, layout.align()) }
    }
}
