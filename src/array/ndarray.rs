//! Views for the `ndarray` crate.

use super::write::Exclusive;
use super::{Buffer, BufferMut, BufferRef, Element, Error};
use ndarray::{
    ArrayBase, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, IxDyn, RawData,
    ShapeBuilder, StrideShape,
};

/// `ndarray` builds a view only from the lowest address and strides that are not negative. So this
/// gives those to `build`, and then turns the backward axes round.
fn convert<T: Element, S: RawData>(
    array: BufferRef<'_>,
    build: impl FnOnce(StrideShape<IxDyn>, *mut T) -> ArrayBase<S, IxDyn>,
) -> Result<ArrayBase<S, IxDyn>, Error> {
    let mut lowest = array.aligned::<T>()?.as_ptr();
    let shape = IxDyn(array.shape());
    if array.axes.is_empty() {
        return Ok(build(shape.into(), lowest));
    }
    let mut steps = IxDyn::zeros(array.shape().len());
    for (axis, stride) in array.axes.element_strides(size_of::<T>()).enumerate() {
        let (stride, last) = (stride?, shape[axis] as isize - 1);
        if last > 0 {
            steps[axis] = stride.unsigned_abs();
            lowest = lowest.wrapping_offset(last * stride.min(0));
        }
    }
    let mut view = build(shape.strides(steps), lowest);
    for (axis, _) in array
        .strides()
        .iter()
        .enumerate()
        .filter(|&(_, &stride)| stride < 0)
    {
        view.invert_axis(Axis(axis));
    }
    Ok(view)
}

fn convert_mut<T: Element>(array: Exclusive<'_>) -> Result<ArrayViewMutD<'_, T>, Error> {
    // SAFETY: the view reaches only our elements, which are aligned `T`s, and `Exclusive` means
    // that they are distinct and that nothing else reaches them. The rules in `shape.rs` keep every
    // offset within `isize`.
    convert(array.elements(), |shape, lowest| unsafe {
        ArrayViewMut::from_shape_ptr(shape, lowest)
    })
}

impl<'a> BufferRef<'a> {
    /// An `ndarray` view, if the elements are aligned and the strides are whole elements.
    pub fn as_ndarray<T: Element>(self) -> Result<ArrayViewD<'a, T>, Error> {
        // SAFETY: the view reaches only our elements, which are aligned `T`s that nothing writes
        // during `'a`. The rules in `shape.rs` keep every count and offset within `isize`.
        convert(self, |shape, lowest: *mut T| unsafe {
            ArrayView::from_shape_ptr(shape, lowest)
        })
    }
}

impl Buffer {
    /// An `ndarray` view, if the elements are aligned and the strides are whole elements.
    pub fn as_ndarray<T: Element>(&self) -> Result<ArrayViewD<'_, T>, Error> {
        BufferRef::from(self).as_ndarray()
    }

    /// A mutable `ndarray` view. Besides the errors of [`as_ndarray`](Self::as_ndarray), it fails
    /// if the buffer is shared, read-only or overlapping.
    pub fn as_ndarray_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        convert_mut(self.exclusive()?)
    }
}

impl BufferMut<'_> {
    /// An `ndarray` view, if the elements are aligned and the strides are whole elements.
    pub fn as_ndarray_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        convert_mut(self.exclusive())
    }
}
