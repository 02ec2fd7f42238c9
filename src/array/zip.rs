//! Combining two arrays element by element.

use super::walk::for_each_plane;
use super::{Buffer, BufferMut, BufferRef, Element, Error, MAX_DIMS, Order};
use smallvec::SmallVec;

impl Buffer {
    /// A new buffer of `f(a, b)` for each pair of elements, which are visited in no fixed order. The
    /// two arrays are broadcast together. The result is in Fortran order if this buffer is.
    ///
    /// ```
    /// use ndalloc::array::Buffer;
    ///
    /// let (column, row) = (Buffer::from_slice(&[2, 1], &[10, 20])?, Buffer::from_slice(&[2], &[1, 2])?);
    /// assert_eq!(column.zip_map(&row, |a: i32, b: i32| a + b)?.as_slice::<i32>()?, [11, 12, 21, 22]);
    /// # Ok::<(), ndalloc::array::Error>(())
    /// ```
    #[inline]
    pub fn zip_map<'b, A: Element, B: Element, R: Element>(
        &self,
        other: impl Into<BufferRef<'b>>,
        mut f: impl FnMut(A, B) -> R,
    ) -> Result<Self, Error> {
        let (a, b) = (BufferRef::from(self), other.into());
        let (longer, shorter) = if a.shape().len() < b.shape().len() {
            (b, a)
        } else {
            (a, b)
        };
        let mut shape = SmallVec::<[usize; MAX_DIMS]>::new();
        shape.extend_from_slice(longer.shape());
        for (len, &other) in shape.iter_mut().rev().zip(shorter.shape().iter().rev()) {
            *len = if *len == 1 { other } else { *len };
        }
        a.check_source(A::DTYPE, &shape)?;
        b.check_source(B::DTYPE, &shape)?;

        let is_fortran = !self.is_contiguous(Order::C) && self.is_contiguous(Order::F);
        let options = Self::options().order(if is_fortran { Order::F } else { Order::C });
        // SAFETY: the walk gives each element of the new buffer once, with one of each source. Those
        // are on the host and of the types read, as `check_source` showed.
        unsafe {
            options.filled(&shape, R::DTYPE, |result| {
                let arrays = [BufferRef::from(result).parts(), a.parts(), b.parts()];
                for_each_plane(arrays, &mut |plane| {
                    plane.for_each(
                        [size_of::<R>(), size_of::<A>(), size_of::<B>()],
                        |[to, a, b]| {
                            let (a, b) = (a.cast::<A>(), b.cast::<B>());
                            to.cast::<R>()
                                .write(f(a.read_unaligned(), b.read_unaligned()));
                        },
                    );
                });
            })
        }
    }
}

impl BufferMut<'_> {
    /// Sets each element `a` to `f(a, b)`, in no fixed order, where `b` is from `source`. That is
    /// broadcast to this view's shape.
    #[inline]
    pub fn zip_assign<'b, A: Element, B: Element>(
        &mut self,
        source: impl Into<BufferRef<'b>>,
        mut f: impl FnMut(A, B) -> A,
    ) -> Result<(), Error> {
        let (target, source) = (BufferRef::from(&*self), source.into());
        target.typed::<A>()?;
        source.check_source(B::DTYPE, target.shape())?;
        for_each_plane([target.parts(), source.parts()], &mut |plane| {
            // SAFETY: these are elements on the host, of the types checked above. Ours are distinct
            // and writable, and nothing else reaches them.
            plane.for_each([size_of::<A>(), size_of::<B>()], |[a, b]| unsafe {
                let (a, b) = (a.cast::<A>(), b.cast::<B>());
                a.write_unaligned(f(a.read_unaligned(), b.read_unaligned()));
            });
        });
        Ok(())
    }
}
