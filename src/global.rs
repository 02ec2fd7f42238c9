//! The allocator as Rust programs see it.

use crate::entry::{self, Native};
use crate::os::HAS_HEAP;
use std::alloc::{GlobalAlloc, Layout, System};

/// The allocator. All values of this type share the process's one heap.
///
/// On a target that ndalloc has no heap for (32-bit ones, WebAssembly, Miri), it is the system's allocator.
///
/// ```
/// #[global_allocator]
/// static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct NdAlloc;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rust.md")]
struct Manual;

// SAFETY: the heap hands out blocks that are disjoint, large enough and aligned, and never unwinds.
unsafe impl GlobalAlloc for NdAlloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match HAS_HEAP {
            true => entry::allocate::<Native>(layout.size(), layout.align()),
            // SAFETY: `GlobalAlloc` requires that the size is not zero.
            false => unsafe { System.alloc(layout) },
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match HAS_HEAP {
            true => entry::allocate_zeroed::<Native>(layout.size(), layout.align()),
            // SAFETY: `GlobalAlloc` requires that the size is not zero.
            false => unsafe { System.alloc_zeroed(layout) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `GlobalAlloc` requires that this allocator made the block with this layout. The
        // caller gives it up.
        unsafe {
            match HAS_HEAP {
                true => entry::free_sized::<Native>(block, layout.size(), layout.align()),
                false => System.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `GlobalAlloc` requires that this allocator made the block with this layout, and
        // that `new_size` is valid. The caller gives the block up on success.
        unsafe {
            match HAS_HEAP {
                true => entry::reallocate_sized::<Native>(
                    block,
                    layout.size(),
                    layout.align(),
                    new_size,
                ),
                false => System.realloc(block, layout, new_size),
            }
        }
    }
}

#[cfg(feature = "allocator-api2")]
pub(crate) mod api2 {
    use super::{Layout, Native, NdAlloc, entry};
    use allocator_api2::alloc::{AllocError, Allocator};
    use std::ptr::NonNull;

    pub(crate) type Outcome = Result<NonNull<[u8]>, AllocError>;

    pub(crate) fn outcome(block: *mut u8, layout: Layout) -> Outcome {
        let block = NonNull::new(block).ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    // SAFETY: as for `GlobalAlloc`; and a block stays valid whatever becomes of the value that made it.
    unsafe impl Allocator for NdAlloc {
        #[inline]
        fn allocate(&self, layout: Layout) -> Outcome {
            outcome(
                entry::allocate::<Native>(layout.size(), layout.align()),
                layout,
            )
        }

        #[inline]
        fn allocate_zeroed(&self, layout: Layout) -> Outcome {
            outcome(
                entry::allocate_zeroed::<Native>(layout.size(), layout.align()),
                layout,
            )
        }

        #[inline]
        unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
            // SAFETY: we report exactly the size asked for, so no other layout fits the block.
            unsafe { entry::free_sized::<Native>(block.as_ptr(), layout.size(), layout.align()) }
        }

        #[inline]
        unsafe fn grow(&self, block: NonNull<u8>, _: Layout, new: Layout) -> Outcome {
            // SAFETY: the trait's caller owns the block. The alignment may change, hence the lookup.
            let block =
                unsafe { entry::reallocate::<Native>(block.as_ptr(), new.size(), new.align()) };
            outcome(block, new)
        }

        #[inline]
        unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            // SAFETY: our `grow` takes any new size.
            unsafe { self.grow(block, old, new) }
        }
    }
}
