//! Views that borrow a buffer's elements for writing.

use super::copy::copy_elements;
use super::header::Elements;
use super::shape::OwnAxes;
use super::walk::for_each_plane;
use super::write::Exclusive;
use super::{Buffer, BufferRef, DType, Element, Error, Slice, slice};
use std::fmt;
use std::marker::PhantomData;

/// A view for writing, which borrows a [`Buffer`] as `&mut [T]` borrows a vector. Making one
/// allocates nothing and changes no reference count.
///
/// ```
/// use ndalloc::array::{Buffer, DType, Slice};
///
/// let mut a = Buffer::zeros(&[4], DType::Int32)?;
/// a.slice_mut(&[Slice::from(1..3)])?.fill(1)?; // a[1:3] = 1
/// assert_eq!(a.as_slice::<i32>()?, [0, 1, 1, 0]);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
///
/// Nothing else can reach the buffer while the view is in use:
///
/// ```compile_fail,E0502
/// # let mut a = ndalloc::array::Buffer::full(&[4], 0)?;
/// let mut view = a.view_mut()?;
/// let clone = a.clone();
/// view.fill(1)?;
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
// Always: each index within `axes` leads to a different, writable element on the host, which nothing
// else reaches during `'a`.
pub struct BufferMut<'a> {
    elements: Elements,
    axes: OwnAxes,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is an exclusive borrow of elements, which are `Send`.
unsafe impl Send for BufferMut<'_> {}
// SAFETY: `&BufferMut` can only read the elements, which are `Sync`.
unsafe impl Sync for BufferMut<'_> {}

impl Buffer {
    /// A view for writing, unless the buffer is shared, read-only or overlapping.
    #[inline]
    pub fn view_mut(&mut self) -> Result<BufferMut<'_>, Error> {
        self.slice_mut(&[])
    }

    /// A view for writing part of the buffer, chosen as by [`Buffer::slice`]. It fails if the
    /// buffer is shared, read-only or overlapping.
    #[inline(always)]
    pub fn slice_mut(&mut self, slices: &[Slice]) -> Result<BufferMut<'_>, Error> {
        self.device().check_host_accessible()?;
        // SAFETY: `exclusive` gives distinct, writable elements that nothing else reaches while we are borrowed.
        unsafe { BufferMut::part_of(self.exclusive()?.elements(), slices) }
    }
}

impl<'a> BufferMut<'a> {
    /// # Safety
    /// The elements of `whole` are distinct, writable and on the host, and nothing else reaches them
    /// during `'a`.
    #[inline(always)]
    unsafe fn part_of(whole: BufferRef<'_>, slices: &[Slice]) -> Result<Self, Error> {
        let ndim = slice::ndim_after(whole.shape().len(), slices)?;
        let mut part = Self::with_no_axes(whole.elements);
        // SAFETY: `apply` sets all the axes, which reach some of the elements, once each. The offset is 0 or
        // an element's.
        unsafe {
            let offset = slice::apply(whole.axes, slices, part.axes.reset(ndim)?)?;
            part.elements.data = part.elements.data.offset(offset);
        }
        Ok(part)
    }

    #[inline]
    fn with_no_axes(elements: Elements) -> Self {
        Self {
            elements,
            axes: OwnAxes::new(),
            borrow: PhantomData,
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.elements.dtype
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.axes.get().shape
    }

    /// The distance in bytes from one element to the next along each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        self.axes.get().strides
    }

    /// Borrows this view for a shorter time, so that it can be passed to a call that consumes a
    /// view.
    #[inline]
    pub fn reborrow(&mut self) -> BufferMut<'_> {
        BufferMut {
            axes: self.axes.clone(),
            ..*self
        }
    }

    /// As [`Buffer::slice`].
    #[inline]
    pub fn slice(self, slices: &[Slice]) -> Result<Self, Error> {
        // SAFETY: our elements are distinct and writable, and `self` is consumed, so only the
        // result reaches them.
        unsafe { Self::part_of((&self).into(), slices) }
    }

    /// As [`Buffer::permute`].
    #[inline]
    pub fn permute(self, axes: &[usize]) -> Result<Self, Error> {
        let mut view = Self::with_no_axes(self.elements);
        // SAFETY: `permute` sets all the axes, which reach our elements in another order.
        let new = unsafe { view.axes.reset(axes.len()) }?;
        self.axes.get().permute(axes, new)?;
        Ok(view)
    }

    /// As [`Buffer::transpose`].
    #[inline]
    #[must_use]
    pub fn transpose(mut self) -> Self {
        self.axes.reverse();
        self
    }

    /// As [`Buffer::reshape`].
    #[inline]
    pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
        let mut view = Self::with_no_axes(self.elements);
        // SAFETY: `reshape` sets all the axes, which reach our elements under other indices.
        let new = unsafe { view.axes.reset(shape.len()) }?;
        self.axes.get().reshape(shape, self.dtype().size(), new)?;
        Ok(view)
    }

    /// Splits the view along `axis`, into the positions before `index` and the rest. Two threads
    /// can write the halves at once.
    #[inline]
    pub fn split_at(mut self, axis: usize, index: usize) -> Result<(Self, Self), Error> {
        let ndim = self.shape().len();
        let (len, stride) =
            (self.axes.get().iter().nth(axis)).ok_or(Error::NoSuchAxis { axis, ndim })?;
        if index > len {
            let index = isize::try_from(index).unwrap_or(isize::MAX);
            return Err(Error::OutOfBounds { axis, index, len });
        }
        let mut rest = Self {
            axes: self.axes.clone(),
            ..self
        };
        self.axes.set_len(axis, index);
        rest.axes.set_len(axis, len - index);
        if !rest.axes.get().is_empty() {
            // SAFETY: this is the offset of the first of the remaining elements.
            rest.elements.data = unsafe { rest.elements.data.offset(index as isize * stride) };
        }
        Ok((self, rest))
    }

    /// Sets every element, whatever the strides and alignment.
    #[inline]
    pub fn fill<T: Element>(&mut self, value: T) -> Result<(), Error> {
        let target = BufferRef::from(&*self);
        target.typed::<T>()?;
        for_each_plane([target.parts()], &mut |plane| {
            // SAFETY: this is one of our elements, a `T` that nothing else reaches.
            plane.for_each([size_of::<T>()], move |[to]| unsafe {
                to.cast::<T>().write_unaligned(value)
            });
        });
        Ok(())
    }

    /// Copies in the elements of `source`, which has the same type, and is broadcast to this view's shape.
    pub fn assign<'b>(&mut self, source: impl Into<BufferRef<'b>>) -> Result<(), Error> {
        let (target, source) = (BufferRef::from(&*self), source.into());
        target.check(source.dtype())?;
        source.check_source(source.dtype(), target.shape())?;
        // SAFETY: the source was just checked, and we borrow our elements exclusively.
        unsafe { copy_elements(target, source) };
        Ok(())
    }

    #[inline]
    pub(super) fn exclusive(&mut self) -> Exclusive<'_> {
        // SAFETY: our elements are distinct and writable, and the result borrows `self` mutably.
        unsafe { Exclusive::new(BufferRef::from(&*self)) }
    }

    /// The element at `index`, unless it is misaligned.
    #[inline]
    pub fn get_mut<T: Element>(&mut self, index: &[usize]) -> Result<&mut T, Error> {
        self.exclusive().get(index)
    }

    /// The elements in C order, unless they are misaligned.
    #[inline]
    pub fn iter_mut<T: Element>(&mut self) -> Result<impl ExactSizeIterator<Item = &mut T>, Error> {
        self.exclusive().iter()
    }

    /// The elements, if they are aligned and contiguous in C order.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        self.exclusive().into_slice()
    }
}

/// A read-only borrow of the view's elements.
impl<'a> From<&'a BufferMut<'_>> for BufferRef<'a> {
    #[inline]
    fn from(view: &'a BufferMut<'_>) -> Self {
        Self {
            elements: view.elements,
            axes: view.axes.get(),
        }
    }
}

impl fmt::Debug for BufferMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BufferRef::from(self).describe("BufferMut", f)
    }
}
