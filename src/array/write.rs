//! Writing elements. Every safe way to do so passes [`Buffer::exclusive`].

use super::header::Access;
use super::walk::Offsets;
use super::{Buffer, BufferRef, Element, Error};

impl Buffer {
    /// Whether the elements could be written if nothing shared them.
    #[inline]
    pub(super) fn check_writable(&self) -> Result<(), Error> {
        match self.header().access {
            Access::ReadOnly => Err(Error::ReadOnly),
            Access::MayOverlap if self.axes().may_overlap(self.dtype().size()) => {
                Err(Error::Overlapping)
            }
            Access::MayOverlap | Access::Writable => Ok(()),
        }
    }

    /// The elements, if they are writable, distinct, and out of all others' reach while `self` is
    /// borrowed: a new reference could only be made from this one.
    #[inline]
    pub(super) fn exclusive(&mut self) -> Result<BufferRef<'_>, Error> {
        self.check_writable()?;
        if !self.is_unique() {
            return Err(Error::Shared);
        }
        Ok(BufferRef::from(&*self))
    }

    /// The element at `index`, unless the buffer is shared, read-only, overlapping or misaligned.
    #[inline]
    pub fn get_mut<T: Element>(&mut self, index: &[usize]) -> Result<&mut T, Error> {
        let array = self.exclusive()?;
        let (data, offset) = (array.aligned::<T>()?, array.axes.offset_of(index)?);
        // SAFETY: the index is within the axes; the element is an aligned `T`, and ours alone.
        Ok(unsafe { data.byte_offset(offset).as_mut() })
    }

    /// The elements in C order, unless the buffer is shared, read-only, overlapping or misaligned.
    #[inline]
    pub fn iter_mut<T: Element>(&mut self) -> Result<impl ExactSizeIterator<Item = &mut T>, Error> {
        let array = self.exclusive()?;
        let data = array.aligned::<T>()?;
        // SAFETY: each offset is that of a different element, an aligned `T` that is ours alone.
        Ok(
            Offsets::new(array.axes)
                .map(move |offset| unsafe { data.byte_offset(offset).as_mut() }),
        )
    }

    /// The elements, if they are aligned and contiguous in C order, and neither shared nor read-only.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        let mut elements = self.exclusive()?.contiguous()?;
        // SAFETY: these are our elements, and ours alone.
        Ok(unsafe { elements.as_mut() })
    }
}
