//! The block behind a buffer: how it is laid out, made and freed.
//!
//! ```text
//! | prefix | Header | shape | strides | suffix |
//!          ^ a Buffer points here
//! ```
//!
//! The prefix is a small buffer's data. It comes first so that it gets the block's alignment
//! without padding, and its address is the block's. Other buffers have no prefix, so their handle
//! points to the start of the block, where leak checkers look. What the suffix holds depends on the
//! [`Storage`].
//!
//! Only the count changes once a header is finished. Other copies of the library in the process
//! read our headers and change their counts, so the layout is fixed. They free a buffer by calling
//! its `destroy`.

use super::count::Count;
use super::shape::{Axes, NewAxes, check_ndim};
use super::{DType, Error};
use crate::entry::{self, Native};
use std::alloc::Layout;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::slice;

/// The most data that shares a block with its header. Up to this size, a second allocation would be
/// much of a buffer's cost. Larger data is better off alone: a power of two then fills its class
/// exactly, and fresh pages need no clearing.
pub(super) const MAX_PREFIX: usize = 1024;

/// A prefix or a suffix is always aligned to this.
pub(super) const PREFIX_ALIGN: usize = entry::array_align(0);

pub(super) type Destroy = unsafe extern "C" fn(NonNull<Header>);

#[repr(C)]
pub(super) struct Header {
    pub count: Count,
    /// Frees the buffer. It points into the copy of the library that made the buffer.
    pub destroy: Destroy,
    /// The element whose indices are all 0.
    pub data: NonNull<u8>,
    /// A view's counted reference to the buffer that has the data, which is never itself a view.
    pub owner: Option<NonNull<Header>>,
    pub prefix: u16,
    pub ndim: u8,
    pub dtype: DType,
    pub access: Access,
    pub storage: Storage,
}

const _: () =
    assert!(size_of::<Header>() == 4 * size_of::<usize>() + 8 && MAX_PREFIX <= u16::MAX as usize);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Access {
    /// Writable, and no two elements overlap. Every view but a broadcast inherits this.
    Writable = 0,
    /// The memory can be written, but its strides came from outside and must be checked first.
    MayOverlap = 1,
    ReadOnly = 2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Storage {
    /// The prefix is the data.
    Inline = 0,
    /// The data is another block of the heap, and the suffix is its `Layout`.
    Separate = 1,
    /// The data is the owner's, and there is no suffix.
    View = 2,
    /// The data is a handler's or foreign, and the suffix is a closure that frees it.
    Foreign = 3,
    /// The data and the header are both a C caller's, and there is no block.
    #[cfg_attr(not(feature = "internal"), expect(dead_code))]
    Borrowed = 4,
}

#[inline]
fn end_of_axes(prefix: usize, ndim: usize) -> usize {
    prefix + size_of::<Header>() + ndim * (size_of::<usize>() + size_of::<isize>())
}

#[inline]
fn suffix_offset(ndim: usize) -> usize {
    end_of_axes(0, ndim).next_multiple_of(PREFIX_ALIGN)
}

#[inline]
fn block_size(prefix: usize, ndim: usize, suffix: usize) -> usize {
    match suffix {
        0 => end_of_axes(prefix, ndim),
        _ => suffix_offset(ndim) + suffix,
    }
}

/// A block whose header is not written yet. Dropping it frees the block.
pub(super) struct Draft {
    block: NonNull<u8>,
    prefix: usize,
    ndim: usize,
    suffix: usize,
}

impl Draft {
    /// A block with room for `suffix` bytes after the axes.
    #[inline(always)]
    pub fn new(suffix: usize, ndim: usize) -> Result<Self, Error> {
        check_ndim(ndim)?;
        let block = entry::allocate::<Native>(block_size(0, ndim, suffix), PREFIX_ALIGN);
        Self::of(block, 0, ndim, suffix)
    }

    /// A block with room for `bytes` of data in the prefix. The caller has checked `ndim`, and that
    /// `bytes` is at most [`MAX_PREFIX`].
    ///
    /// Returns `None` if checked mode or a tool guards the ends of blocks: an overrun of the data
    /// would land on the header, inside the block, and go unreported.
    #[inline(always)]
    pub fn inline(bytes: usize, ndim: usize) -> Option<Result<Self, Error>> {
        debug_assert!(bytes <= MAX_PREFIX);
        let prefix = bytes.next_multiple_of(align_of::<Header>());
        let (size, align) = (block_size(prefix, ndim, 0), entry::array_align(prefix));
        let block = entry::allocate_unless_guarded::<Native>(size, align)?;
        Some(Self::of(block, prefix, ndim, 0))
    }

    #[inline(always)]
    fn of(block: *mut u8, prefix: usize, ndim: usize, suffix: usize) -> Result<Self, Error> {
        match NonNull::new(block) {
            Some(block) => Ok(Self {
                block,
                prefix,
                ndim,
                suffix,
            }),
            None => Err(Error::OutOfMemory {
                bytes: block_size(prefix, ndim, suffix),
            }),
        }
    }

    /// The address of the suffix, which must have been sized for a `T`.
    #[inline]
    pub fn suffix<T>(&self) -> NonNull<T> {
        debug_assert!(self.suffix == size_of::<T>() && align_of::<T>() <= PREFIX_ALIGN);
        let offset = if size_of::<T>() == 0 {
            0
        } else {
            suffix_offset(self.ndim)
        };
        // SAFETY: `offset` is 0, or the start of the suffix, which lies inside the block.
        unsafe { self.block.add(offset).cast() }
    }

    #[inline]
    pub fn prefix(&self) -> NonNull<u8> {
        self.block
    }

    #[inline]
    pub fn zero_prefix(&mut self) {
        /// Clearing a fixed length takes two stores and no call.
        const SHORT: usize = 4 * size_of::<usize>();
        const _: () = assert!(SHORT <= size_of::<Header>());
        // SAFETY: the block holds the prefix and then the header, which is at least `SHORT` bytes.
        // Zeros that run past a short prefix land on the header, which is not written yet.
        unsafe {
            self.block.write_bytes(0, SHORT);
            if self.prefix > SHORT {
                self.block.add(SHORT).write_bytes(0, self.prefix - SHORT);
            }
        }
    }

    #[inline]
    fn header(&self) -> NonNull<Header> {
        // SAFETY: the header follows the prefix inside the block.
        unsafe { self.block.add(self.prefix).cast() }
    }

    #[inline]
    pub fn axes(&mut self) -> NewAxes<'_> {
        // SAFETY: only this draft refers to the block, and two aligned arrays of `ndim` words
        // follow the header.
        unsafe {
            let shape = self.header().add(1).cast::<usize>().as_ptr();
            NewAxes {
                shape: slice::from_raw_parts_mut(shape.cast(), self.ndim),
                strides: slice::from_raw_parts_mut(shape.add(self.ndim).cast(), self.ndim),
            }
        }
    }

    /// Writes the header, with a count of one. `storage` is `Inline`, `Separate` or `View`.
    #[inline]
    pub fn finish(
        self,
        elements: Elements,
        storage: Storage,
        owner: Option<NonNull<Header>>,
    ) -> NonNull<Header> {
        self.write(elements, storage, owner, destroy_own)
    }

    /// Writes the header of a buffer that calls `deleter` when it is freed.
    ///
    /// # Safety
    /// The draft's suffix was made for an `F`, whose alignment is at most [`PREFIX_ALIGN`].
    #[inline]
    pub unsafe fn finish_foreign<F: FnOnce() + Send + 'static>(
        self,
        elements: Elements,
        deleter: F,
    ) -> NonNull<Header> {
        // SAFETY: the suffix has the size and the alignment of an `F`.
        unsafe { self.suffix::<F>().write(deleter) };
        self.write(elements, Storage::Foreign, None, destroy_foreign::<F>)
    }

    #[inline]
    fn write(
        self,
        elements: Elements,
        storage: Storage,
        owner: Option<NonNull<Header>>,
        destroy: Destroy,
    ) -> NonNull<Header> {
        let draft = ManuallyDrop::new(self);
        let Elements {
            data,
            dtype,
            access,
        } = elements;
        let (count, prefix, ndim) = (Count::one(), draft.prefix as u16, draft.ndim as u8);
        let header = Header {
            count,
            destroy,
            data,
            owner,
            prefix,
            ndim,
            dtype,
            access,
            storage,
        };
        // SAFETY: the block has room for a header after the prefix, whose length keeps it aligned.
        unsafe { draft.header().write(header) };
        draft.header()
    }

    /// Takes back the block of a finished header.
    ///
    /// # Safety
    /// This copy of the library made `header`, with a suffix of `suffix` bytes, and no reference to
    /// it is used again.
    #[inline]
    pub unsafe fn reclaim(header: NonNull<Header>, suffix: usize) -> Self {
        // SAFETY: the header is still there, `prefix` bytes into its block.
        unsafe {
            let (prefix, ndim) = (header.as_ref().prefix.into(), header.as_ref().ndim.into());
            Self {
                block: header.cast().sub(prefix),
                prefix,
                ndim,
                suffix,
            }
        }
    }
}

impl Drop for Draft {
    #[inline(always)]
    fn drop(&mut self) {
        let (size, align) = (
            block_size(self.prefix, self.ndim, self.suffix),
            entry::array_align(self.prefix),
        );
        // SAFETY: the block is ours alone, and was allocated with this size and alignment.
        unsafe { entry::free_sized::<Native>(self.block.as_ptr(), size, align) }
    }
}

/// Where a buffer's elements are, of what type, and what may be done to them.
#[derive(Clone, Copy)]
pub(super) struct Elements {
    pub data: NonNull<u8>,
    pub dtype: DType,
    pub access: Access,
}

impl Header {
    /// # Safety
    /// The header's axes are set, and it lives for `'a`.
    #[inline]
    pub unsafe fn axes<'a>(header: NonNull<Self>) -> Axes<'a> {
        // SAFETY: the header is alive for `'a` and its axes are set, as this function requires.
        // `header` may reach the whole block, so it can read the two arrays that follow it.
        unsafe {
            let ndim = header.as_ref().ndim.into();
            let shape = header.add(1).cast::<usize>().as_ptr();
            Axes {
                shape: slice::from_raw_parts(shape, ndim),
                strides: slice::from_raw_parts(shape.add(ndim).cast(), ndim),
            }
        }
    }

    /// Whether this copy of the library made the buffer, without a handler or a deleter.
    #[inline]
    pub fn is_own(&self) -> bool {
        // If the compiler duplicates `destroy_own`, this may wrongly say no. That only costs an
        // indirect call.
        ptr::fn_addr_eq(self.destroy, destroy_own as Destroy)
    }

    /// Gives up a reference, and frees the buffer if it was the last.
    ///
    /// # Safety
    /// The caller has a reference, and does not use it again.
    #[inline(always)]
    pub unsafe fn release(header: NonNull<Self>) {
        // SAFETY: the caller's reference keeps the header alive until it is released, and after that
        // it is used only if no other is left.
        unsafe {
            if !header.as_ref().count.release() {
                return;
            }
            if header.as_ref().is_own() {
                free_own(header);
            } else {
                (header.as_ref().destroy)(header);
            }
        }
    }
}

/// # Safety
/// The last reference is gone from a header that [`Draft::finish`] wrote in this copy.
#[inline(always)]
unsafe fn free_own(header: NonNull<Header>) {
    // SAFETY: this copy wrote the header and no reference is left, as this function requires. An
    // inline buffer has no suffix.
    unsafe {
        match header.as_ref().storage {
            Storage::Inline => drop(Draft::reclaim(header, 0)),
            _ => free_with_data(header),
        }
    }
}

/// # Safety
/// As for [`free_own`], and the storage is a view or separate.
#[inline(never)]
unsafe fn free_with_data(header: NonNull<Header>) {
    // SAFETY: this copy wrote the header and no reference is left. A view has no suffix and holds a
    // reference to its owner. Otherwise `data` is a block of this heap, whose layout is in the
    // suffix.
    unsafe {
        header.as_ref().count.note_unique();
        let &Header { owner, data, .. } = header.as_ref();
        if let Some(owner) = owner {
            drop(Draft::reclaim(header, 0));
            Header::release(owner);
        } else {
            let draft = Draft::reclaim(header, size_of::<Layout>());
            let layout = draft.suffix::<Layout>().read();
            entry::free_sized::<Native>(data.as_ptr(), layout.size(), layout.align());
        }
    }
}

/// How another copy of the library frees a buffer of ours.
#[inline(never)]
unsafe extern "C" fn destroy_own(header: NonNull<Header>) {
    // SAFETY: only `finish` stores this function in a header, and `release` calls it once, after
    // the last reference is gone.
    unsafe { free_own(header) }
}

unsafe extern "C" fn destroy_foreign<F: FnOnce()>(header: NonNull<Header>) {
    // SAFETY: only `finish_foreign` stores this function in a header, with an `F` in the suffix.
    // `release` calls it once, after the last reference is gone.
    let deleter = unsafe {
        header.as_ref().count.note_unique();
        let draft = Draft::reclaim(header, size_of::<F>());
        draft.suffix::<F>().read()
    };
    deleter();
}
