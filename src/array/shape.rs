//! Shapes and strides, and their arithmetic. Strides count bytes.
//!
//! Always, for a buffer: its lengths other than 0, times its element size, fit in `isize`
//! ([`checked_len`]), and so does the distance from its lowest byte to its highest ([`check_span`]).
//! The stride of an axis shorter than 2 is never followed, and may be anything.

use super::Error;
use std::mem::MaybeUninit;
use std::slice;

/// The most dimensions that a buffer can have, as in NumPy 2.
pub const MAX_DIMS: usize = 64;

/// In [`Buffer::permute`](super::Buffer::permute): add an axis of length 1 here.
pub const NEW_AXIS: usize = usize::MAX;

/// In [`Buffer::reshape`](super::Buffer::reshape): whatever length is left, like NumPy's -1.
pub const INFER: usize = usize::MAX;

/// How a new buffer's elements lie in memory.
///
/// ```
/// use ndalloc::array::{Buffer, Order};
///
/// let matrix = Buffer::full(&[2, 3], 0.0)?;
/// assert!(matrix.is_contiguous(Order::C));
/// assert!(matrix.transpose()?.is_contiguous(Order::F));
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// The libraries in `ffi/` are released with this crate, and should fail to build if they miss a case.
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub enum Order {
    /// The last index varies fastest.
    #[default]
    C,
    /// The first index varies fastest.
    F,
}

/// The axes of an existing buffer.
#[derive(Clone, Copy)]
pub(super) struct Axes<'a> {
    pub shape: &'a [usize],
    pub strides: &'a [isize],
}

/// The axes of a buffer being made. A function that takes them sets every one, or fails.
pub(super) struct NewAxes<'a> {
    pub shape: &'a mut [MaybeUninit<usize>],
    pub strides: &'a mut [MaybeUninit<isize>],
}

/// Axes that are stored in place, not in a header. Always: the first `ndim` are set.
#[derive(Clone)]
pub(super) struct OwnAxes {
    ndim: usize,
    shape: [MaybeUninit<usize>; MAX_DIMS],
    strides: [MaybeUninit<isize>; MAX_DIMS],
}

impl OwnAxes {
    #[inline]
    pub fn new() -> Self {
        Self {
            ndim: 0,
            shape: [const { MaybeUninit::uninit() }; MAX_DIMS],
            strides: [const { MaybeUninit::uninit() }; MAX_DIMS],
        }
    }

    /// # Safety
    /// The caller sets all the new axes before they are read.
    #[inline]
    pub unsafe fn reset(&mut self, ndim: usize) -> Result<NewAxes<'_>, Error> {
        check_ndim(ndim)?;
        self.ndim = ndim;
        Ok(NewAxes {
            shape: &mut self.shape[..ndim],
            strides: &mut self.strides[..ndim],
        })
    }

    #[inline]
    pub fn get(&self) -> Axes<'_> {
        // SAFETY: the first `ndim` of each are set.
        unsafe {
            Axes {
                shape: slice::from_raw_parts(self.shape.as_ptr().cast(), self.ndim),
                strides: slice::from_raw_parts(self.strides.as_ptr().cast(), self.ndim),
            }
        }
    }

    #[inline]
    pub fn set_len(&mut self, axis: usize, len: usize) {
        self.shape[axis].write(len);
    }

    #[inline]
    pub fn reverse(&mut self) {
        self.shape[..self.ndim].reverse();
        self.strides[..self.ndim].reverse();
    }
}

impl NewAxes<'_> {
    #[inline]
    pub fn set(&mut self, axis: usize, len: usize, stride: isize) {
        self.shape[axis].write(len);
        self.strides[axis].write(stride);
    }

    #[inline]
    pub fn set_all(&mut self, axes: impl Iterator<Item = (usize, isize)>) {
        for (axis, (len, stride)) in axes.enumerate() {
            self.set(axis, len, stride);
        }
    }

    /// `shape` has passed [`checked_len`].
    #[inline]
    pub fn set_contiguous(&mut self, shape: &[usize], item_size: usize, order: Order) {
        let mut stride = item_size;
        let mut set = |(axis, &len): (usize, &usize)| {
            self.set(axis, len, stride as isize);
            stride *= len.max(1);
        };
        match order {
            Order::C => shape.iter().enumerate().rev().for_each(&mut set),
            Order::F => shape.iter().enumerate().for_each(&mut set),
        }
    }
}

#[inline]
pub(super) fn check_ndim(ndim: usize) -> Result<(), Error> {
    if ndim > MAX_DIMS {
        Err(Error::TooManyDims { ndim })
    } else {
        Ok(())
    }
}

/// The number of elements, or an error if their bytes overflow `isize`. A length of 0 counts as 1
/// in that check, because an empty array's strides must fit too.
#[inline]
pub(super) fn checked_len(
    shape: impl IntoIterator<Item = usize>,
    item_size: usize,
) -> Result<usize, Error> {
    let (mut count, mut bytes) = (1, item_size);
    for (axis, len) in shape.into_iter().enumerate() {
        bytes = match bytes.checked_mul(len.max(1)) {
            Some(bytes) if bytes <= isize::MAX as usize => bytes,
            _ => return Err(Error::Overflow { axis, len }),
        };
        count *= len;
    }
    Ok(count)
}

/// Checks that `len` elements fill `shape`.
#[inline]
pub(super) fn check_fills(len: usize, shape: &[usize], item_size: usize) -> Result<(), Error> {
    let shape_len = checked_len(shape.iter().copied(), item_size)?;
    if shape_len == len {
        Ok(())
    } else {
        Err(Error::LenMismatch { len, shape_len })
    }
}

pub(super) fn check_span(axes: Axes<'_>, item_size: usize) -> Result<(), Error> {
    let mut span = item_size;
    for (axis, (len, stride)) in axes.iter().enumerate() {
        span = span.saturating_add(stride.unsigned_abs().saturating_mul(len.saturating_sub(1)));
        if span > isize::MAX as usize {
            return Err(Error::Overflow { axis, len });
        }
    }
    Ok(())
}

impl<'a> Axes<'a> {
    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + 'a {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The axes longer than 1, which are the only ones whose strides matter.
    #[inline]
    pub fn long(self) -> impl DoubleEndedIterator<Item = (usize, isize)> + 'a {
        self.iter().filter(|&(len, _)| len > 1)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.shape.contains(&0)
    }

    #[inline]
    pub fn is_contiguous(self, item_size: usize, order: Order) -> bool {
        let mut next = item_size;
        let follows = |(len, stride): (usize, isize)| {
            let expected = next as isize;
            next *= len;
            stride == expected
        };
        let dense = match order {
            Order::C => self.long().rev().all(follows),
            Order::F => self.long().all(follows),
        };
        dense || self.is_empty()
    }

    /// `align` is a power of two.
    #[inline]
    pub fn is_aligned(self, address: usize, align: usize) -> bool {
        let bits = self
            .long()
            .fold(address, |bits, (_, stride)| bits | stride as usize);
        bits & (align - 1) == 0
    }

    /// Whether two elements might share bytes. They cannot if each axis's stride is at least the
    /// span of all the axes with smaller strides. Interleaved axes count as overlapping even when
    /// they miss each other, because the exact question is NP-hard.
    pub fn may_overlap(self, item_size: usize) -> bool {
        let steps = || {
            self.long()
                .map(|(len, stride)| (len, stride.unsigned_abs()))
                .enumerate()
        };
        let too_short = |(axis, (_, step))| {
            let finer = steps().filter(|&(other, (_, finer))| (finer, other) < (step, axis));
            step < item_size
                + finer
                    .map(|(_, (len, finer))| (len - 1) * finer)
                    .sum::<usize>()
        };
        !self.is_empty() && steps().any(too_short)
    }

    /// The strides in elements; 0 where one is fractional but never followed.
    pub fn element_strides(
        self,
        item_size: usize,
    ) -> impl Iterator<Item = Result<isize, Error>> + 'a {
        let (item_size, empty) = (item_size as isize, self.is_empty());
        self.iter()
            .enumerate()
            .map(move |(axis, (len, stride))| match stride % item_size {
                0 => Ok(stride / item_size),
                _ if len == 1 || empty => Ok(0),
                _ => Err(Error::FractionalStride { axis, stride }),
            })
    }

    /// Of an array that is not empty: how many of its bytes lie below its first element, and how many
    /// there are from its lowest to its highest.
    pub fn span(self, item_size: usize) -> (usize, usize) {
        let reaches = || self.long().map(|(len, stride)| (len - 1) as isize * stride);
        let below = reaches().map(|reach| reach.min(0).unsigned_abs()).sum();
        (
            below,
            item_size + reaches().map(isize::unsigned_abs).sum::<usize>(),
        )
    }

    /// The offset of the element that has `n` before it in C order.
    #[inline]
    pub fn nth_offset(self, mut n: usize) -> isize {
        let mut offset = 0;
        for (len, stride) in self.long().rev() {
            offset += (n % len) as isize * stride;
            n /= len;
        }
        offset
    }

    #[inline]
    pub fn offset_of(self, index: &[usize]) -> Result<isize, Error> {
        if index.len() != self.shape.len() {
            return Err(Error::AxisCount {
                given: index.len(),
                ndim: self.shape.len(),
            });
        }
        let mut offset = 0;
        for (axis, (&index, (len, stride))) in index.iter().zip(self.iter()).enumerate() {
            if index >= len {
                let index = isize::try_from(index).unwrap_or(isize::MAX);
                return Err(Error::OutOfBounds { axis, index, len });
            }
            offset += index as isize * stride;
        }
        Ok(offset)
    }
}
