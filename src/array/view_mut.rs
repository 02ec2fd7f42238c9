//! Views that borrow a buffer's elements for writing.

use super::shape::{Axes, NewAxes, check_ndim};
use super::walk::Offsets;
use super::write::Exclusive;
use super::{Buffer, BufferRef, DType, Element, Error, MAX_DIMS, Order, Slice, slice};
use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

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
// Always: each index within `axes` leads from `data` to a different, writable element, which nothing else
// reaches during `'a`.
pub struct BufferMut<'a> {
    data: NonNull<u8>,
    dtype: DType,
    axes: OwnAxes,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is an exclusive borrow of elements, which are `Send`.
unsafe impl Send for BufferMut<'_> {}
// SAFETY: `&BufferMut` can only read the elements, which are `Sync`.
unsafe impl Sync for BufferMut<'_> {}

/// Axes that are stored in the view itself, not in a header. Always: the first `ndim` are set.
#[derive(Clone)]
struct OwnAxes {
    ndim: usize,
    shape: [MaybeUninit<usize>; MAX_DIMS],
    strides: [MaybeUninit<isize>; MAX_DIMS],
}

impl OwnAxes {
    /// # Safety
    /// `set` sets every axis that it is given, or fails.
    #[inline]
    unsafe fn new(
        ndim: usize,
        set: impl FnOnce(NewAxes<'_>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        check_ndim(ndim)?;
        let mut axes = Self {
            ndim,
            shape: [MaybeUninit::uninit(); MAX_DIMS],
            strides: [MaybeUninit::uninit(); MAX_DIMS],
        };
        set(NewAxes {
            shape: &mut axes.shape[..ndim],
            strides: &mut axes.strides[..ndim],
        })?;
        Ok(axes)
    }

    #[inline]
    fn get(&self) -> Axes<'_> {
        // SAFETY: the first `ndim` of each are set.
        unsafe {
            Axes {
                shape: std::slice::from_raw_parts(self.shape.as_ptr().cast(), self.ndim),
                strides: std::slice::from_raw_parts(self.strides.as_ptr().cast(), self.ndim),
            }
        }
    }
}

impl Buffer {
    /// A view for writing, unless the buffer is shared, read-only or overlapping.
    #[inline]
    pub fn view_mut(&mut self) -> Result<BufferMut<'_>, Error> {
        self.slice_mut(&[])
    }

    /// A view for writing part of the buffer, chosen as by [`Buffer::slice`]. It fails if the
    /// buffer is shared, read-only or overlapping.
    #[inline]
    pub fn slice_mut(&mut self, slices: &[Slice]) -> Result<BufferMut<'_>, Error> {
        // SAFETY: `exclusive` gives distinct, writable elements that nothing else reaches while we are borrowed.
        unsafe { BufferMut::part_of(self.exclusive()?.elements(), slices) }
    }
}

impl<'a> BufferMut<'a> {
    /// # Safety
    /// The elements of `whole` are distinct and writable, and nothing else reaches them during
    /// `'a`.
    #[inline]
    unsafe fn part_of(whole: BufferRef<'_>, slices: &[Slice]) -> Result<Self, Error> {
        let (ndim, mut offset) = (slice::ndim_after(whole.shape().len(), slices)?, 0);
        let set = |new: NewAxes<'_>| slice::apply(whole.axes, slices, new).map(|at| offset = at);
        // SAFETY: `apply` sets all the axes, which reach some of the elements, once each. The offset is 0 or
        // an element's.
        unsafe {
            let axes = OwnAxes::new(ndim, set)?;
            Ok(Self {
                data: whole.data.offset(offset),
                dtype: whole.dtype(),
                axes,
                borrow: PhantomData,
            })
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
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
        // SAFETY: `permute` sets all the axes, which reach our elements in another order.
        let axes = unsafe { OwnAxes::new(axes.len(), |new| self.axes.get().permute(axes, new)) }?;
        Ok(Self { axes, ..self })
    }

    /// As [`Buffer::transpose`].
    #[inline]
    #[must_use]
    pub fn transpose(mut self) -> Self {
        self.axes.shape[..self.axes.ndim].reverse();
        self.axes.strides[..self.axes.ndim].reverse();
        self
    }

    /// As [`Buffer::reshape`].
    #[inline]
    pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
        let set = |new: NewAxes<'_>| self.axes.get().reshape(shape, self.dtype.size(), new);
        // SAFETY: `reshape` sets all the axes, which reach our elements under other indices.
        let axes = unsafe { OwnAxes::new(shape.len(), set) }?;
        Ok(Self { axes, ..self })
    }

    /// Splits the view along `axis`, into the positions before `index` and the rest. Two threads
    /// can write the halves at once.
    #[inline]
    pub fn split_at(mut self, axis: usize, index: usize) -> Result<(Self, Self), Error> {
        let ndim = self.axes.ndim;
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
        self.axes.shape[axis].write(index);
        rest.axes.shape[axis].write(len - index);
        if !rest.axes.get().is_empty() {
            // SAFETY: this is the offset of the first of the remaining elements.
            rest.data = unsafe { rest.data.offset(index as isize * stride) };
        }
        Ok((self, rest))
    }

    /// Sets every element, whatever the strides and alignment.
    #[inline]
    pub fn fill<T: Element>(&mut self, value: T) -> Result<(), Error> {
        match self.as_mut_slice() {
            Ok(elements) => elements.fill(value),
            Err(_) => self.assign(BufferRef::scalar(&value))?,
        }
        Ok(())
    }

    /// Copies in the elements of `source`, which has the same type, and is broadcast to this view's shape.
    pub fn assign<'b>(&mut self, source: impl Into<BufferRef<'b>>) -> Result<(), Error> {
        let (source, axes, size) = (source.into(), self.axes.get(), self.dtype.size());
        if source.dtype() != self.dtype {
            return Err(Error::WrongType {
                requested: source.dtype(),
                actual: self.dtype,
            });
        }
        let set = |new: NewAxes<'_>| source.axes.broadcast(axes.shape, size, new);
        // SAFETY: `broadcast` sets all the axes, which have our shape and reach only the source's
        // elements. Those have the same size as ours, and cannot overlap ours, which we borrow
        // exclusively.
        unsafe {
            let repeated = OwnAxes::new(axes.shape.len(), set)?;
            let (from, to) = ((source.data, repeated.get()), (self.data, axes));
            match size {
                _ if from.1.is_contiguous(size, Order::C) && axes.is_contiguous(size, Order::C) => {
                    self.data
                        .copy_from_nonoverlapping(source.data, axes.len() * size);
                }
                1 => copy_each::<1>(from, to),
                2 => copy_each::<2>(from, to),
                4 => copy_each::<4>(from, to),
                8 => copy_each::<8>(from, to),
                16 => copy_each::<16>(from, to),
                32 => copy_each::<32>(from, to),
                _ => unreachable!("no element has {size} bytes"),
            }
        }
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

/// # Safety
/// `from` and `to` have the same shape, and elements of `SIZE` bytes. The elements of `to` are
/// writable, and do not overlap those of `from`.
unsafe fn copy_each<const SIZE: usize>(from: (NonNull<u8>, Axes<'_>), to: (NonNull<u8>, Axes<'_>)) {
    for (source, target) in Offsets::new(from.1).zip(Offsets::new(to.1)) {
        // SAFETY: each offset is that of an element.
        unsafe {
            to.0.offset(target)
                .copy_from_nonoverlapping(from.0.offset(source), SIZE)
        };
    }
}

/// A read-only borrow of the view's elements.
impl<'a> From<&'a BufferMut<'_>> for BufferRef<'a> {
    #[inline]
    fn from(view: &'a BufferMut<'_>) -> Self {
        Self {
            data: view.data,
            dtype: view.dtype,
            axes: view.axes.get(),
        }
    }
}

impl fmt::Debug for BufferMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferMut")
            .field("dtype", &self.dtype)
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .finish_non_exhaustive()
    }
}
