//! Views: new headers over the same data.

use super::header::{Access, Draft, Elements, Storage};
use super::shape::{Axes, NewAxes, checked_len};
use super::{Buffer, DType, Device, Error, Slice, slice};

impl Buffer {
    /// A view whose axis `i` is this buffer's axis `axes[i]`, or has length 1 where that is
    /// [`NEW_AXIS`](super::NEW_AXIS). An axis that is left out must have length 1.
    #[inline]
    pub fn permute(&self, axes: &[usize]) -> Result<Self, Error> {
        // SAFETY: the new axes reach the same elements as ours, in another order.
        unsafe { self.view(axes.len(), |new, _| self.axes().permute(axes, new)) }
    }

    /// A view with the axes in reverse order.
    #[inline]
    pub fn transpose(&self) -> Result<Self, Error> {
        // SAFETY: the new axes reach the same elements as ours, in another order.
        unsafe {
            self.view(self.ndim(), |mut new, _| {
                new.set_all(self.axes().iter().rev());
                Ok(())
            })
        }
    }

    /// A view of part of the buffer: one slice for each leading axis, and all of the rest.
    #[inline]
    pub fn slice(&self, slices: &[Slice]) -> Result<Self, Error> {
        // SAFETY: the offset is 0 or that of an element, and `apply` sets axes that reach a subset of
        // our elements, each once.
        unsafe {
            self.view(slice::ndim_after(self.ndim(), slices)?, |new, elements| {
                elements.data = elements
                    .data
                    .offset(slice::apply(self.axes(), slices, new)?);
                Ok(())
            })
        }
    }

    /// A read-only view that repeats the elements to fill `shape`, by NumPy's rules.
    #[inline]
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self, Error> {
        // SAFETY: the new axes reach only our elements. They may repeat one, so the view is read-only.
        unsafe {
            self.view(shape.len(), |mut new, elements| {
                checked_len(shape.iter().copied(), self.dtype().size())?;
                self.axes().check_broadcast(shape)?;
                let strides = (0..shape.len())
                    .rev()
                    .map(|axis| self.axes().broadcast_stride(axis));
                new.set_all(shape.iter().copied().zip(strides));
                elements.access = Access::ReadOnly;
                Ok(())
            })
        }
    }

    /// A view with the same elements, in C order, and another shape, in which one length may be
    /// [`INFER`](super::INFER). If no strides can express it, the error is [`Error::NeedsCopy`].
    #[inline]
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        // SAFETY: the new axes reach each of our elements once.
        unsafe {
            self.view(shape.len(), |new, _| {
                self.axes().reshape(shape, self.dtype().size(), new)
            })
        }
    }

    /// A view of the same bytes as another type, like NumPy's `view`. If the size of an element changes,
    /// so does the length of the last axis, which must be contiguous.
    ///
    /// A bool must be 0 or 1. So no other type can be viewed as bool, and a view of bools as another
    /// type is read-only.
    pub fn view_as(&self, dtype: DType) -> Result<Self, Error> {
        // SAFETY: the new axes reach the same bytes as ours, and overlap only if ours do. Any bytes
        // are a valid element of every type but bool.
        unsafe {
            self.view(self.ndim(), |new, elements| {
                match (self.dtype(), dtype) {
                    (DType::Bool, DType::Bool) => {}
                    (DType::Bool, _) => elements.access = Access::ReadOnly,
                    (actual, DType::Bool) => return Err(Error::ViewAsBool { actual }),
                    _ => {}
                }
                elements.dtype = dtype;
                self.axes().retype(self.dtype(), dtype, new)
            })
        }
    }

    /// A read-only view of the whole buffer.
    pub fn to_read_only(&self) -> Result<Self, Error> {
        let mut elements = self.elements();
        elements.access = Access::ReadOnly;
        // SAFETY: these are our own axes and elements, which it is always right not to write.
        unsafe { self.view_of(elements, self.axes()) }
    }

    /// A view that says that the data is on `device`. Nothing moves. Use it to mark memory that you
    /// wrapped, or to pass pinned memory to a consumer that accepts only the CPU's.
    ///
    /// It fails if the CPU cannot reach this buffer, as the view might then claim that it can.
    ///
    /// # Safety
    /// If the CPU cannot reach `device`, the data really is on it: a driver may be given its address.
    pub unsafe fn with_device(&self, device: Device) -> Result<Self, Error> {
        self.device().check_host_accessible()?;
        let mut elements = self.elements();
        elements.device = device;
        // SAFETY: these are our own axes and elements, and the caller answers for the device.
        unsafe { self.view_of(elements, self.axes()) }
    }

    /// # Safety
    /// Both are as [`Draft::finish`] requires, within our owner's data.
    pub(super) unsafe fn view_of(&self, given: Elements, axes: Axes<'_>) -> Result<Self, Error> {
        // SAFETY: the view gets exactly those that the caller answers for.
        unsafe {
            self.view(axes.shape.len(), |mut new, elements| {
                new.set_all(axes.iter());
                *elements = given;
                Ok(())
            })
        }
    }

    /// A view with `ndim` axes. `set` is given those, and a copy of our elements to change.
    ///
    /// # Safety
    /// Unless `set` fails, it leaves both as [`Draft::finish`] requires, within our owner's data.
    #[inline(always)]
    unsafe fn view(
        &self,
        ndim: usize,
        set: impl FnOnce(NewAxes<'_>, &mut Elements) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let (mut draft, mut elements) = (Draft::new(0, ndim)?, self.elements());
        set(draft.axes(), &mut elements)?;
        self.owner_header().count.retain();
        // SAFETY: the axes reach only the owner's elements, which the new reference keeps alive.
        Ok(unsafe { draft.finish(elements, Storage::View, Some(self.owner())) })
    }
}
