//! Reading elements, from a buffer or from a scalar that the caller holds.

use super::header::Elements;
use super::shape::Axes;
use super::walk::Offsets;
use super::{Buffer, DType, Element, Error, Order};
use std::fmt;
use std::ptr::NonNull;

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
// Always: each index within `axes` leads to one of the `elements`, which nothing writes during `'a`.
#[derive(Clone, Copy)]
pub struct BufferRef<'a> {
    pub(super) elements: Elements,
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
            elements: buffer.elements(),
            axes: buffer.axes(),
        }
    }
}

impl<'a> BufferRef<'a> {
    /// Views `value`, where it lies, as a 0-d array.
    #[inline]
    pub fn scalar<T: Element>(value: &'a T) -> Self {
        Self {
            elements: Elements::new(NonNull::from(value).cast(), T::DTYPE),
            axes: Axes {
                shape: &[],
                strides: &[],
            },
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(self) -> DType {
        self.elements.dtype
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
        self.elements.data.as_ptr()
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
        let read = move |offset| unsafe { self.data().offset(offset).cast::<T>().read_unaligned() };
        Ok(Offsets::<T>::new(self.axes).map(read))
    }

    /// The elements, if they are aligned and contiguous in C order.
    #[inline]
    pub fn as_slice<T: Element>(self) -> Result<&'a [T], Error> {
        // SAFETY: these are our elements, which nothing writes during `'a`.
        Ok(unsafe { self.contiguous()?.as_ref() })
    }

    /// What [`for_each_plane`](super::walk::for_each_plane) takes.
    #[inline]
    pub(super) fn parts(self) -> (*mut u8, Axes<'a>) {
        (self.elements.data.as_ptr(), self.axes)
    }

    /// Every safe way to reach the elements passes this check.
    #[inline]
    pub(super) fn check(self, requested: DType) -> Result<(), Error> {
        match self.dtype() {
            actual if actual != requested => Err(Error::WrongType { requested, actual }),
            _ => self.elements.device.check_host_accessible(),
        }
    }

    /// Checks that the elements can be read as `dtype`, and broadcast to `shape`.
    #[inline]
    pub(super) fn check_source(self, dtype: DType, shape: &[usize]) -> Result<(), Error> {
        self.check(dtype)?;
        self.axes.check_broadcast(shape)
    }

    /// The first element, if it is a `T` that the CPU can reach.
    #[inline]
    pub(super) fn typed<T: Element>(self) -> Result<NonNull<T>, Error> {
        self.check(T::DTYPE).map(|()| self.elements.data.cast())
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

    pub(super) fn describe(self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("device", &self.elements.device)
            .field("access", &self.elements.access)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for BufferRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("BufferRef", f)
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
}
