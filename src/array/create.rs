//! New buffers, with data from the heap or from a handler.

use super::header::{Allocation, Draft, Elements, MAX_PREFIX, PREFIX_ALIGN, Storage};
use super::shape::{check_fills, check_ndim, checked_len};
use super::{Buffer, DType, Element, Error, Handler, Order};
use crate::entry;
use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::slice;

/// Chooses a new buffer's handler, order and alignment. Start from [`Buffer::options`].
///
/// ```
/// use ndalloc::array::{Buffer, DType, Order};
///
/// let matrix = Buffer::options().order(Order::F).align(4096).zeros(&[3, 2], DType::Float64)?;
/// assert_eq!(matrix.strides(), [8, 24]);
/// assert_eq!(matrix.data().addr() % 4096, 0);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options<'a> {
    handler: Option<&'a Handler>,
    pub(super) order: Order,
    align: usize,
}

impl Buffer {
    /// The default options: this thread's handler and C order. Data of 64 bytes or more is aligned
    /// to 64, and smaller data to 16.
    #[inline]
    pub const fn options() -> Options<'static> {
        Options {
            handler: None,
            order: Order::C,
            align: 1,
        }
    }

    /// A buffer of zeros.
    #[inline]
    pub fn zeros(shape: &[usize], dtype: DType) -> Result<Self, Error> {
        Self::options().zeros(shape, dtype)
    }

    /// A buffer with `value` in every element.
    #[inline]
    pub fn full<T: Element>(shape: &[usize], value: T) -> Result<Self, Error> {
        Self::options().full(shape, value)
    }

    /// A buffer with a copy of `values`, in C order.
    #[inline]
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self, Error> {
        Self::options().copy_slice(shape, values)
    }

    /// A 0-d buffer with a copy of `value`. It is one block of the heap, whatever the thread's handler.
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Result<Self, Error> {
        let options = Self::options().handler(&Handler::DEFAULT);
        let buffer = options.allocate(&[], T::DTYPE, false)?;
        // SAFETY: the data is new, aligned for `T`, and has room for one element.
        unsafe { buffer.data().cast::<T>().write(value) };
        Ok(buffer)
    }
}

impl Options<'_> {
    /// Takes the data from `handler`, not from the thread's.
    #[inline]
    pub const fn handler(self, handler: &Handler) -> Options<'_> {
        Options {
            handler: Some(handler),
            order: self.order,
            align: self.align,
        }
    }

    /// Lays the elements out in `order`.
    #[inline]
    pub const fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Aligns the data to at least `align` bytes, a power of two.
    #[inline]
    pub const fn align(self, align: usize) -> Self {
        Self { align, ..self }
    }

    /// A buffer of zeros.
    #[inline(always)]
    pub fn zeros(self, shape: &[usize], dtype: DType) -> Result<Buffer, Error> {
        self.allocate(shape, dtype, true)
    }

    /// A buffer with `value` in every element.
    #[inline]
    pub fn full<T: Element>(self, shape: &[usize], value: T) -> Result<Buffer, Error> {
        // SAFETY: the data is new, contiguous, aligned and on the host, and all of it is set.
        unsafe {
            self.filled(shape, T::DTYPE, |buffer| {
                slice::from_raw_parts_mut(buffer.data().cast(), buffer.len())
                    .fill(MaybeUninit::new(value));
            })
        }
    }

    /// A buffer with a copy of `values`, which are in the order that was chosen.
    #[inline]
    pub fn copy_slice<T: Element>(self, shape: &[usize], values: &[T]) -> Result<Buffer, Error> {
        check_fills(values.len(), shape, size_of::<T>())?;
        // SAFETY: `check_fills` showed that `values` has as many elements as the new buffer.
        unsafe { self.uninit(shape, T::DTYPE)?.load(values.as_ptr().cast()) }
    }

    /// A buffer whose elements are not set, like NumPy's `empty`.
    ///
    /// # Safety
    /// Write an element, through [`Buffer::data`], before anything reads it or refers to it.
    #[inline(always)]
    pub unsafe fn uninit(self, shape: &[usize], dtype: DType) -> Result<Buffer, Error> {
        self.allocate(shape, dtype, false)
    }

    /// Unless `zeroed`, the caller sets the elements before safe code sees the buffer.
    #[inline(always)]
    fn allocate(self, shape: &[usize], dtype: DType, zeroed: bool) -> Result<Buffer, Error> {
        check_ndim(shape.len())?;
        if !self.align.is_power_of_two() {
            return Err(Error::BadAlignment { align: self.align });
        }
        let bytes = checked_len(shape.iter().copied(), dtype.size())? * dtype.size();
        let default = self
            .handler
            .map_or_else(Handler::current_is_default, Handler::is_default);
        let fits = default && bytes <= MAX_PREFIX && self.align <= PREFIX_ALIGN;
        let Some(draft) = fits.then(|| Draft::inline(bytes, shape.len())).flatten() else {
            // Copying the options here lets the inline path above keep them in registers.
            return Self { ..self }.allocate_apart(shape, dtype, bytes, zeroed);
        };
        let mut draft = draft?;
        if zeroed {
            draft.zero_prefix();
        }
        draft.axes().set_contiguous(shape, dtype.size(), self.order);
        let elements = Elements::new(draft.prefix(), dtype);
        // SAFETY: the axes were just set, and reach only the `bytes` of data in the prefix.
        Ok(unsafe { draft.finish(elements, Storage::Inline, None) })
    }

    #[inline]
    pub(super) fn chosen_handler(self) -> Handler {
        self.handler.map_or_else(Handler::current, Handler::clone)
    }

    /// A buffer whose `bytes` of data are not in the header's block.
    #[inline(never)]
    fn allocate_apart(
        self,
        shape: &[usize],
        dtype: DType,
        bytes: usize,
        zeroed: bool,
    ) -> Result<Buffer, Error> {
        // A handler need not accept a size of 0.
        let layout =
            Layout::from_size_align(bytes.max(1), entry::array_align(bytes).max(self.align))
                .or(Err(Error::OutOfMemory { bytes }))?;
        let mut draft = Draft::new(size_of::<Allocation>(), shape.len())?;
        draft.axes().set_contiguous(shape, dtype.size(), self.order);
        let handler = self.chosen_handler();
        let device = handler.device();
        // SAFETY: the size is not 0. The suffix was made for an `Allocation`, and the axes are set and
        // reach only its block.
        let buffer = unsafe {
            let data = handler.allocate(layout, zeroed && device.is_host_accessible());
            let data = NonNull::new(data).ok_or(Error::OutOfMemory { bytes })?;
            let elements = Elements {
                device,
                ..Elements::new(data, dtype)
            };
            draft.suffix().write(Allocation { layout, handler });
            draft.finish(elements, Storage::Separate, None)
        };
        let align = dtype.align().max(self.align);
        if buffer.data().addr() & (align - 1) != 0 {
            return Err(Error::Misaligned { align });
        }
        if zeroed && !device.is_host_accessible() && bytes > 0 {
            // SAFETY: the data is new, and is `bytes` of the driver's device.
            unsafe { buffer.driver()?.zero(buffer.data(), bytes) }
                .map_err(|code| Error::Driver { code })?;
        }
        Ok(buffer)
    }
}
