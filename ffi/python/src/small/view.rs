//! Items in memory, with a shape and strides: the one form in which short cuts see any operand.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::Range;
use std::{ptr, slice};

use super::call::require;
use super::dtypes::Dtype;
use super::known::known;
use super::object::Object;
use crate::numpy::Array;
use crate::numpy::flag::{ALIGNED, C_CONTIGUOUS, F_CONTIGUOUS, OWNS_DATA, WRITEABLE};

/// Arrays of more axes are left to NumPy.
pub(super) const MOST_AXES: usize = 4;
/// With more items than this, the cost of the call no longer shows beside that of the work.
pub(super) const MOST_ITEMS: isize = 4096;

pub(super) const CONTIGUOUS: c_int = C_CONTIGUOUS | F_CONTIGUOUS;

/// Every item that the shape and strides reach from `data` is aligned and readable, and is also
/// writeable if `flags` says so. The contiguity in `flags` is right.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub data: *mut u8,
    pub dtype: &'static Dtype,
    pub shape: &'a [isize],
    /// In bytes.
    pub strides: &'a [isize],
    pub flags: c_int,
    _made_here: PhantomData<()>,
}

impl<'a> View<'a> {
    /// The items of an `ndarray` that is not of a subclass, and has nothing unusual about it.
    #[inline(always)]
    pub fn of_array(object: Object<'a>) -> Option<Self> {
        require(object.class() == known().array_type)?;
        // SAFETY: it is a live array. If it has axes, it has that many lengths and strides.
        unsafe {
            let array = &*object.ptr().cast::<Array>();
            let (rank, unusual) = (array.rank as usize, !(CONTIGUOUS | OWNS_DATA | WRITEABLE));
            require(rank <= MOST_AXES && array.flags & unusual == ALIGNED)?;
            let axes = |start| {
                if rank == 0 {
                    &[]
                } else {
                    slice::from_raw_parts(start, rank)
                }
            };
            Some(Self {
                data: array.data,
                dtype: known().dtypes.of_descr(array.dtype)?,
                shape: axes(array.shape),
                strides: axes(array.strides),
                flags: array.flags,
                _made_here: PhantomData,
            })
        }
    }

    /// # Safety
    /// `data` points to an aligned item of `dtype`, which is valid for `'a`.
    #[inline(always)]
    pub unsafe fn of_item(data: *mut u8, dtype: &'static Dtype) -> Self {
        Self {
            data,
            dtype,
            shape: &[],
            strides: &[],
            flags: CONTIGUOUS,
            _made_here: PhantomData,
        }
    }

    /// # Safety
    /// `offset` is that of one of its items.
    #[inline(always)]
    pub unsafe fn item(self, offset: isize) -> Self {
        // SAFETY: there is an item there, as this function requires.
        unsafe { Self::of_item(self.data.offset(offset), self.dtype) }
    }

    /// Some of the same items.
    ///
    /// # Safety
    /// From `offset` bytes on, `axes` reach only items of this view.
    #[inline(always)]
    pub unsafe fn part<'b>(self, offset: isize, axes: &'b Axes) -> View<'b> {
        View {
            data: self.data.wrapping_offset(offset),
            shape: axes.shape(),
            strides: axes.strides(),
            flags: self.flags & !(CONTIGUOUS | OWNS_DATA)
                | contiguity(axes.shape(), axes.strides(), self.dtype.size),
            ..self
        }
    }

    #[inline(always)]
    pub fn rank(self) -> usize {
        self.shape.len()
    }

    #[inline(always)]
    pub fn count(self) -> isize {
        count_of(self.shape)
    }

    #[inline(always)]
    pub fn has(self, flag: c_int) -> bool {
        self.flags & flag != 0
    }

    /// The length and stride of each axis.
    #[inline(always)]
    pub fn axes(
        self,
    ) -> impl DoubleEndedIterator<Item = (isize, isize)> + ExactSizeIterator + Clone {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The strides with which it is broadcast to `shape`. They are 0 wherever its own length is 1.
    #[inline(always)]
    pub fn strides_over(self, shape: &[isize]) -> Option<[isize; MOST_AXES]> {
        let mut strides = [0; MOST_AXES];
        let added = shape.len().checked_sub(self.rank())?;
        for (axis, (length, stride)) in (added..).zip(self.axes()) {
            if length != 1 {
                require(length == shape[axis])?;
                strides[axis] = stride;
            }
        }
        Some(strides)
    }

    /// Whether the two are the same items in the same order.
    #[inline(always)]
    pub fn is(self, other: View<'_>) -> bool {
        self.data == other.data
            && self.dtype == other.dtype
            && same(self.shape, other.shape)
            && same(self.strides, other.strides)
    }

    /// Whether no two indices lead to the same bytes, as they can after `as_strided`.
    #[inline(always)]
    pub fn has_distinct_items(self) -> bool {
        let axes = self
            .axes()
            .filter(|axis| axis.0 > 1)
            .map(|(length, stride)| (length as usize, stride.unsigned_abs()))
            .enumerate();
        self.has(CONTIGUOUS)
            || axes.clone().all(|(place, (_, step))| {
                let mut inner = axes
                    .clone()
                    .filter(|&(other, (_, inner))| other != place && inner <= step);
                step >= self.dtype.size as usize
                    && inner.all(|(_, (length, inner))| inner.saturating_mul(length) <= step)
            })
    }

    /// Whether the two may share memory, judged by their first and last bytes.
    #[inline]
    pub fn may_overlap(self, other: View<'_>) -> bool {
        let (one, other) = (self.bounds(), other.bounds());
        one.start < other.end && other.start < one.end
    }

    #[inline(always)]
    fn bounds(self) -> Range<*mut u8> {
        let mut bounds = self.data..self.data.wrapping_offset(self.dtype.size);
        for (length, stride) in self.axes() {
            let end = if stride < 0 {
                &mut bounds.start
            } else {
                &mut bounds.end
            };
            *end = end.wrapping_offset(stride.wrapping_mul(length - 1));
        }
        bounds
    }

    /// Broadcasts the items of `source`, which has the same dtype and does not overlap, into this.
    #[inline]
    pub fn copy_from(self, source: View<'_>) -> Option<()> {
        require(self.dtype == source.dtype && self.has(WRITEABLE))?;
        let size = self.dtype.size;
        if self.flags & source.flags & CONTIGUOUS != 0 && same(self.shape, source.shape) {
            // SAFETY: each is one run of that many bytes.
            unsafe { copy_bytes(source.data, self.data, self.count() * size) };
            return Some(());
        }
        let copy = match size {
            8 => copy_items::<8>,
            4 => copy_items::<4>,
            2 => copy_items::<2>,
            1 => copy_items::<1>,
            16 => copy_items::<16>,
            _ => return None,
        };
        let strides = source.strides_over(self.shape)?;
        // SAFETY: over this shape, each set of strides reaches only its view's items.
        unsafe {
            copy(
                self.shape,
                (source.data, &strides),
                (self.data, self.strides),
            )
        };
        Some(())
    }
}

/// The place of an axis that may be answer from the end.
#[inline(always)]
pub(super) fn place_of(axis: isize, rank: usize) -> Option<usize> {
    let place = if axis < 0 { axis + rank as isize } else { axis } as usize;
    (place < rank).then_some(place)
}

/// As `product`, whose vector code is slower for so few.
#[inline(always)]
pub(super) fn count_of(shape: &[isize]) -> isize {
    match *shape {
        [] => 1,
        [length] => length,
        [rows, columns] => rows * columns,
        _ => shape.iter().take(MOST_AXES).product(),
    }
}

/// As `==`, which would call `memcmp`.
#[inline(always)]
pub(super) fn same(one: &[isize], other: &[isize]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| one == other)
}

/// As `ptr::copy`, but with no call for one item of a common size.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
pub(super) unsafe fn copy_bytes(from: *const u8, to: *mut u8, size: isize) {
    // SAFETY: each arm copies `size` bytes, which this function requires to be valid.
    unsafe {
        match size {
            8 => to.cast::<[u8; 8]>().write(from.cast::<[u8; 8]>().read()),
            1 => to.write(from.read()),
            _ => ptr::copy(from, to, size as usize),
        }
    }
}

/// # Safety
/// Over `shape`, which has an axis, each pair's strides reach valid items of `SIZE` bytes.
unsafe fn copy_items<const SIZE: usize>(
    shape: &[isize],
    from: (*mut u8, &[isize]),
    to: (*mut u8, &[isize]),
) {
    let row = |length, (from, from_step): (*mut u8, isize), (to, to_step): (*mut u8, isize)| {
        // SAFETY: the items of a row are among those that this function requires to be valid.
        unsafe {
            let item = |index| from.offset(index * from_step).cast::<[u8; SIZE]>().read();
            if length < 8 || to_step != SIZE as isize || ![0, to_step].contains(&from_step) {
                (0..length).for_each(|index| {
                    to.offset(index * to_step)
                        .cast::<[u8; SIZE]>()
                        .write(item(index))
                });
            } else if from_step == 0 {
                slice::from_raw_parts_mut(to.cast(), length as usize).fill(item(0));
            } else {
                ptr::copy(from, to, length as usize * SIZE);
            }
        }
    };
    let &[length, ref inner @ ..] = shape else {
        return;
    };
    if inner.is_empty() {
        return row(length, (from.0, from.1[0]), (to.0, to.1[0]));
    }
    for index in 0..length {
        let from = (from.0.wrapping_offset(index * from.1[0]), &from.1[1..]);
        let to = (to.0.wrapping_offset(index * to.1[0]), &to.1[1..]);
        match *inner {
            [length] => row(length, (from.0, from.1[0]), (to.0, to.1[0])),
            // SAFETY: these are the items at one index of the first axis.
            _ => unsafe { copy_items::<SIZE>(inner, from, to) },
        }
    }
}

/// A shape and its strides, held by value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Axes {
    rank: usize,
    shape: [isize; MOST_AXES],
    strides: [isize; MOST_AXES],
}

impl Axes {
    #[inline(always)]
    pub fn of(axes: impl IntoIterator<Item = (isize, isize)>) -> Option<Self> {
        let mut all = Self::default();
        all.extend(axes)?;
        Some(all)
    }

    /// Adds the lengths in a list or tuple, or one length, with strides of 0.
    #[inline(always)]
    pub fn read(&mut self, shape: Object<'_>) -> Option<()> {
        match shape.length() {
            Some(rank) => {
                (0..rank).try_for_each(|axis| self.push(shape.item(axis)?.get().index()?, 0))
            }
            None => self.push(shape.index()?, 0),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, length: isize, stride: isize) -> Option<()> {
        *self.shape.get_mut(self.rank)? = length;
        self.strides[self.rank] = stride;
        self.rank += 1;
        Some(())
    }

    #[inline(always)]
    pub fn extend(&mut self, axes: impl IntoIterator<Item = (isize, isize)>) -> Option<()> {
        axes.into_iter()
            .try_for_each(|(length, stride)| self.push(length, stride))
    }

    #[inline(always)]
    pub fn shape(&self) -> &[isize] {
        &self.shape[..self.rank.min(MOST_AXES)]
    }

    #[inline(always)]
    pub fn shape_mut(&mut self) -> &mut [isize] {
        &mut self.shape[..self.rank.min(MOST_AXES)]
    }

    #[inline(always)]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank.min(MOST_AXES)]
    }

    #[inline(always)]
    pub fn all(&self) -> impl ExactSizeIterator<Item = (isize, isize)> {
        self.shape()
            .iter()
            .copied()
            .zip(self.strides().iter().copied())
    }

    /// Sets the strides to pack items of `size` bytes in C order.
    #[inline(always)]
    pub fn pack(&mut self, mut size: isize) {
        for axis in (0..self.shape().len()).rev() {
            self.strides[axis] = size;
            size *= self.shape[axis];
        }
    }
}

/// NumPy's flags for C order and Fortran order. Axes of length 1 do not count.
#[inline(always)]
pub(super) fn contiguity(shape: &[isize], strides: &[isize], size: isize) -> c_int {
    if let (&[length], &[stride]) = (shape, strides) {
        return if length <= 1 || stride == size {
            CONTIGUOUS
        } else {
            0
        };
    }
    let step = |size: isize, (&length, &stride): (&isize, &isize)| {
        (length == 1 || stride == size).then(|| size.wrapping_mul(length))
    };
    let axes = || shape.iter().zip(strides);
    match count_of(shape) {
        0 => CONTIGUOUS,
        _ => {
            axes()
                .rev()
                .try_fold(size, step)
                .map_or(0, |_| C_CONTIGUOUS)
                | axes().try_fold(size, step).map_or(0, |_| F_CONTIGUOUS)
        }
    }
}
