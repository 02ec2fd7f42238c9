//! Reading elements, from a buffer or from a scalar that the caller holds.

use super::shape::Axes;
use super::walk::Offsets;
use super::{Buffer, DType, Element, Error, Order};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::{fmt, slice};

/// A borrowed, read-only array. Making one allocates nothing and changes no reference count. A
/// function that takes one accepts a [`Buffer`] and a plain scalar alike.
///
/// ```
/// use ndalloc::array::{Buffer, BufferRef, Error};
///
/// fn sum(array: BufferRef<'_>) -> Result<i32, Error> {
///     Ok(array.iter::<i32>()?.sum())
/// }
///
/// assert_eq!(sum(BufferRef::scalar(&5))?, 5);
/// assert_eq!(sum((&Buffer::full(&[3], 5)?).into())?, 15);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
// Always: each index within `axes` leads from `data` to an element that nothing writes during `'a`.
#[derive(Clone, Copy)]
pub struct BufferRef<'a> {
    pub(super) data: NonNull<u8>,
    pub(super) dtype: DType,
    pub(super) axes: Axes<'a>,
}

// SAFETY: a `BufferRef` is a shared borrow of elements, and every `Element` is `Sync`.
unsafe impl Send for BufferRef<'_> {}
// SAFETY: a `BufferRef` is a shared borrow of elements, and every `Element` is `Sync`.
unsafe impl Sync for BufferRef<'_> {}

impl<'a> From<&'a Buffer> for BufferRef<'a> {
    #[inline]
    fn from(buffer: &'a Buffer) -> Self {
        Self {
            data: buffer.header().data,
            dtype: buffer.dtype(),
            axes: buffer.axes(),
        }
    }
}

impl<'a> BufferRef<'a> {
    /// Views `value`, where it lies, as a 0-d array.
    #[inline]
    pub fn scalar<T: Element>(value: &'a T) -> Self {
        Self {
            data: NonNull::from(value).cast(),
            dtype: T::DTYPE,
            axes: Axes {
                shape: &[],
                strides: &[],
            },
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(self) -> &'a [usize] {
        self.axes.shape
    }

    /// The distance in bytes from one element to the next along each axis.
    #[inline]
    pub fn strides(self) -> &'a [isize] {
        self.axes.strides
    }

    /// The address of the element whose indices are all 0.
    #[inline]
    pub fn data(self) -> *const u8 {
        self.data.as_ptr()
    }

    /// The element at `index`.
    #[inline]
    pub fn get<T: Element>(self, index: &[usize]) -> Result<T, Error> {
        let (data, offset) = (self.typed::<T>()?, self.axes.offset_of(index)?);
        // SAFETY: the index is within the axes, and the element is a `T`.
        Ok(unsafe { data.byte_offset(offset).read_unaligned() })
    }

    /// The elements in C order, whatever the strides and alignment.
    #[inline]
    pub fn iter<T: Element>(self) -> Result<impl ExactSizeIterator<Item = T> + use<'a, T>, Error> {
        self.typed::<T>()?;
        // SAFETY: `Offsets` yields only the offsets of elements, and `typed` checked that they are
        // `T`s.
        Ok(Offsets::new(self.axes).map(move |offset| unsafe { self.read(offset) }))
    }

    /// The elements, if they are aligned and contiguous in C order.
    #[inline]
    pub fn as_slice<T: Element>(self) -> Result<&'a [T], Error> {
        // SAFETY: these are our elements, which nothing writes during `'a`.
        Ok(unsafe { self.contiguous()?.as_ref() })
    }

    /// A new, writable buffer with the same elements in C order, from this thread's handler.
    pub fn copy(self) -> Result<Buffer, Error> {
        // SAFETY: every element is written below, before the buffer is returned.
        let copy = unsafe { Buffer::options().uninit(self.shape(), self.dtype) }?;
        let (target, size) = (copy.data(), self.dtype.size());
        // SAFETY: the copy's data is new and contiguous, with room for as many elements of this size.
        unsafe {
            match size {
                _ if self.axes.is_contiguous(size, Order::C) => {
                    target.copy_from_nonoverlapping(self.data(), self.axes.len() * size);
                }
                1 => self.gather::<1>(target),
                2 => self.gather::<2>(target),
                4 => self.gather::<4>(target),
                8 => self.gather::<8>(target),
                16 => self.gather::<16>(target),
                32 => self.gather::<32>(target),
                _ => unreachable!("no element has {size} bytes"),
            }
        }
        Ok(copy)
    }

    /// # Safety
    /// An element has `SIZE` bytes, and `target` has room for all of them.
    unsafe fn gather<const SIZE: usize>(self, target: *mut u8) {
        // SAFETY: `target` has room for every element at `SIZE` bytes each, as this function
        // requires, and `MaybeUninit` needs no initial value.
        let target = unsafe {
            slice::from_raw_parts_mut(target.cast::<MaybeUninit<[u8; SIZE]>>(), self.axes.len())
        };
        for (slot, offset) in target.iter_mut().zip(Offsets::new(self.axes)) {
            // SAFETY: `offset` is that of an element of `SIZE` bytes, and any bytes are a valid
            // `MaybeUninit`.
            *slot = unsafe { self.read(offset) };
        }
    }

    /// # Safety
    /// `offset` is an element's, and that is a valid `T`.
    #[inline]
    unsafe fn read<T>(self, offset: isize) -> T {
        // SAFETY: `offset` leads to a valid `T`, as this function requires, and the read needs no
        // alignment.
        unsafe { self.data.offset(offset).cast().read_unaligned() }
    }

    #[inline]
    fn typed<T: Element>(self) -> Result<NonNull<T>, Error> {
        if T::DTYPE != self.dtype {
            return Err(Error::WrongType {
                requested: T::DTYPE,
                actual: self.dtype,
            });
        }
        Ok(self.data.cast())
    }

    /// An aligned address from which every element can be referred to as a `T`.
    #[inline]
    pub(super) fn aligned<T: Element>(self) -> Result<NonNull<T>, Error> {
        let data = self.typed()?;
        if self.axes.is_aligned(data.addr().get(), align_of::<T>()) {
            Ok(data)
        } else if self.axes.is_empty() {
            Ok(NonNull::dangling())
        } else {
            Err(Error::Misaligned {
                align: align_of::<T>(),
            })
        }
    }

    #[inline]
    pub(super) fn contiguous<T: Element>(self) -> Result<NonNull<[T]>, Error> {
        let data = self.aligned()?;
        if !self.axes.is_contiguous(size_of::<T>(), Order::C) {
            return Err(Error::NotContiguous);
        }
        Ok(NonNull::slice_from_raw_parts(data, self.axes.len()))
    }
}

impl fmt::Debug for BufferRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferRef")
            .field("dtype", &self.dtype)
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .finish_non_exhaustive()
    }
}

impl Buffer {
    /// The element at `index`.
    #[inline]
    pub fn get<T: Element>(&self, index: &[usize]) -> Result<T, Error> {
        BufferRef::from(self).get(index)
    }

    /// The elements in C order, whatever the strides and alignment.
    #[inline]
    pub fn iter<T: Element>(&self) -> Result<impl ExactSizeIterator<Item = T>, Error> {
        BufferRef::from(self).iter()
    }

    /// The elements, if they are aligned and contiguous in C order.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T], Error> {
        BufferRef::from(self).as_slice()
    }

    /// A new, writable buffer with the same elements in C order, from this thread's handler.
    pub fn copy(&self) -> Result<Self, Error> {
        BufferRef::from(self).copy()
    }
}
