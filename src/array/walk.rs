//! Visiting elements: in C order for the iterators, and in the order of memory for all else.
//!
//! Both first merge the axes that step evenly, so contiguous data is a single row whatever its shape.
//! Both also repeat the loop over a row with its commonest strides as constants, which lets the
//! compiler vectorise it.

use super::MAX_DIMS;
use super::shape::Axes;
use smallvec::SmallVec;
use std::array;
use std::marker::PhantomData;

/// A row with fewer elements than this is too short to vectorise.
const SHORT_ROW: usize = 6;

/// So many short rows stay in the L1 cache while each of their columns is visited.
const STRIP: usize = 256;

/// An axis of `N` arrays that have the same shape.
#[derive(Clone, Copy)]
pub(super) struct Run<const N: usize> {
    pub len: usize,
    pub strides: [isize; N],
}

impl<const N: usize> Run<N> {
    const SINGLE: Self = Self {
        len: 1,
        strides: [0; N],
    };

    /// Takes in the next axis out, if that goes on with the same strides.
    #[inline]
    fn absorb(&mut self, outer: Self) -> bool {
        let ends = self
            .strides
            .map(|step| step.wrapping_mul(self.len as isize));
        if self.len == 1 {
            *self = outer;
        } else if outer.len == 1 || outer.strides == ends {
            self.len *= outer.len;
        } else {
            return false;
        }
        true
    }

    #[inline(always)]
    fn advance(self, data: [*mut u8; N], steps: usize) -> [*mut u8; N] {
        array::from_fn(|n| data[n].wrapping_offset(steps as isize * self.strides[n]))
    }
}

/// The two innermost runs of `N` arrays, at one position of the others.
#[derive(Clone, Copy)]
pub(super) struct Plane<const N: usize> {
    data: [*mut u8; N],
    pub row: Run<N>,
    rows: Run<N>,
}

impl<const N: usize> Plane<N> {
    #[inline(always)]
    pub fn row_starts(self) -> impl Iterator<Item = [*mut u8; N]> {
        (0..self.rows.len).map(move |index| self.rows.advance(self.data, index))
    }

    /// Visits the elements, which have `sizes` bytes.
    #[inline(always)]
    pub fn for_each(self, sizes: [usize; N], mut visit: impl FnMut([*mut u8; N])) {
        let dense = sizes.map(|size| size as isize);
        let repeating = |array| array::from_fn(|n| if n == array { 0 } else { dense[n] });
        match self.row.strides {
            strides if strides == dense => self.step_by(dense, &mut visit),
            strides if strides == repeating(1) => self.step_by(repeating(1), &mut visit),
            strides if strides == repeating(2) => self.step_by(repeating(2), &mut visit),
            strides => self.step_by(strides, &mut visit),
        }
    }

    #[inline(always)]
    fn step_by(self, strides: [isize; N], visit: &mut impl FnMut([*mut u8; N])) {
        for start in self.row_starts() {
            for index in 0..self.row.len {
                visit(
                    Run {
                        strides,
                        ..self.row
                    }
                    .advance(start, index),
                );
            }
        }
    }

    /// Visits this plane at each position of `outer`, whose outermost run is last.
    fn repeat(self, outer: &[Run<N>], visit: &mut dyn FnMut(&Self)) {
        if let [inner @ .., run] = outer {
            for index in 0..run.len {
                let data = run.advance(self.data, index);
                Self { data, ..self }.repeat(inner, visit);
            }
        } else if self.row.len < SHORT_ROW && self.rows.len > SHORT_ROW {
            // Starting a row costs more than its few elements, so go down the columns.
            for first in (0..self.rows.len).step_by(STRIP) {
                let row = Run {
                    len: STRIP.min(self.rows.len - first),
                    ..self.rows
                };
                visit(&Self {
                    data: self.rows.advance(self.data, first),
                    row,
                    rows: self.row,
                });
            }
        } else {
            visit(&self);
        }
    }
}

/// Visits several arrays together, in the order of the first one's memory. The others have passed
/// [`Axes::check_broadcast`] for its shape.
#[inline]
pub(super) fn for_each_plane<const N: usize>(
    arrays: [(*mut u8, Axes<'_>); N],
    visit: &mut dyn FnMut(&Plane<N>),
) {
    let mut runs = SmallVec::<[Run<N>; MAX_DIMS]>::new();
    for (from_end, &len) in arrays[0].1.shape.iter().rev().enumerate() {
        let strides = array::from_fn(|n| arrays[n].1.broadcast_stride(from_end));
        match len {
            0 => return,
            1 => {}
            _ => runs.push(Run { len, strides }),
        }
    }
    runs.sort_unstable_by_key(|run| run.strides[0].unsigned_abs());
    runs.dedup_by(|outer, inner| inner.absorb(*outer));
    let [row, rows] = [0, 1].map(|axis| runs.get(axis).copied().unwrap_or(Run::SINGLE));
    let data = arrays.map(|(data, _)| data);
    Plane { data, row, rows }.repeat(runs.get(2..).unwrap_or(&[]), visit);
}

/// A place in a run: the offset that comes next, and how many are left.
struct Cursor {
    run: Run<1>,
    offset: isize,
    left: usize,
}

impl Cursor {
    /// Takes the longest run off the end of `axes`.
    #[inline]
    fn take(axes: &mut Axes<'_>) -> Self {
        let mut run = Run::SINGLE;
        while let ([shape @ .., len], [strides @ .., stride]) = (axes.shape, axes.strides)
            && run.absorb(Run {
                len: *len,
                strides: [*stride],
            })
        {
            *axes = Axes { shape, strides };
        }
        Self {
            run,
            offset: 0,
            left: run.len,
        }
    }

    #[inline]
    fn restart(&mut self, offset: isize) {
        (self.offset, self.left) = (offset, self.run.len);
    }

    #[inline]
    fn next(&mut self, stride: isize) -> Option<isize> {
        self.left = self.left.checked_sub(1)?;
        let offset = self.offset;
        self.offset = offset.wrapping_add(stride);
        Some(offset)
    }
}

/// The offsets of an array of `T`, in C order. It keeps no index for each axis, so that it fits
/// in registers.
pub(super) struct Offsets<'a, T> {
    element: PhantomData<T>,
    /// Whether there is one row, with no gaps. It never changes, so a loop tests it only once.
    is_dense: bool,
    row: Cursor,
    rows: Cursor,
    /// The axes outside those two runs, and the position among them.
    planes: Axes<'a>,
    plane: usize,
    later_rows: usize,
}

impl<'a, T> Offsets<'a, T> {
    const DENSE: isize = size_of::<T>() as isize;

    #[inline]
    pub fn new(mut axes: Axes<'a>) -> Self {
        let mut row = Cursor::take(&mut axes);
        let row_count = if row.left == 0 { 0 } else { axes.len() };
        row.left *= row_count.min(1);
        let mut rows = Cursor::take(&mut axes);
        rows.next(rows.run.strides[0]);
        Self {
            element: PhantomData,
            is_dense: row_count == 1 && row.run.strides == [Self::DENSE],
            row,
            rows,
            planes: axes,
            plane: 0,
            later_rows: row_count.saturating_sub(1),
        }
    }

    #[inline]
    fn next_row(&mut self) -> Option<()> {
        self.later_rows = self.later_rows.checked_sub(1)?;
        if self.rows.left == 0 {
            self.plane += 1;
            self.rows.restart(self.planes.nth_offset(self.plane));
        }
        self.row.restart(self.rows.next(self.rows.run.strides[0])?);
        Some(())
    }
}

impl<T> Iterator for Offsets<'_, T> {
    type Item = isize;

    #[inline]
    fn next(&mut self) -> Option<isize> {
        if self.is_dense {
            return self.row.next(Self::DENSE);
        }
        if self.row.left == 0 {
            self.next_row()?;
        }
        self.row.next(self.row.run.strides[0])
    }

    #[inline(always)]
    fn fold<B, F: FnMut(B, isize) -> B>(mut self, mut result: B, mut f: F) -> B {
        loop {
            let (Cursor { offset, left, run }, size) = (&self.row, Self::DENSE);
            let indices = 0..*left as isize;
            result = match run.strides[0] {
                stride if stride == size => indices.fold(result, |b, i| f(b, offset + i * size)),
                stride => indices.fold(result, |b, i| f(b, offset + i * stride)),
            };
            if self.next_row().is_none() {
                return result;
            }
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.row.left + self.later_rows * self.row.run.len;
        (left, Some(left))
    }
}

impl<T> ExactSizeIterator for Offsets<'_, T> {}
