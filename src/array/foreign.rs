//! Buffers over memory that someone else allocated.

use super::header::{Access, Draft, Elements, MAX_PREFIX};
use super::shape::{Axes, OwnAxes, check_span, checked_len};
use super::{Buffer, DType, Error, LongDouble, Order};
use std::ptr::NonNull;

/// Checks a description of foreign memory against the rules in `shape.rs`, and sets `axes` from it.
pub(super) fn check(
    data: *mut u8,
    dtype: DType,
    shape: &[usize],
    strides: Option<&[isize]>,
    read_only: bool,
    axes: &mut OwnAxes,
) -> Result<Elements, Error> {
    let (ndim, given) = (shape.len(), strides.map_or(shape.len(), <[_]>::len));
    let len = checked_len(shape.iter().copied(), dtype.size())?;
    if given != ndim {
        return Err(Error::AxisCount { given, ndim });
    }
    // SAFETY: either arm sets every axis.
    let mut new = unsafe { axes.reset(ndim) }?;
    match strides {
        Some(strides) => new.set_all(Axes { shape, strides }.iter()),
        None => new.set_contiguous(shape, dtype.size(), Order::C),
    }
    check_span(axes.get(), dtype.size())?;
    let nowhere = (len == 0).then(|| NonNull::<LongDouble>::dangling().cast());
    let data = NonNull::new(data).or(nowhere);
    let mut elements = Elements::new(data.ok_or(Error::Null { what: "the data" })?, dtype);
    if read_only {
        elements.access = Access::ReadOnly;
    } else if strides.is_some() && axes.get().may_overlap(dtype.size()) {
        elements.access = Access::MayOverlap;
    }
    Ok(elements)
}

impl Buffer {
    /// Wraps foreign memory. `data` is the element whose indices are all 0; it need not be aligned,
    /// and may be null if there are no elements. `strides` count bytes; `None` means C order.
    ///
    /// For memory on a device, keep only the result of [`with_device`](Self::with_device).
    ///
    /// `deleter` is called once, by the thread that drops the last reference; if it panics, the
    /// program aborts. After an error it is dropped without being called.
    ///
    /// # Safety
    /// Until `deleter` is called:
    /// - every index leads to an initialised element (a bool is 0 or 1), all in one allocation,
    ///   which can be written unless `read_only`;
    /// - nothing else writes an element while it is read or borrowed through the buffer, nor reads
    ///   one while it is mutably borrowed.
    pub unsafe fn from_raw_parts(
        data: *mut u8,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[isize]>,
        read_only: bool,
        deleter: impl FnOnce() + Send + 'static,
    ) -> Result<Self, Error> {
        let mut axes = OwnAxes::new();
        let elements = check(data, dtype, shape, strides, read_only, &mut axes)?;
        // SAFETY: the axes were just checked, and the elements stay valid until `deleter` is called.
        unsafe {
            if size_of_val(&deleter) <= MAX_PREFIX && align_of_val(&deleter) <= align_of::<usize>()
            {
                Draft::foreign(elements, axes.get(), deleter)
            } else {
                Draft::foreign(elements, axes.get(), Box::new(deleter))
            }
        }
    }
}
