//! Metadata: the records that describe spans and extents. They lie apart from the blocks, so that a stray
//! write into freed memory cannot reach them.

mod list;
mod slab;
mod table;

pub(crate) use list::{Linked, Links, List};
pub(crate) use slab::{Slab, SlabSource, lock_with_room, shrink};
#[cfg(feature = "track")]
pub(crate) use table::Mapped;
pub(crate) use table::{AddressTable, TableMemory};

use std::ops::Deref;
use std::ptr::NonNull;

/// A reference to a record in a [`Slab`].
///
/// Records point at each other freely, so their fields are `Cell`s, and each kind of record names
/// the lock that guards them. Dereferencing one is safe, because the unsafe [`Slab::remove`]
/// requires that no copy be used afterwards.
pub(crate) struct Record<T>(NonNull<T>);

// SAFETY: a record belongs to no thread, and only the holder of its lock touches its cells.
unsafe impl<T> Send for Record<T> {}

impl<T> Record<T> {
    pub(crate) fn erase(self) -> NonNull<()> {
        self.0.cast()
    }

    /// # Safety
    /// `pointer` came from [`Record::erase`] on a record of this type that is still in its slab.
    pub(crate) unsafe fn restore(pointer: NonNull<()>) -> Self {
        Self(pointer.cast())
    }
}

impl<T> Deref for Record<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the record stays in place until `Slab::remove`, after which no copy is used.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Record<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Record<T> {}

impl<T> PartialEq for Record<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
