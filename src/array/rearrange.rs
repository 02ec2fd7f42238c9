//! The axes of a permuted, broadcast, reshaped or retyped view.

use super::shape::{Axes, NewAxes, check_fills, checked_len};
use super::{DType, Error, INFER, MAX_DIMS, NEW_AXIS};

impl Axes<'_> {
    #[inline]
    pub fn permute(self, order: &[usize], mut new: NewAxes<'_>) -> Result<(), Error> {
        const _: () = assert!(MAX_DIMS <= u64::BITS as usize);
        let ndim = self.shape.len();
        let (mut named, mut kept) = (0u64, 0);
        for (position, &axis) in order.iter().enumerate() {
            if axis < ndim {
                if named & (1 << axis) != 0 {
                    return Err(Error::RepeatedAxis { axis });
                }
                named |= 1 << axis;
                kept += 1;
                new.set(position, self.shape[axis], self.strides[axis]);
            } else if axis == NEW_AXIS {
                new.set(position, 1, 0);
            } else {
                return Err(Error::NoSuchAxis { axis, ndim });
            }
        }
        if kept < ndim {
            for (axis, &len) in self.shape.iter().enumerate() {
                if named & (1 << axis) == 0 && len != 1 {
                    return Err(Error::DroppedAxis { axis, len });
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn check_broadcast(self, shape: &[usize]) -> Result<(), Error> {
        let (given, ndim) = (shape.len(), self.shape.len());
        let added = given
            .checked_sub(ndim)
            .ok_or(Error::AxisCount { given, ndim })?;
        for (axis, (&len, &target)) in self.shape.iter().zip(&shape[added..]).enumerate() {
            if len != 1 && len != target {
                return Err(Error::Broadcast { axis, len, target });
            }
        }
        Ok(())
    }

    /// The stride that an axis has after a broadcast. The last axis is 0 `from_end`.
    #[inline]
    pub fn broadcast_stride(self, from_end: usize) -> isize {
        match self.shape.len().checked_sub(from_end + 1) {
            Some(axis) if self.shape[axis] != 1 => self.strides[axis],
            _ => 0,
        }
    }

    /// The same bytes as elements of another size. Only the last axis can change.
    pub fn retype(self, old: DType, requested: DType, mut new: NewAxes<'_>) -> Result<(), Error> {
        new.set_all(self.iter());
        let (old, size) = (old.size(), requested.size());
        match self.iter().enumerate().next_back() {
            _ if old == size => {}
            Some((axis, (len, stride)))
                if (stride == old as isize || len == 1 || self.is_empty())
                    && (len * old).is_multiple_of(size) =>
            {
                // An empty array's other axes can still overflow.
                checked_len(self.shape[..axis].iter().copied(), size)?;
                new.set(axis, len * old / size, size as isize);
            }
            _ => return Err(Error::LastAxis { requested }),
        }
        Ok(())
    }

    /// Works from the last axis back, and groups old and new axes into runs that hold the same
    /// number of elements. The new axes can divide a run in any way, provided that its old axes
    /// step through it with one even stride.
    #[inline]
    pub fn reshape(
        self,
        shape: &[usize],
        item_size: usize,
        mut new: NewAxes<'_>,
    ) -> Result<(), Error> {
        let count = self.len();
        let inferred = match check_fills(count, shape, item_size) {
            Ok(()) => 1,
            Err(error) => infer(count, shape, item_size, error)?,
        };
        let mut old = self.long().rev();
        // The run's stride, and the elements in its old axes and in its new axes so far.
        let (mut step, mut offered, mut taken) = (item_size as isize, 1, 1);
        for (axis, &len) in shape.iter().enumerate().rev() {
            let len = if len == INFER { inferred } else { len };
            while offered < taken * len && count != 0 {
                let (old_len, old_stride) = old.next().ok_or(Error::NeedsCopy)?;
                if offered == taken {
                    // The previous run came out even, so this axis is free to start another.
                    step = old_stride;
                    offered = old_len;
                    taken = 1;
                } else if step.checked_mul(offered as isize) == Some(old_stride) {
                    offered *= old_len;
                } else {
                    return Err(Error::NeedsCopy);
                }
            }
            // This can only wrap for an axis of length 1.
            new.set(axis, len, step.wrapping_mul(taken as isize));
            taken *= len.max(1);
        }
        Ok(())
    }
}

/// The length that [`INFER`] stands for in `shape`; `otherwise` if it is not there.
fn infer(len: usize, shape: &[usize], item_size: usize, otherwise: Error) -> Result<usize, Error> {
    let mut unknown = (0..shape.len()).filter(|&axis| shape[axis] == INFER);
    unknown.next().ok_or(otherwise)?;
    if let Some(axis) = unknown.next() {
        return Err(Error::RepeatedInfer { axis });
    }
    let known = checked_len(
        shape.iter().map(|&len| if len == INFER { 1 } else { len }),
        item_size,
    )?;
    match len.checked_rem(known) {
        Some(0) => Ok(len / known),
        _ => Err(Error::CannotInfer { len, known }),
    }
}
