//! [`Buffer`], and the getters that read only its header.

use super::header::{Access, Allocation, Elements, Header, Storage};
use super::shape::Axes;
use super::{BufferRef, DType, Device, Order};
use std::fmt;
use std::ptr::NonNull;

/// A reference-counted n-dimensional array: one pointer, cheap to clone and to view.
///
/// Any holder can read the elements. Writing needs the only reference to the data.
///
/// ```
/// use ndalloc::array::Buffer;
///
/// let mut matrix = Buffer::from_slice(&[2, 2], &[1, 2, 3, 4])?;
/// *matrix.get_mut(&[0, 1])? = 20;
/// let turned = matrix.transpose()?;
/// assert_eq!(turned.get::<i32>(&[1, 0])?, 20);
/// assert!(matrix.is_shared());
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
// Always: the header's count includes this handle, its axes keep the rules in `shape.rs`, and every
// in-bounds index reaches an element that lives as long as the header.
pub struct Buffer(NonNull<Header>);

// SAFETY: the count is atomic, and handlers and deleters must be `Send`.
unsafe impl Send for Buffer {}
// SAFETY: the rest of the header never changes, and `&Buffer` can only read the elements.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    /// The caller passes on one counted reference to `header`, which meets the invariant stated on
    /// `Buffer`.
    #[inline]
    pub(super) unsafe fn from_header(header: NonNull<Header>) -> Self {
        Self(header)
    }

    #[inline]
    pub(super) fn header_ptr(&self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: this handle's counted reference keeps the header alive.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn axes(&self) -> Axes<'_> {
        // SAFETY: a `Buffer`'s axes are always set, and this handle keeps the header alive.
        unsafe { Header::axes(self.0) }
    }

    #[inline]
    pub(super) fn elements(&self) -> Elements {
        self.header().elements
    }

    /// The header that owns the data. It lives at least as long as ours.
    #[inline]
    pub(super) fn owner(&self) -> NonNull<Header> {
        self.header().owner.unwrap_or(self.0)
    }

    #[inline]
    pub(super) fn owner_header(&self) -> &Header {
        // SAFETY: it is our own header, or the one that our header holds a reference to.
        unsafe { self.owner().as_ref() }
    }

    /// The data's block, if it has its own and this copy of the library made it.
    #[inline]
    pub(super) fn allocation(&self) -> Option<&Allocation> {
        let owner = self.owner_header();
        let is_apart = owner.is_own() && matches!(owner.storage, Storage::Separate | Storage::Vec);
        // SAFETY: the owner is of a kind that has an allocation, and lives as long as `self`.
        is_apart.then(|| unsafe { Allocation::of(self.owner()).as_ref() })
    }

    /// Where the data is.
    #[inline]
    pub fn device(&self) -> Device {
        self.elements().device
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.elements().dtype
    }

    /// The number of axes.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.header().ndim.into()
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.axes().shape
    }

    /// The distance in bytes from one element to the next along each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        self.axes().strides
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.axes().len()
    }

    /// Whether some axis has length 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.axes().is_empty()
    }

    /// The address of the element whose indices are all 0. It is never null. It is an address on
    /// the buffer's [`device`](Self::device), which the CPU may be unable to read.
    ///
    /// Unsafe code may write through it if the buffer is not read-only, nothing else uses those
    /// elements meanwhile, and no slice of them or reference to them is alive.
    #[inline]
    pub fn data(&self) -> *mut u8 {
        self.elements().data.as_ptr()
    }

    /// Whether the elements lie in `order` with no gaps.
    #[inline]
    pub fn is_contiguous(&self, order: Order) -> bool {
        self.axes().is_contiguous(self.dtype().size(), order)
    }

    /// Whether writing is forbidden even if the buffer is not shared.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.elements().access == Access::ReadOnly
    }

    /// Whether something else also holds the data: a clone, a view, an export, or the buffer that
    /// this one is a view of.
    #[inline]
    pub fn is_shared(&self) -> bool {
        if !self.is_unique() {
            return true;
        }
        self.header().count.note_unique();
        self.owner_header().count.note_unique();
        false
    }

    /// Whether this handle is the only reference to the data.
    #[inline]
    pub(super) fn is_unique(&self) -> bool {
        // Check our own count first. While it is above 1, a clone of this handle could make a view,
        // which raises the owner's count.
        self.header().count.is_unique() && self.owner_header().count.is_unique()
    }
}

/// Another reference to the same data. [`Buffer::copy`] copies it.
impl Clone for Buffer {
    #[inline]
    fn clone(&self) -> Self {
        self.header().count.retain();
        Self(self.0)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this handle holds one reference, and is not used again.
        unsafe { Header::release(self.0) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BufferRef::from(self).describe("Buffer", f)
    }
}
