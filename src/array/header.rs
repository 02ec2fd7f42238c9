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
use super::{Buffer, DType, Device, Error, Handler};
use crate::entry::{self, Native};
use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::slice;

/// The most data that shares a block with its header. Up to this size, a second allocation would be
/// much of a buffer's cost. Larger data is better off alone: a power of two then fills its class
/// exactly, and fresh pages need no clearing.
pub(super) const MAX_PREFIX: usize = 1024;

/// A prefix is always aligned to this. A suffix is aligned to a word.
pub(super) const PREFIX_ALIGN: usize = entry::array_align(0);

pub(super) type Destroy = unsafe extern "C" fn(NonNull<Header>);

#[repr(C)]
pub(super) struct Header {
    pub count: Count,
    /// Frees the buffer. It points into the copy of the library that made the buffer.
    pub destroy: Destroy,
    /// A view's counted reference to the buffer that has the data, which is never itself a view.
    pub owner: Option<NonNull<Header>>,
    pub elements: Elements,
    pub ndim: u8,
    pub storage: Storage,
}

const _: () = assert!(size_of::<Header>() == 4 * size_of::<usize>() + 8);

/// Where a buffer's elements are, of what type, and what may be done to them.
// Packed, so that the header's last two fields share a word with it.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
pub(super) struct Elements {
    /// The element whose indices are all 0.
    pub data: NonNull<u8>,
    pub device: Device,
    pub dtype: DType,
    pub access: Access,
}

impl Elements {
    /// Writable, and in ordinary memory.
    #[inline]
    pub fn new(data: NonNull<u8>, dtype: DType) -> Self {
        Self {
            data,
            device: Device::CPU,
            dtype,
            access: Access::Writable,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The data is a block from a handler, and the suffix is its [`Allocation`].
    Separate = 1,
    /// The data is the owner's, and there is no suffix.
    View = 2,
    /// The data is foreign, and the suffix is a closure that frees it.
    Foreign = 3,
    /// The data and the header are both a C caller's, and there is no block.
    #[cfg_attr(not(feature = "internal"), expect(dead_code))]
    Borrowed = 4,
    /// The data was a vector's, so it is the global allocator's. The suffix is its [`Allocation`].
    Vec = 5,
}

/// What is needed to free data that has a block of its own.
pub(super) struct Allocation {
    pub layout: Layout,
    pub handler: Handler,
}

impl Allocation {
    /// # Safety
    /// `header` is alive, and is a `Separate` or a `Vec` that this copy of the library made.
    #[inline]
    pub unsafe fn of(header: NonNull<Header>) -> NonNull<Self> {
        // SAFETY: such a header has no prefix, and its suffix follows the axes.
        unsafe {
            header
                .byte_add(block_size(0, header.as_ref().ndim.into(), 0))
                .cast()
        }
    }
}

#[inline]
fn block_size(prefix: usize, ndim: usize, suffix: usize) -> usize {
    prefix + size_of::<Header>() + ndim * (size_of::<usize>() + size_of::<isize>()) + suffix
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
        debug_assert!(self.suffix == size_of::<T>() && align_of::<T>() <= align_of::<usize>());
        // SAFETY: the suffix is the end of the block.
        unsafe { self.block.add(block_size(self.prefix, self.ndim, 0)).cast() }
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

    /// Writes the header. A view takes over a reference to its `owner`.
    ///
    /// # Safety
    /// The suffix is as `storage` says. The axes are set, keep the rules in `shape.rs`, and reach only
    /// `elements` that live as long as the header. `elements.access` is correct for them.
    #[inline]
    pub unsafe fn finish(
        self,
        elements: Elements,
        storage: Storage,
        owner: Option<NonNull<Header>>,
    ) -> Buffer {
        let draft = ManuallyDrop::new(self);
        let header = Header {
            count: Count::one(),
            destroy: destroy_own,
            owner,
            elements,
            ndim: draft.ndim as u8,
            storage,
        };
        // SAFETY: the block has room for a header after the prefix, whose length keeps it aligned. The
        // buffer gets the header's one reference.
        unsafe {
            draft.header().write(header);
            Buffer::from_header(draft.header())
        }
    }

    /// A buffer that calls `deleter` when it is freed. `F` needs at most a word's alignment.
    ///
    /// # Safety
    /// `axes` and `elements` are as [`finish`](Self::finish) requires.
    pub unsafe fn foreign<F: FnOnce() + Send + 'static>(
        elements: Elements,
        axes: Axes<'_>,
        deleter: F,
    ) -> Result<Buffer, Error> {
        let mut draft = Self::new(size_of::<F>(), axes.shape.len())?;
        draft.axes().set_all(axes.iter());
        // SAFETY: the suffix has room for `deleter`, and `destroy_foreign` looks for it there. Nothing
        // else refers to the header yet.
        unsafe {
            draft.suffix().write(deleter);
            let buffer = draft.finish(elements, Storage::Foreign, None);
            buffer.header_ptr().as_mut().destroy = destroy_foreign::<F>;
            Ok(buffer)
        }
    }

    /// Takes back the block of a finished header.
    ///
    /// # Safety
    /// This copy of the library made `header`, with a prefix and a suffix of these lengths, and no
    /// reference to it is used again.
    #[inline]
    pub unsafe fn reclaim(header: NonNull<Header>, prefix: usize, suffix: usize) -> Self {
        // SAFETY: the header is still there, `prefix` bytes into its block.
        let (block, ndim) = unsafe { (header.cast().sub(prefix), header.as_ref().ndim.into()) };
        Self {
            block,
            prefix,
            ndim,
            suffix,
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

    /// Whether this copy of the library made the buffer, without a deleter.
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
/// The last reference is gone from a header that [is our own](Header::is_own).
#[inline(always)]
unsafe fn free_own(header: NonNull<Header>) {
    // SAFETY: this copy wrote the header and no reference is left, as this function requires. An
    // inline buffer's data is its prefix, and it has no suffix.
    unsafe {
        let data = header.as_ref().elements.data;
        match header.as_ref().storage {
            Storage::Inline => drop(Draft::reclaim(
                header,
                header.byte_offset_from_unsigned(data),
                0,
            )),
            _ => free_with_data(header),
        }
    }
}

/// # Safety
/// As for [`free_own`], and the buffer is not inline.
#[inline(never)]
unsafe fn free_with_data(header: NonNull<Header>) {
    // SAFETY: this copy wrote the header and no reference is left. A view has no suffix and holds a
    // reference to its owner. Otherwise the suffix says where `data` came from.
    unsafe {
        header.as_ref().count.note_unique();
        let (storage, data) = (header.as_ref().storage, header.as_ref().elements.data);
        if let Some(owner) = header.as_ref().owner {
            drop(Draft::reclaim(header, 0, 0));
            return Header::release(owner);
        }
        let draft = Draft::reclaim(header, 0, size_of::<Allocation>());
        let Allocation { layout, handler } = draft.suffix().read();
        match storage {
            Storage::Vec if layout.size() == 0 => {}
            Storage::Vec => alloc::dealloc(data.as_ptr(), layout),
            _ => handler.free(data.as_ptr(), layout),
        }
    }
}

/// How another copy of the library frees a buffer of ours.
#[inline(never)]
unsafe extern "C" fn destroy_own(header: NonNull<Header>) {
    // SAFETY: only this copy stores this function in a header, and `release` calls it once, after
    // the last reference is gone.
    unsafe { free_own(header) }
}

unsafe extern "C" fn destroy_foreign<F: FnOnce()>(header: NonNull<Header>) {
    // SAFETY: only `Draft::foreign` stores this function in a header, with an `F` in the suffix.
    // `release` calls it once, after the last reference is gone.
    let deleter = unsafe {
        header.as_ref().count.note_unique();
        let draft = Draft::reclaim(header, 0, size_of::<F>());
        draft.suffix::<F>().read()
    };
    deleter();
}
