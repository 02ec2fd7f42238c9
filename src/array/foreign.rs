//! Buffers over memory that someone else allocated.

use super::header::{Access, Draft, Elements, MAX_PREFIX, PREFIX_ALIGN};
use super::shape::{Axes, check_fills, check_ndim, check_span, checked_len};
use super::{Buffer, DType, Element, Error, LongDouble, Order};
use std::ptr::NonNull;

/// A description of foreign memory that has been checked against the rules in `shape.rs`.
pub(super) struct Foreign<'a> {
    pub elements: Elements,
    shape: &'a [usize],
    strides: Option<&'a [isize]>,
}

impl<'a> Foreign<'a> {
    pub fn check(
        data: *mut u8,
        dtype: DType,
        shape: &'a [usize],
        strides: Option<&'a [isize]>,
        read_only: bool,
    ) -> Result<Self, Error> {
        check_ndim(shape.len())?;
        let len = checked_len(shape.iter().copied(), dtype.size())?;
        let mut access = Access::Writable;
        if let Some(strides) = strides {
            if strides.len() != shape.len() {
                return Err(Error::AxisCount {
                    given: strides.len(),
                    ndim: shape.len(),
                });
            }
            let axes = Axes { shape, strides };
            check_span(axes, dtype.size())?;
            if !read_only && axes.may_overlap(dtype.size()) {
                access = Access::MayOverlap;
            }
        }
        if read_only {
            access = Access::ReadOnly;
        }
        let data = match NonNull::new(data) {
            Some(data) => data,
            None if len == 0 => NonNull::<LongDouble>::dangling().cast(),
            None => return Err(Error::Null { what: "the data" }),
        };
        Ok(Self {
            elements: Elements {
                data,
                dtype,
                access,
            },
            shape,
            strides,
        })
    }

    /// A draft header with these axes set, and `suffix` bytes of room after them.
    pub fn draft(&self, suffix: usize) -> Result<Draft, Error> {
        let mut draft = Draft::new(suffix, self.shape.len())?;
        match self.strides {
            Some(strides) => draft.axes().set_all(
                Axes {
                    shape: self.shape,
                    strides,
                }
                .iter(),
            ),
            None => draft
                .axes()
                .set_contiguous(self.shape, self.elements.dtype.size(), Order::C),
        }
        Ok(draft)
    }

    /// # Safety
    /// As for [`Buffer::from_raw_parts`].
    pub unsafe fn wrap<F: FnOnce() + Send + 'static>(&self, deleter: F) -> Result<Buffer, Error> {
        // SAFETY: each suffix is sized for the deleter that goes in it, which is boxed if it is too
        // large or too aligned. `draft` sets the axes. This function requires valid elements.
        unsafe {
            Ok(Buffer::from_header(
                if size_of::<F>() <= MAX_PREFIX && align_of::<F>() <= PREFIX_ALIGN {
                    self.draft(size_of::<F>())?
                        .finish_foreign(self.elements, deleter)
                } else {
                    self.draft(size_of::<Box<F>>())?
                        .finish_foreign(self.elements, Box::new(deleter))
                },
            ))
        }
    }
}

impl Buffer {
    /// Takes over a vector's memory, in C order, with no copy. It keeps the vector's alignment.
    pub fn from_vec<T: Element>(shape: &[usize], mut values: Vec<T>) -> Result<Self, Error> {
        check_fills(values.len(), shape, size_of::<T>())?;
        let data = values.as_mut_ptr().cast();
        // SAFETY: the elements fill the shape, and nothing else reaches them until the vector is dropped.
        unsafe { Self::from_raw_parts(data, T::DTYPE, shape, None, false, move || drop(values)) }
    }

    /// Wraps foreign memory. `data` is the element whose indices are all 0; it need not be aligned,
    /// and may be null if there are no elements. `strides` count bytes; `None` means C order.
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
        let foreign = Foreign::check(data, dtype, shape, strides, read_only)?;
        // SAFETY: `wrap` has the same requirements as this function: the elements stay valid until
        // `deleter` is called.
        unsafe { foreign.wrap(deleter) }
    }
}
