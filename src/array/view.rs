//! Views: new headers over the same data.

use super::header::{Access, Draft, Elements, Storage};
use super::{Buffer, Error, Slice, slice};

impl Buffer {
    /// A view whose axis `i` is this buffer's axis `axes[i]`, or has length 1 where that is
    /// [`NEW_AXIS`](super::NEW_AXIS). An axis that is left out must have length 1.
    #[inline]
    pub fn permute(&self, axes: &[usize]) -> Result<Self, Error> {
        let mut draft = Draft::new(0, axes.len())?;
        self.axes().permute(axes, draft.axes())?;
        // SAFETY: the draft's axes are set, and reach the same elements as ours in another order.
        Ok(unsafe { self.view(draft, self.elements()) })
    }

    /// A view with the axes in reverse order.
    #[inline]
    pub fn transpose(&self) -> Result<Self, Error> {
        let mut draft = Draft::new(0, self.ndim())?;
        draft.axes().set_all(self.axes().iter().rev());
        // SAFETY: the draft's axes are set, and reach the same elements as ours in another order.
        Ok(unsafe { self.view(draft, self.elements()) })
    }

    /// A view of part of the buffer: one slice for each leading axis, and all of the rest.
    #[inline]
    pub fn slice(&self, slices: &[Slice]) -> Result<Self, Error> {
        let mut draft = Draft::new(0, slice::ndim_after(self.ndim(), slices)?)?;
        let offset = slice::apply(self.axes(), slices, draft.axes())?;
        let elements = self.elements();
        // SAFETY: `offset` is 0 or that of an element, and `apply` set axes that reach a subset of
        // our elements, each once.
        Ok(unsafe {
            self.view(
                draft,
                Elements {
                    data: elements.data.offset(offset),
                    ..elements
                },
            )
        })
    }

    /// A read-only view that repeats the elements to fill `shape`, by NumPy's rules.
    #[inline]
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self, Error> {
        let mut draft = Draft::new(0, shape.len())?;
        self.axes()
            .broadcast(shape, self.dtype().size(), draft.axes())?;
        // SAFETY: the draft's axes are set and reach only our elements. They may repeat one, so the
        // view is read-only.
        Ok(unsafe {
            self.view(
                draft,
                Elements {
                    access: Access::ReadOnly,
                    ..self.elements()
                },
            )
        })
    }

    /// A view with the same elements, in C order, and another shape, in which one length may be
    /// [`INFER`](super::INFER). If no strides can express it, the error is [`Error::NeedsCopy`].
    #[inline]
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        let mut draft = Draft::new(0, shape.len())?;
        self.axes()
            .reshape(shape, self.dtype().size(), draft.axes())?;
        // SAFETY: the draft's axes are set, and reach each of our elements once.
        Ok(unsafe { self.view(draft, self.elements()) })
    }

    /// A read-only view of the whole buffer.
    pub fn to_read_only(&self) -> Result<Self, Error> {
        let mut draft = Draft::new(0, self.ndim())?;
        draft.axes().set_all(self.axes().iter());
        // SAFETY: the draft's axes are a copy of ours.
        Ok(unsafe {
            self.view(
                draft,
                Elements {
                    access: Access::ReadOnly,
                    ..self.elements()
                },
            )
        })
    }

    /// # Safety
    /// The draft has no suffix. Its axes are set, keep the rules in `shape.rs`, and reach only our
    /// owner's elements from `elements.data`. `elements.access` is correct for those axes.
    #[inline]
    pub(super) unsafe fn view(&self, draft: Draft, elements: Elements) -> Self {
        let header = draft.finish(elements, Storage::View, Some(self.retain_owner()));
        // SAFETY: the draft's axes are set and reach only the owner's elements, as this function
        // requires. The reference from `retain_owner` keeps those alive.
        unsafe { Self::from_header(header) }
    }
}
