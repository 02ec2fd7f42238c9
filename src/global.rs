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
