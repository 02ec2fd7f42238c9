//! Buffers to and from vectors.

use super::copy::copy_elements;
use super::header::{Allocation, Draft, Elements, Storage};
use super::shape::{OwnAxes, check_fills};
use super::{Buffer, BufferRef, Element, Error, Handler, Order};
use std::alloc::Layout;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

impl Buffer {
    /// Takes over a vector's memory, in C order, with no copy. It keeps the vector's alignment.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self, Error> {
        check_fills(values.len(), shape, size_of::<T>())?;
        let mut draft = Draft::new(size_of::<Allocation>(), shape.len())?;
        draft.axes().set_contiguous(shape, size_of::<T>(), Order::C);
        let mut values = ManuallyDrop::new(values);
        // SAFETY: a vector's pointer is not null, and this is the layout of its block. The elements
        // fill the axes, and the block is now the buffer's alone.
        unsafe {
            let data = NonNull::new_unchecked(values.as_mut_ptr()).cast();
            let layout = Layout::array::<T>(values.capacity()).unwrap_unchecked();
            let handler = Handler::DEFAULT;
            draft.suffix().write(Allocation { layout, handler });
            Ok(draft.finish(Elements::new(data, T::DTYPE), Storage::Vec, None))
        }
    }

    /// The elements in C order. They are not copied if this is the only reference to a vector from
    /// [`from_vec`](Self::from_vec), and is contiguous from its start. An error gives the buffer back.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>, (Error, Self)> {
        self.take_vec()
            .map_or_else(|| self.to_vec(), Ok)
            .map_err(|error| (error, self))
    }

    /// After success, the caller drops the buffer with no other use.
    fn take_vec<T: Element>(&self) -> Option<Vec<T>> {
        let (owner, layout) = (self.owner(), self.allocation()?.layout);
        let elements = BufferRef::from(self).contiguous::<T>().ok()?;
        // SAFETY: we hold a reference to our owner. If it is the only one, we may change its header.
        // The block is the global allocator's, with the layout of a vector of `T`, and starts with
        // the elements. The buffer no longer frees it.
        unsafe {
            let is_ours = (owner.as_ref().storage, owner.as_ref().elements.data)
                == (Storage::Vec, elements.cast())
                && layout.align() == align_of::<T>()
                && layout.size().is_multiple_of(size_of::<T>())
                && !self.is_shared();
            is_ours.then(|| {
                Allocation::of(owner).as_mut().layout = Layout::new::<()>();
                Vec::from_raw_parts(
                    elements.cast().as_ptr(),
                    elements.len(),
                    layout.size() / size_of::<T>(),
                )
            })
        }
    }

    /// A copy of the elements in C order, whatever the strides and alignment.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>, Error> {
        let (source, mut values) = (BufferRef::from(self), Vec::<T>::new());
        source.typed::<T>()?;
        let bytes = self.len() * size_of::<T>();
        (values.try_reserve_exact(self.len())).or(Err(Error::OutOfMemory { bytes }))?;
        let elements = Elements::new(NonNull::from(values.spare_capacity_mut()).cast(), T::DTYPE);
        let mut axes = OwnAxes::new();
        // SAFETY: the axes are all set. They have the source's shape, and reach each place in the
        // vector once, so the copy sets every element.
        unsafe {
            axes.reset(self.ndim())?
                .set_contiguous(self.shape(), size_of::<T>(), Order::C);
            copy_elements(
                BufferRef {
                    elements,
                    axes: axes.get(),
                },
                source,
            );
            values.set_len(self.len());
        }
        Ok(values)
    }
}

/// Lets `?` pass on an error from [`Buffer::into_vec`].
impl From<(Error, Buffer)> for Error {
    fn from((error, _): (Error, Buffer)) -> Self {
        error
    }
}
