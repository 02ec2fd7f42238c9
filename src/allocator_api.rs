//! [`NdAlloc`] and [`Heap`] as the `Allocator` of `allocator-api2`, in its versions 0.4 and 0.2.
//! hashbrown takes 0.2.

use crate::entry::{self, Native};
use crate::separate::raw;
use crate::{Heap, NdAlloc};
use std::alloc::Layout;
use std::ptr::NonNull;

/// `$calls` has the type's functions. If they take the heap first, `$heap` is `self` too.
macro_rules! implement {
    ($api:ident for $type:ty, $calls:ident, $self:ident $(, $heap:ident)?) => {
        const _: () = {
            use $api::alloc::{AllocError, Allocator};

            type Outcome = Result<NonNull<[u8]>, AllocError>;

            #[inline]
            fn outcome(block: *mut u8, layout: Layout) -> Outcome {
                let block = NonNull::new(block).ok_or(AllocError)?;
                Ok(NonNull::slice_from_raw_parts(block, layout.size()))
            }

            // SAFETY: blocks are disjoint, large enough and aligned. Every clone is the same
            // allocator, and blocks stay valid at least until the last one is dropped.
            unsafe impl Allocator for $type {
                #[inline]
                fn allocate(&$self, layout: Layout) -> Outcome {
                    outcome($calls::allocate::<Native>($($heap,)? layout.size(), layout.align()), layout)
                }

                #[inline]
                fn allocate_zeroed(&$self, layout: Layout) -> Outcome {
                    let (size, align) = (layout.size(), layout.align());
                    outcome($calls::allocate_zeroed::<Native>($($heap,)? size, align), layout)
                }

                #[inline]
                unsafe fn deallocate(&$self, block: NonNull<u8>, layout: Layout) {
                    let (size, align) = (layout.size(), layout.align());
                    // SAFETY: we report exactly the size asked for, so no other layout fits the block.
                    unsafe { $calls::free_sized::<Native>($($heap,)? block.as_ptr(), size, align) }
                }

                #[inline]
                unsafe fn grow(&$self, block: NonNull<u8>, _: Layout, new: Layout) -> Outcome {
                    let (block, size, align) = (block.as_ptr(), new.size(), new.align());
                    // SAFETY: the trait's caller owns the block, and gives it up on success.
                    outcome(unsafe { $calls::reallocate::<Native>($($heap,)? block, size, align) }, new)
                }

                #[inline]
                unsafe fn shrink(&$self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    // SAFETY: our `grow` takes any new size.
                    unsafe { Allocator::grow($self, block, old, new) }
                }
            }
        };
    };
}

implement!(allocator_api2 for NdAlloc, entry, self);
implement!(allocator_api2 for Heap, raw, self, self);
implement!(hashbrown_allocator for NdAlloc, entry, self);
implement!(hashbrown_allocator for Heap, raw, self, self);
