//! Copies: between any two layouts, and between the host and a device.

use super::header::Elements;
use super::walk::for_each_plane;
use super::{Buffer, BufferRef, DType, Device, Direction, Driver, Error, Handler, Options};

/// In a row with fewer bytes, a loop is faster than a call to `memcpy`.
const MEMCPY_FROM: usize = 128;

/// # Safety
/// Both are on the host and have one type, and `from` can be broadcast to `to`. The elements of `to`
/// are distinct and writable, and nothing else reaches them.
pub(super) unsafe fn copy_elements(to: BufferRef<'_>, from: BufferRef<'_>) {
    let size = to.dtype().size();
    // SAFETY: the walk gives only the addresses of elements, and the two arrays share none.
    for_each_plane([to.parts(), from.parts()], &mut |plane| unsafe {
        let row_bytes = plane.row.len * size;
        if plane.row.strides == [size as isize; 2] && row_bytes >= MEMCPY_FROM {
            return plane
                .row_starts()
                .for_each(|[to, from]| to.copy_from_nonoverlapping(from, row_bytes));
        }
        macro_rules! by_size {
            ($($size:literal)*) => {
                match size {
                    $($size => plane.for_each([$size; 2], |[to, from]| to.copy_from_nonoverlapping(from, $size)),)*
                    _ => unreachable!("no element has {size} bytes"),
                }
            };
        }
        by_size!(1 2 4 8 16 32);
    });
}

impl Options<'_> {
    /// A buffer with a copy of `source`'s elements. Either may be on a device that has a [`Driver`].
    ///
    /// If `source` is on such a device and not contiguous, all the bytes from its lowest element to
    /// its highest go through the host.
    pub fn copy(self, source: &Buffer) -> Result<Buffer, Error> {
        let device = source.device();
        if device.is_host_accessible() || source.is_empty() {
            return self.copy_from_host(source.into());
        }
        let handler = self.chosen_handler();
        let driver = source.driver().or_else(|_| handler.driver(device))?;
        let is_direct = handler.device() == device || handler.device().is_host_accessible();
        // SAFETY: each new buffer is contiguous, and is filled at once with as many bytes of the
        // source. `staged` holds the source's whole span, so its axes reach only staged bytes.
        unsafe {
            if is_direct && source.is_contiguous(self.order) {
                let copy = self.uninit(source.shape(), source.dtype())?;
                let direction = match handler.device() == device {
                    true => Direction::OnDevice,
                    false => Direction::ToHost,
                };
                return copy.receive(driver, source.data(), direction);
            }
            let (below, bytes) = source.axes().span(source.dtype().size());
            let host = Buffer::options().handler(&Handler::DEFAULT);
            let staged = host.uninit(&[bytes], DType::UInt8)?;
            let staged = staged.receive(driver, source.data().sub(below), Direction::ToHost)?;
            let elements = Elements {
                data: staged.elements().data.add(below),
                device: Device::CPU,
                ..source.elements()
            };
            self.copy_from_host(BufferRef {
                elements,
                axes: source.axes(),
            })
        }
    }

    /// `source` is on the host, or empty.
    fn copy_from_host(self, source: BufferRef<'_>) -> Result<Buffer, Error> {
        let (shape, dtype) = (source.shape(), source.dtype());
        // SAFETY: the new buffer has the source's shape and type, and either call sets all of it.
        unsafe {
            if source.axes.is_contiguous(dtype.size(), self.order) {
                return self.uninit(shape, dtype)?.load(source.data());
            }
            self.filled(shape, dtype, |copy| copy_elements(copy.into(), source))
        }
    }

    /// A new buffer that `fill` writes on the host. For a device, it is then copied there.
    ///
    /// # Safety
    /// `fill` sets every element of the contiguous buffer that it is given.
    #[inline(always)]
    pub(super) unsafe fn filled(
        self,
        shape: &[usize],
        dtype: DType,
        fill: impl FnOnce(&Buffer),
    ) -> Result<Buffer, Error> {
        // SAFETY: `fill` sets one of the two buffers, and `load` sets the other from it.
        unsafe {
            let buffer = self.uninit(shape, dtype)?;
            if buffer.device().is_host_accessible() {
                fill(&buffer);
                return Ok(buffer);
            }
            let staged = self.handler(&Handler::DEFAULT).uninit(shape, dtype)?;
            fill(&staged);
            buffer.load(staged.data())
        }
    }
}

impl Buffer {
    /// A new, writable buffer with the same elements in C order, from this thread's handler.
    pub fn copy(&self) -> Result<Self, Error> {
        Self::options().copy(self)
    }

    /// The driver of the handler that the data came from.
    pub(super) fn driver(&self) -> Result<&dyn Driver, Error> {
        let handler = self.allocation().map(|allocation| &allocation.handler);
        handler.unwrap_or(&Handler::DEFAULT).driver(self.device())
    }

    /// Sets the elements from as many on the host.
    ///
    /// # Safety
    /// The buffer is new, and `from` has its elements in the same order.
    #[inline]
    pub(super) unsafe fn load(self, from: *const u8) -> Result<Self, Error> {
        // SAFETY: both sides have this many bytes, and nothing else reaches a new buffer.
        unsafe {
            if !self.device().is_host_accessible() {
                return self
                    .clone()
                    .receive(self.driver()?, from, Direction::ToDevice);
            }
            self.data()
                .copy_from_nonoverlapping(from, self.len() * self.dtype().size());
        }
        Ok(self)
    }

    /// # Safety
    /// As for [`load`](Self::load), with the two on the sides of `driver` that `direction` names.
    unsafe fn receive(
        self,
        driver: &dyn Driver,
        from: *const u8,
        direction: Direction,
    ) -> Result<Self, Error> {
        if let bytes @ 1.. = self.len() * self.dtype().size() {
            // SAFETY: both sides have `bytes` bytes, and nothing else reaches a new buffer.
            unsafe { driver.copy(self.data(), from, bytes, direction) }
                .map_err(|code| Error::Driver { code })?;
        }
        Ok(self)
    }
}

impl BufferRef<'_> {
    /// A new, writable buffer with the same elements in C order, from this thread's handler. The
    /// elements must be on the host.
    pub fn copy(self) -> Result<Buffer, Error> {
        self.elements.device.check_host_accessible()?;
        Buffer::options().copy_from_host(self)
    }
}
