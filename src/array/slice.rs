//! Slices of one axis, with Python's rules.

use super::Error;
use super::shape::{Axes, NewAxes};
use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

/// What [`Buffer::slice`](super::Buffer::slice) takes of one axis.
///
/// As in Python, a negative position counts from the end, and a range is cut to fit the axis.
///
/// ```
/// use ndalloc::array::{Buffer, Slice};
///
/// let a = Buffer::from_slice(&[2, 4], &[0, 1, 2, 3, 4, 5, 6, 7])?;
/// let part = a.slice(&[Slice::at(-1), Slice::from(1..).step(2)])?; // a[-1, 1::2]
/// assert_eq!(part.iter::<i32>()?.collect::<Vec<_>>(), [5, 7]);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    At(isize),
    Range {
        start: Option<isize>,
        stop: Option<isize>,
        step: isize,
    },
}

impl Slice {
    /// The whole axis: `:`.
    pub const ALL: Self = Self::new(None, None, 1);

    /// `start:stop:step`.
    pub const fn new(start: Option<isize>, stop: Option<isize>, step: isize) -> Self {
        Self(Kind::Range { start, stop, step })
    }

    /// One position, which must exist. The axis is dropped.
    pub const fn at(index: isize) -> Self {
        Self(Kind::At(index))
    }

    /// The same bounds with another step. A single position stays as it is.
    #[must_use]
    pub const fn step(self, step: isize) -> Self {
        match self.0 {
            Kind::Range { start, stop, .. } => Self::new(start, stop, step),
            Kind::At(_) => self,
        }
    }
}

impl From<Range<isize>> for Slice {
    fn from(range: Range<isize>) -> Self {
        Self::new(Some(range.start), Some(range.end), 1)
    }
}

impl From<RangeFrom<isize>> for Slice {
    fn from(range: RangeFrom<isize>) -> Self {
        Self::new(Some(range.start), None, 1)
    }
}

impl From<RangeTo<isize>> for Slice {
    fn from(range: RangeTo<isize>) -> Self {
        Self::new(None, Some(range.end), 1)
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::ALL
    }
}

/// How many of `ndim` axes `slices` leave.
#[inline]
pub(super) fn ndim_after(ndim: usize, slices: &[Slice]) -> Result<usize, Error> {
    if slices.len() > ndim {
        return Err(Error::AxisCount {
            given: slices.len(),
            ndim,
        });
    }
    Ok(ndim
        - slices
            .iter()
            .filter(|slice| matches!(slice.0, Kind::At(_)))
            .count())
}

/// Sets the [`ndim_after`] new axes, and returns the offset of the first element: 0 if none is left.
#[inline]
pub(super) fn apply(old: Axes<'_>, slices: &[Slice], mut new: NewAxes<'_>) -> Result<isize, Error> {
    let (mut offset, mut kept, mut empty) = (0, 0, false);
    for (axis, (len, stride)) in old.iter().enumerate() {
        match slices.get(axis).unwrap_or(&Slice::ALL).0 {
            Kind::At(index) => {
                let position = from_start(index, len);
                if !(0..len as isize).contains(&position) {
                    return Err(Error::OutOfBounds { axis, index, len });
                }
                offset += position * stride;
            }
            Kind::Range { step: 0, .. } => return Err(Error::ZeroStep { axis }),
            Kind::Range { start, stop, step } => {
                let (first, count) = resolve(start, stop, step, len);
                // With at most one element the step is never taken, and `stride * step` might
                // overflow.
                new.set(kept, count, if count > 1 { stride * step } else { stride });
                kept += 1;
                match count {
                    0 => empty = true,
                    _ => offset += first * stride,
                }
            }
        }
    }
    Ok(if empty { 0 } else { offset })
}

#[inline]
fn from_start(position: isize, len: usize) -> isize {
    if position < 0 {
        position + len as isize
    } else {
        position
    }
}

/// The first position of a range, and how many it has.
#[inline]
fn resolve(start: Option<isize>, stop: Option<isize>, step: isize, len: usize) -> (isize, usize) {
    let (low, high) = if step > 0 {
        (0, len as isize)
    } else {
        (-1, len as isize - 1)
    };
    let (open_start, open_stop) = if step > 0 { (low, high) } else { (high, low) };
    let fit = |position| from_start(position, len).clamp(low, high);
    let (start, stop) = (start.map_or(open_start, fit), stop.map_or(open_stop, fit));
    let distance = ((stop - start) * step.signum()).max(0) as usize;
    (start, distance.div_ceil(step.unsigned_abs()))
}
