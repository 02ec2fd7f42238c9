//! A hash table of values by address, which a forked child can [recover](Recover) with no loss.
//! `hashbrown`'s cannot be read once a change has been cut short.
//!
//! It probes linearly. An entry appears or goes with the one write of its address, and the table
//! grows with the one write of a pointer.

use crate::sync::{Guard, Lock, Recover, order_writes};
#[cfg(feature = "track")]
use crate::{address::Pages, os::Os, os::System};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::slice;

/// No block has either address.
const VACANT: usize = 0;
const REMOVED: usize = 1;

const FEWEST_ENTRIES: usize = 64;

/// Where a table's memory comes from. Neither function is called with its lock held.
pub(crate) trait TableMemory {
    /// Zeroed, and aligned to a cache line.
    fn allocate_table(&self, bytes: usize) -> Option<NonNull<u8>>;

    /// # Safety
    /// It came from [`TableMemory::allocate_table`] with this size, and is not used again.
    unsafe fn free_table(&self, table: NonNull<u8>, bytes: usize);
}

/// Straight from the system. Such a table can grow inside any call, and counts against no limit.
#[cfg(feature = "track")]
pub(crate) struct Mapped;

#[cfg(feature = "track")]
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

struct Entry<V> {
    address: usize,
    value: MaybeUninit<V>,
}

#[repr(C)]
struct Array<V> {
    /// A power of two.
    length: usize,
    entries: [Entry<V>; 0],
}

pub(crate) struct AddressTable<V> {
    array: Option<NonNull<Array<V>>>,
    /// The entries that are not vacant.
    taken: usize,
    len: usize,
}

// SAFETY: the array belongs to the table alone.
unsafe impl<V: Send> Send for AddressTable<V> {}

impl<V: Copy> AddressTable<V> {
    pub(crate) const fn new() -> Self {
        Self {
            array: None,
            taken: 0,
            len: 0,
        }
    }

    fn raw_entries(&self) -> (*mut Entry<V>, usize) {
        let none = (NonNull::dangling().as_ptr(), 0);
        // SAFETY: the array lasts until the table replaces it.
        self.array.map_or(none, |array| unsafe {
            let array = array.as_ptr();
            ((&raw mut (*array).entries).cast(), (*array).length)
        })
    }

    fn entries(&self) -> &[Entry<V>] {
        let (first, length) = self.raw_entries();
        // SAFETY: the array has this many entries, which start as zeros.
        unsafe { slice::from_raw_parts(first, length) }
    }

    fn entry_mut(&mut self, index: usize) -> &mut Entry<V> {
        let (first, length) = self.raw_entries();
        // SAFETY: the array has this many entries, and the table is borrowed mutably.
        unsafe { &mut slice::from_raw_parts_mut(first, length)[index] }
    }

    fn bytes_for(length: usize) -> usize {
        size_of::<Array<V>>() + length * size_of::<Entry<V>>()
    }

    pub(crate) fn bytes(&self) -> usize {
        (self.array).map_or(0, |_| Self::bytes_for(self.entries().len()))
    }

    /// The first entry on the path of `address` whose own address is `wanted`.
    fn probe(&self, address: usize, wanted: impl Fn(usize) -> bool) -> Option<usize> {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let entries = self.entries();
        let first = ((address as u64).wrapping_mul(GOLDEN_RATIO) >> 32) as usize;
        (0..entries.len())
            .map(|step| first.wrapping_add(step) & (entries.len() - 1))
            .find(|&index| wanted(entries[index].address))
    }

    fn find(&self, address: usize) -> Option<usize> {
        let index = self.probe(address, |other| other == address || other == VACANT)?;
        (address > REMOVED && self.entries()[index].address == address).then_some(index)
    }

    pub(crate) fn get(&self, address: usize) -> Option<V> {
        // SAFETY: an entry's value is written before its address.
        Some(unsafe { self.entries()[self.find(address)?].value.assume_init() })
    }

    #[cfg(feature = "track")]
    pub(crate) fn get_mut(&mut self, address: usize) -> Option<&mut V> {
        let index = self.find(address)?;
        // SAFETY: an entry's value is written before its address.
        Some(unsafe { self.entry_mut(index).value.assume_init_mut() })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, V)> {
        let entries = self.entries().iter().filter(|one| one.address > REMOVED);
        // SAFETY: an entry's value is written before its address.
        entries.map(|entry| (entry.address, unsafe { entry.value.assume_init() }))
    }

    pub(crate) fn has_room(&self) -> bool {
        self.taken < self.entries().len() / 4 * 3
    }

    /// Adds an address that is not in the table. `None` unless it [has room](Self::has_room).
    pub(crate) fn insert(&mut self, address: usize, value: V) -> Option<()> {
        let index = self.probe(address, |other| other <= REMOVED);
        let entry = self.entry_mut(index.filter(|_| self.has_room())?);
        entry.value.write(value);
        order_writes();
        let was_vacant = std::mem::replace(&mut entry.address, address) == VACANT;
        self.taken += usize::from(was_vacant);
        self.len += 1;
        Some(())
    }

    pub(crate) fn remove(&mut self, address: usize) -> Option<V> {
        let (value, index) = (self.get(address)?, self.find(address)?);
        self.entry_mut(index).address = REMOVED;
        order_writes();
        self.len -= 1;
        Some(value)
    }

    /// Takes `lock`, with room for one more entry in the table that it guards, unless `memory`
    /// has none. The table's earlier arrays came from `memory` too.
    pub(crate) fn lock_with_room<'a, G: Recover>(
        lock: &'a Lock<G>,
        table: impl Fn(&mut G) -> &mut Self,
        memory: &impl TableMemory,
    ) -> Guard<'a, G> {
        loop {
            let mut guard = lock.lock();
            if table(&mut guard).has_room() {
                return guard;
            }
            let len = table(&mut guard).len;
            drop(guard);
            let Some(mut spare) = Self::with_room_for(len, memory) else {
                return lock.lock();
            };
            table(&mut lock.lock()).move_to(&mut spare);
            // SAFETY: `spare` has whichever array the table does not use, and both came from `memory`.
            unsafe { spare.destroy(memory) };
        }
    }

    /// Visits a copy of the table that `lock` guards, with the lock released. It visits nothing if the
    /// system has no memory for the copy.
    #[cfg(feature = "track")]
    pub(crate) fn visit_copy<G: Recover>(
        lock: &Lock<G>,
        table: impl Fn(&G) -> &Self,
        mut visit: impl FnMut(V),
    ) {
        let len = table(&lock.lock()).len;
        let mut copy = Self::with_room_for(len, &Mapped).unwrap_or(Self::new());
        table(&lock.lock()).copy_to(&mut copy);
        copy.iter().for_each(|(_, value)| visit(value));
        // SAFETY: its array came from `Mapped`.
        unsafe { copy.destroy(&Mapped) };
    }

    fn with_room_for(len: usize, memory: &impl TableMemory) -> Option<Self> {
        let length = (2 * len).max(FEWEST_ENTRIES).next_power_of_two();
        let mut array = memory
            .allocate_table(Self::bytes_for(length))?
            .cast::<Array<V>>();
        // SAFETY: the memory is new, zeroed, and sized for this many entries.
        unsafe { array.as_mut().length = length };
        Some(Self {
            array: Some(array),
            ..Self::new()
        })
    }

    /// False if not all the entries fit.
    fn copy_to(&self, other: &mut Self) -> bool {
        (self.iter()).all(|(address, value)| other.insert(address, value).is_some())
    }

    /// Swaps arrays with an empty table, if that has room for all the entries.
    fn move_to(&mut self, other: &mut Self) {
        if self.copy_to(other) {
            order_writes();
            std::mem::swap(&mut self.array, &mut other.array);
            self.taken = other.taken;
        }
    }

    /// # Safety
    /// Its array came from `memory`.
    pub(crate) unsafe fn destroy(self, memory: &impl TableMemory) {
        if let Some(array) = self.array {
            // SAFETY: the array came from `memory` with this size, and the table is consumed.
            unsafe { memory.free_table(array.cast(), self.bytes()) };
        }
    }
}

impl<V: Copy> Recover for AddressTable<V> {
    fn recover(&mut self) {
        let taken = self.entries().iter().filter(|one| one.address != VACANT);
        (self.taken, self.len) = (taken.count(), self.iter().count());
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::alloc::{Layout, alloc_zeroed, dealloc};
    use std::collections::BTreeMap;

    impl TableMemory for () {
        fn allocate_table(&self, bytes: usize) -> Option<NonNull<u8>> {
            // SAFETY: no table is empty.
            NonNull::new(unsafe { alloc_zeroed(Layout::from_size_align(bytes, 64).ok()?) })
        }

        unsafe fn free_table(&self, table: NonNull<u8>, bytes: usize) {
            // SAFETY: it was allocated with this layout.
            unsafe { dealloc(table.as_ptr(), Layout::from_size_align(bytes, 64).unwrap()) };
        }
    }

    #[test]
    fn it_holds_what_a_map_does_and_stays_in_proportion() {
        let (lock, mut model) = (Lock::new(AddressTable::new()), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..20_000 {
            let address = random.usize(1..500) * 4096 + step / 5000 * 16;
            let mut table = AddressTable::lock_with_room(&lock, |table| table, &());
            assert_eq!(table.get(address), model.get(&address).copied());
            match model.remove(&address) {
                None => _ = (model.insert(address, step), table.insert(address, step)),
                removed => assert_eq!(table.remove(address), removed),
            }
        }
        let table = std::mem::replace(&mut *lock.lock(), AddressTable::new());
        assert_eq!(table.iter().collect::<BTreeMap<_, _>>(), model);
        assert!(table.entries().len() <= 4 * model.len());
        // SAFETY: this is where its arrays came from.
        unsafe { table.destroy(&()) };
    }
}
