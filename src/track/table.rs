//! Hash tables that take their memory straight from the system. So they can grow inside a call to the
//! allocator, and count against neither its figures nor its limit.

use crate::address::{PAGE, Pages};
use crate::os::{Linux, System};
use hashbrown_allocator::alloc::{AllocError, Allocator, Layout};
use rustc_hash::FxBuildHasher;
use std::hash::Hash;
use std::ptr::NonNull;

pub(super) type Table<K, V> = hashbrown::HashMap<K, V, FxBuildHasher, Mapped>;

pub(super) const fn table<K, V>() -> Table<K, V> {
    Table::with_hasher_in(FxBuildHasher, Mapped)
}

/// Inserts, or gives `None` if there is no memory for that.
pub(super) fn insert<K: Hash + Eq, V>(table: &mut Table<K, V>, key: K, value: V) -> Option<()> {
    table.try_reserve(1).ok()?;
    table.insert(key, value);
    Some(())
}

#[derive(Clone, Copy)]
pub(super) struct Mapped;

// SAFETY: each block is a mapping of its own, which starts on a page and lasts until it is given back.
unsafe impl Allocator for Mapped {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let pages = (layout.align() <= PAGE).then(|| Linux.map_records(layout.size()));
        let start = pages.flatten().ok_or(AllocError)?.first_block().as_ptr();
        let start = NonNull::new(start).ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the trait's caller gives up what `allocate` mapped. A failure loses only that.
        unsafe { Linux.unmap(Pages::at(start.addr().get(), layout.size())) };
    }
}
