//! The offsets of a buffer's elements, in C order.

use super::MAX_DIMS;
use super::shape::Axes;

pub(super) struct Offsets<'a> {
    axes: Axes<'a>,
    /// Where the next element is, as an index and in bytes.
    index: [usize; MAX_DIMS],
    offset: isize,
    left: usize,
}

impl<'a> Offsets<'a> {
    #[inline]
    pub fn new(axes: Axes<'a>) -> Self {
        Self {
            axes,
            index: [0; MAX_DIMS],
            offset: 0,
            left: axes.len(),
        }
    }
}

impl Iterator for Offsets<'_> {
    type Item = isize;

    #[inline]
    fn next(&mut self) -> Option<isize> {
        self.left = self.left.checked_sub(1)?;
        let offset = self.offset;
        for (axis, (len, stride)) in self.axes.iter().enumerate().rev() {
            let position = &mut self.index[axis];
            if *position + 1 < len {
                *position += 1;
                self.offset += stride;
                break;
            }
            self.offset -= *position as isize * stride;
            *position = 0;
        }
        Some(offset)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets<'_> {}
