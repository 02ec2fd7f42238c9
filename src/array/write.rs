//! Writing elements. Every safe way to do so passes [`Buffer::exclusive`].

use super::header::Access;
use super::walk::Offsets;
use super::{Buffer, BufferRef, Element, Error};

/// Elements that are distinct and writable, and that nothing else reaches during `'a`.
pub(super) struct Exclusive<'a>(BufferRef<'a>);

impl<'a> Exclusive<'a> {
    /// # Safety
    /// The elements are distinct and writable, and nothing else reaches them during `'a`.
    #[inline]
    pub(super) unsafe fn new(elements: BufferRef<'a>) -> Self {
        Self(elements)
    }

    #[inline]
    pub(super) fn elements(self) -> BufferRef<'a> {
        self.0
    }

    #[inline]
    pub(super) fn get<T: Element>(self, index: &[usize]) -> Result<&'a mut T, Error> {
        let (data, offset) = (self.0.aligned::<T>()?, self.0.axes.offset_of(index)?);
        // SAFETY: the index is within the axes; the element is an aligned `T`, and ours alone.
        Ok(unsafe { data.byte_offset(offset).as_mut() })
    }

    #[inline]
    pub(super) fn iter<T: Element>(
        self,
    ) -> Result<impl ExactSizeIterator<Item = &'a mut T>, Error> {
        let data = self.0.aligned::<T>()?;
        // SAFETY: each offset is that of a different element, an aligned `T` that is ours alone.
        let element = move |offset| unsafe { data.byte_offset(offset).as_mut() };
        Ok(Offsets::<T>::new(self.0.axes).map(element))
    }

    #[inline]
    pub(super) fn into_slice<T: Element>(self) -> Result<&'a mut [T], Error> {
        // SAFETY: `contiguous` checked the type, alignment and order, and `Exclusive` means that
        // nothing else reaches the elements.
        Ok(unsafe { self.0.contiguous()?.as_mut() })
    }
}

impl Buffer {
    /// Whether the elements could be written if nothing shared them.
    #[inline]
    pub(super) fn check_writable(&self) -> Result<(), Error> {
        match self.elements().access {
            Access::ReadOnly => Err(Error::ReadOnly),
            Access::MayOverlap if self.axes().may_overlap(self.dtype().size()) => {
                Err(Error::Overlapping)
            }
            Access::MayOverlap | Access::Writable => Ok(()),
        }
    }

    /// The elements, if they are writable, distinct and not shared. They stay unshared while `self`
    /// is borrowed, because a new reference could only be made from this one.
    #[inline]
    pub(super) fn exclusive(&mut self) -> Result<Exclusive<'_>, Error> {
        self.check_writable()?;
        if !self.is_unique() {
            return Err(Error::Shared);
        }
        Ok(Exclusive(BufferRef::from(&*self)))
    }

    /// The element at `index`, unless the buffer is shared, read-only, overlapping or misaligned.
    #[inline]
    pub fn get_mut<T: Element>(&mut self, index: &[usize]) -> Result<&mut T, Error> {
        self.exclusive()?.get(index)
    }

    /// The elements in C order, unless the buffer is shared, read-only, overlapping or misaligned.
    #[inline]
    pub fn iter_mut<T: Element>(&mut self) -> Result<impl ExactSizeIterator<Item = &mut T>, Error> {
        self.exclusive()?.iter()
    }

    /// The elements, if they are aligned and contiguous in C order, and neither shared nor read-only.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        self.exclusive()?.into_slice()
    }
}
