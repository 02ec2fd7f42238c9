//! Hash tables that take their memory straight from the system. So they can grow inside a call to the
//! allocator, and count against neither its figures nor its limit.
//!
//! Each table is under a lock, where no system call may be made. So [`make_room`] maps a larger
//! table with the lock dropped.

use crate::address::{PAGE, Pages};
use crate::meta::TableMemory;
use crate::os::{Os, System};
use crate::sync::{Lock, Recover};
use hashbrown_allocator::alloc::{AllocError, Allocator, Layout};
use rustc_hash::FxBuildHasher;
use std::hash::Hash;
use std::ptr::NonNull;

pub(super) type Table<K, V> = hashbrown::HashMap<K, V, FxBuildHasher, Mapped>;

pub(super) const fn table<K, V>() -> Table<K, V> {
    Table::with_hasher_in(FxBuildHasher, Mapped)
}

/// The most entries that one call adds to a table: one for each word of a stack and of a label.
pub(super) const ROOM: usize = 128;

pub(super) fn has_room<K, V>(table: &Table<K, V>) -> bool {
    table.capacity() - table.len() >= ROOM
}

/// Inserts, or gives `None` if the table is full.
pub(super) fn insert<K: Hash + Eq, V>(table: &mut Table<K, V>, key: K, value: V) -> Option<()> {
    (table.len() < table.capacity()).then(|| _ = table.insert(key, value))
}

/// Replaces the table that `find` gives with a larger one, if it lacks room. False if the system has no
/// memory for that.
pub(super) fn make_room<T: Recover, K: Hash + Eq, V>(
    owner: &Lock<T>,
    find: impl Fn(&mut T) -> Option<&mut Table<K, V>>,
) -> bool {
    let if_full = |owner: &mut T| {
        find(owner)
            .filter(|old| !has_room(old))
            .map(|old| old.len())
    };
    let Some(entries) = if_full(&mut owner.lock()) else {
        return true;
    };
    let mut new = table();
    if new.try_reserve(entries + entries / 2 + 2 * ROOM).is_err() {
        return false;
    }
    let fits = |old: &&mut Table<K, V>| !has_room(old) && old.len() + ROOM <= new.capacity();
    if let Some(old) = find(&mut owner.lock()).filter(fits) {
        new.extend(old.drain());
        std::mem::swap(old, &mut new);
    }
    true
}

/// A copy of the table that `find` gives.
pub(super) fn copy<T: Recover, K: Hash + Eq + Copy, V: Copy>(
    owner: &Lock<T>,
    find: impl Fn(&T) -> Option<&Table<K, V>>,
) -> Table<K, V> {
    let mut copy = table();
    let fill = |owner: &T, copy: &mut Table<K, V>| match find(owner) {
        Some(table) if table.len() > copy.capacity() => Some(table.len()),
        table => {
            copy.extend(
                table
                    .into_iter()
                    .flatten()
                    .map(|(&key, &value)| (key, value)),
            );
            None
        }
    };
    let fill = |copy: &mut Table<K, V>| fill(&owner.lock(), copy);
    while let Some(entries) = fill(&mut copy) {
        copy.reserve(entries + ROOM);
    }
    copy
}

#[derive(Clone, Copy)]
pub(super) struct Mapped;

impl TableMemory for Mapped {
    fn allocate_table(&self, bytes: usize) -> Option<NonNull<u8>> {
        NonNull::new(Os.map_metadata(bytes)?.first_block().as_ptr())
    }

    unsafe fn free_table(&self, table: NonNull<u8>, bytes: usize) {
        // SAFETY: it was mapped with this size, and the caller does not use it again. If unmapping
        // fails, the mapping only leaks.
        unsafe { Os.unmap(Pages::at(table.addr().get(), bytes)) };
    }
}

// SAFETY: each block is a mapping of its own, which starts on a page and lasts until it is given back.
unsafe impl Allocator for Mapped {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = (layout.align() <= PAGE).then(|| self.allocate_table(layout.size()));
        let start = start.flatten().ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` gave `start` for this size, and the caller does not use it again.
        unsafe { self.free_table(start, layout.size()) };
    }
}
