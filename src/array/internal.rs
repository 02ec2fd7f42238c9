//! What the libraries in `ffi/` need to hand buffers and handlers to other languages.
//! Any of it may change in any release.

use super::count::Count;
use super::header::{Access, Allocation, Draft, Elements, Header, Storage};
use super::raw_handler::note_use;
use super::{Buffer, DType, Handler};
use crate::entry::PastLimits;
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

/// Room for the header of [`Buffer::scalar_in`]: 64 bytes, aligned to 8.
pub type ScalarHeader = MaybeUninit<[u64; 8]>;

const _: () = assert!(size_of::<Header>() <= size_of::<ScalarHeader>());

#[doc(hidden)]
impl Buffer {
    /// This reference as one opaque pointer, which any copy of the library can use and release.
    #[inline]
    pub fn into_ptr(self) -> NonNull<c_void> {
        ManuallyDrop::new(self).header_ptr().cast()
    }

    /// Takes a reference back. Wrap the result in `ManuallyDrop` to borrow it.
    ///
    /// # Safety
    /// `pointer` came from [`into_ptr`](Self::into_ptr), and its reference passes to the result.
    #[inline]
    pub unsafe fn from_ptr(pointer: NonNull<c_void>) -> Self {
        // SAFETY: `pointer` is a buffer's header from `into_ptr`, and the caller passes on its
        // reference.
        unsafe { Self::from_header(pointer.cast()) }
    }

    /// Views `value` as a read-only 0-d buffer whose header is in `room`. Nothing is allocated, and
    /// the buffer need not be dropped.
    ///
    /// # Safety
    /// `value` is an element of `dtype`. It and `room` stay where they are, and nothing else changes
    /// them, while the buffer or any clone, view or export of it is in use or yet to be dropped.
    #[inline]
    pub unsafe fn scalar_in(room: NonNull<ScalarHeader>, dtype: DType, value: NonNull<u8>) -> Self {
        extern "C" fn keep(_: NonNull<Header>) {}
        let mut elements = Elements::new(value, dtype);
        elements.access = Access::ReadOnly;
        let header = Header {
            count: Count::one(),
            destroy: keep,
            owner: None,
            elements,
            ndim: 0,
            storage: Storage::Borrowed,
        };
        // SAFETY: the header fits in `room`, and a 0-d buffer has no axes to set. This function
        // requires that `room` and `value` outlive the buffer.
        unsafe {
            room.cast().write(header);
            Self::from_header(room.cast())
        }
    }

    /// Whether the data is a scalar lent to [`scalar_in`](Self::scalar_in), so that holding a
    /// reference does not keep it alive.
    #[inline]
    pub fn is_borrowed(&self) -> bool {
        self.owner_header().storage == Storage::Borrowed
    }

    /// Whether [`into_block`](Self::into_block) would succeed: this is the only reference to a buffer
    /// that this copy of the library made with the default handler, and it is not a view. Such a
    /// buffer is writable, and contiguous in one order or the other.
    #[inline]
    pub fn is_sole_block(&self) -> bool {
        let header = self.header();
        let is_from_heap = match header.storage {
            Storage::Inline => header.is_own(),
            Storage::Separate => self
                .allocation()
                .is_some_and(|block| block.handler.is_default()),
            _ => false,
        };
        is_from_heap && header.count.is_unique()
    }

    /// Gives up the buffer but not its data, which is the start of a block that `entry::free` and
    /// `entry::reallocate` accept. The block may be larger than the data. Read the shape first.
    #[inline]
    pub fn into_block(self) -> Result<NonNull<u8>, Self> {
        if !self.is_sole_block() {
            return Err(self);
        }
        let buffer = ManuallyDrop::new(self);
        let (data, storage) = (buffer.elements().data, buffer.header().storage);
        if storage == Storage::Separate {
            // SAFETY: the header is this copy's, and this was the only reference.
            drop(unsafe { Draft::reclaim(buffer.header_ptr(), 0, size_of::<Allocation>()) });
        }
        Ok(data)
    }
}

#[doc(hidden)]
impl Handler {
    /// This reference as one opaque pointer, null for the default, for this copy of the library only.
    pub fn into_ptr(self) -> *const c_void {
        self.into_word().cast()
    }

    /// Takes a reference back. Wrap the result in `ManuallyDrop` to borrow it.
    ///
    /// # Safety
    /// `pointer` came from [`into_ptr`](Self::into_ptr), and its reference passes to the result.
    pub unsafe fn from_ptr(pointer: *const c_void) -> Self {
        // The caller may be about to drop the handler, so tell ThreadSanitizer of this use.
        note_use();
        // SAFETY: `pointer` is a word from `into_word`, and the caller passes on its reference.
        unsafe { Self::from_word(pointer.cast()) }
    }

    /// Makes this the thread's handler until it is replaced or the thread ends, and returns the one
    /// before: a scope for languages without closures.
    pub fn replace_current(self) -> Self {
        struct ReleaseAtExit;
        impl Drop for ReleaseAtExit {
            fn drop(&mut self) {
                Handler::DEFAULT.swap_in();
            }
        }
        thread_local!(static RELEASE: ReleaseAtExit = const { ReleaseAtExit });
        thread_local!(static IS_FIRST: Cell<bool> = const { Cell::new(true) });
        // glibc aborts if it cannot allocate its record of `RELEASE`'s destructor, and its `malloc`
        // may be under our limit.
        let is_first = IS_FIRST.try_with(Cell::take) == Ok(true);
        let _room = is_first.then(PastLimits::begin);
        // Touch `CURRENT` before `RELEASE`. MinGW destroys every thread-local, newest first, and
        // `RELEASE`'s destructor needs `CURRENT`.
        let before = self.swap_in();
        // This fails only in a thread that is exiting. At worst the handler then leaks.
        let _ = RELEASE.try_with(|_| ());
        before
    }
}
