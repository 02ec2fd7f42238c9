//! Room for records of one type, in slab pages that go back to the system when they are empty.
//!
//! A slab is guarded by a lock, so it makes no system call itself. [`lock_with_room`] and
//! [`shrink`] drop the lock to map and unmap its pages.

use super::{Linked, Links, List, Record};
use crate::address::{KIB, Pages};
use crate::os::System;
use crate::sync::{Guard, Lock, Recover, order_writes};
use std::cell::Cell;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::NonNull;

/// A multiple of the page size on every system, yet small enough that one live record pins little
/// memory.
const SLAB_PAGE: usize = 64 * KIB;

/// Where a slab's pages come from.
pub(crate) trait SlabSource {
    /// Memory aligned to 64 bytes, with room for more records than one call of [`lock_with_room`]
    /// asks for.
    fn slab_page(&self) -> Option<Pages>;

    /// False if it could not be freed.
    ///
    /// # Safety
    /// It came from [`SlabSource::slab_page`], and is not used again if this succeeds.
    unsafe fn free_slab_page(&self, page: Pages) -> bool;
}

impl<S: System> SlabSource for S {
    fn slab_page(&self) -> Option<Pages> {
        self.map_metadata(SLAB_PAGE)
    }

    unsafe fn free_slab_page(&self, page: Pages) -> bool {
        // SAFETY: `page` is a mapping from `map_metadata` that is not used again, as this function
        // requires.
        unsafe { self.unmap(page) }
    }
}

/// The header of a slab page. It fills whole cache lines, so that the entries after it start on one.
#[repr(align(64))]
struct SlabPage {
    by_use: Links<SlabPage>,
    among_all: Links<SlabPage>,
    bytes: usize,
    entries: usize,
    /// Entries that hold a record.
    used: Cell<usize>,
    /// Entries that have ever held a record. The rest are untouched, and cost no memory.
    touched: Cell<usize>,
    /// The head of the free list, which links the `touched - used` vacant entries.
    vacant: Cell<Option<NonNull<()>>>,
}

impl Linked for SlabPage {
    fn links(&self) -> &Links<Self> {
        &self.by_use
    }
}

const ALL: u8 = 1;

impl Linked<ALL> for SlabPage {
    fn links(&self) -> &Links<Self> {
        &self.among_all
    }
}

#[repr(C, align(32))]
struct Entry<T> {
    /// While the entry holds a record, its slab page. While it is vacant, the next vacant entry.
    link: Option<NonNull<()>>,
    record: MaybeUninit<T>,
}

/// Always: each slab page that is not full is in the list that matches its `used`, and `room`
/// counts the unused entries.
pub(crate) struct Slab<T> {
    empty: List<SlabPage>,
    partial: List<SlabPage>,
    all: List<SlabPage, ALL>,
    bytes: usize,
    room: usize,
    kind: std::marker::PhantomData<fn(T)>,
}

impl<T> Slab<T> {
    pub(crate) const fn new() -> Self {
        Self {
            empty: List::new(),
            partial: List::new(),
            all: List::new(),
            bytes: 0,
            room: 0,
            kind: std::marker::PhantomData,
        }
    }

    /// How many more records fit.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.room
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// # Safety
    /// `memory` came from a [`SlabSource`], and the caller gives it up.
    unsafe fn add_page(&mut self, memory: Pages) -> Option<()> {
        let page = NonNull::new(memory.first_block().as_ptr())?.cast();
        let entries = (memory.bytes() - size_of::<SlabPage>()) / size_of::<Entry<T>>();
        // SAFETY: `memory` came from a `SlabSource`, so it is aligned and has room for the header, and
        // the caller gives it up.
        unsafe {
            page.write(SlabPage {
                by_use: Links::new(),
                among_all: Links::new(),
                bytes: memory.bytes(),
                entries,
                used: Cell::new(0),
                touched: Cell::new(0),
                vacant: Cell::new(None),
            });
        }
        self.all.push_front(Record(page));
        self.empty.push_front(Record(page));
        self.bytes += memory.bytes();
        self.room += entries;
        Some(())
    }

    /// `None` if no room was reserved.
    #[inline]
    pub(crate) fn insert(&mut self, record: T) -> Option<Record<T>> {
        let page = self.partial.front().or(self.empty.front())?;
        // SAFETY: the slab page is not full, so it has a vacant entry or an untouched one within its
        // mapping, and no record refers to either.
        let record = unsafe {
            let entry = match page.vacant.get() {
                Some(entry) => {
                    let entry = entry.cast::<Entry<T>>();
                    page.vacant.set((*entry.as_ptr()).link);
                    entry
                }
                None => Self::entry(page, page.touched.replace(page.touched.get() + 1)),
            };
            let place = entry.byte_add(offset_of!(Entry<T>, record)).cast();
            place.write(record);
            order_writes();
            (*entry.as_ptr()).link = Some(page.erase());
            Record(place)
        };
        self.set_used(page, page.used.get() + 1);
        self.room -= 1;
        Some(record)
    }

    /// # Safety
    /// `record` came from this slab, and no copy of it is used again.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, record: Record<T>) {
        order_writes();
        // SAFETY: the record lies in an entry, whose link is its slab page, and the entry is now ours.
        let page = unsafe {
            let entry = record.erase().byte_sub(offset_of!(Entry<T>, record));
            let link = &mut (*entry.cast::<Entry<T>>().as_ptr()).link;
            let page = Record::<SlabPage>::restore(link.unwrap_unchecked());
            *link = page.vacant.replace(Some(entry));
            order_writes();
            page
        };
        self.set_used(page, page.used.get() - 1);
        self.room += 1;
    }

    /// Takes out a slab page that holds no record.
    fn remove_page(&mut self) -> Option<Pages> {
        let page = self.empty.pop_front()?;
        self.all.remove(page);
        self.bytes -= page.bytes;
        self.room -= page.entries;
        Some(Pages::at(page.0.as_ptr().expose_provenance(), page.bytes))
    }

    /// Frees every slab page, whatever it holds.
    ///
    /// # Safety
    /// They came from `source`, and none of the records is used again.
    pub(crate) unsafe fn destroy(mut self, source: &impl SlabSource) {
        while let Some(page) = self.all.pop_front() {
            let memory = Pages::at(page.0.as_ptr().expose_provenance(), page.bytes);
            // SAFETY: the page came from `source` and has left its list, and this function
            // requires that its records not be used again.
            unsafe { source.free_slab_page(memory) };
        }
    }

    /// # Safety
    /// `index` is less than the slab page's `entries`.
    unsafe fn entry(page: Record<SlabPage>, index: usize) -> NonNull<Entry<T>> {
        // SAFETY: `entries` entries follow the header inside the mapping, and `index` is less than
        // that.
        unsafe { page.0.add(1).cast::<Entry<T>>().add(index) }
    }

    #[inline]
    fn set_used(&mut self, page: Record<SlabPage>, used: usize) {
        let before = page.used.replace(used);
        if before.min(used) == 0 || before.max(used) == page.entries {
            if let Some(list) = self.list_for(before, page.entries) {
                list.remove(page);
            }
            if let Some(list) = self.list_for(used, page.entries) {
                list.push_front(page);
            }
        }
    }

    fn list_for(&mut self, used: usize, entries: usize) -> Option<&mut List<SlabPage>> {
        match used {
            0 => Some(&mut self.empty),
            _ => (used < entries).then_some(&mut self.partial),
        }
    }

    pub(crate) fn for_each(&self, mut each: impl FnMut(Record<T>)) {
        for page in self.all.iter() {
            for index in 0..page.touched.get() {
                // SAFETY: the entry has been touched, so its link is written; if that is the slab page,
                // it holds a record.
                unsafe {
                    let entry = Self::entry(page, index);
                    if (*entry.as_ptr()).link == Some(page.erase()) {
                        each(Record(entry.byte_add(offset_of!(Entry<T>, record)).cast()));
                    }
                }
            }
        }
    }

    /// Every record, for the heap checker.
    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(crate) fn records(&self) -> Vec<Record<T>> {
        let mut records = Vec::new();
        self.for_each(|record| records.push(record));
        let entries = self.all.iter().map(|page| page.entries);
        assert_eq!(records.len() + self.room, entries.sum());
        records
    }
}

/// An entry's link changes only while its record is whole, so the rest is worked out from the links.
impl<T> Recover for Slab<T> {
    fn recover(&mut self) {
        self.all.recover();
        (self.empty, self.partial, self.bytes, self.room) = (List::new(), List::new(), 0, 0);
        let mut next = self.all.front();
        while let Some(page) = next {
            let (mut used, mut vacant) = (0, None);
            for index in 0..page.touched.get() {
                // SAFETY: the entry lies in the page, and no reference to its link exists.
                let (entry, link) = unsafe {
                    let entry = Self::entry(page, index);
                    (entry, &mut (*entry.as_ptr()).link)
                };
                match *link == Some(page.erase()) {
                    true => used += 1,
                    false => *link = vacant.replace(entry.cast()),
                }
            }
            page.used.set(used);
            page.vacant.set(vacant);
            if let Some(list) = self.list_for(used, page.entries) {
                list.push_front(page);
            }
            self.bytes += page.bytes;
            self.room += page.entries - used;
            next = List::<_, ALL>::after(page);
        }
    }
}

/// Takes `lock` with room for `count` more records in the slab that it guards. `None` if there is no
/// memory for that.
#[inline]
pub(crate) fn lock_with_room<'a, G: Recover, T>(
    lock: &'a Lock<G>,
    slab: impl Fn(&mut G) -> &mut Slab<T>,
    count: usize,
    source: &impl SlabSource,
) -> Option<Guard<'a, G>> {
    let mut guard = lock.lock();
    if slab(&mut guard).room < count {
        crate::sync::cold_path();
        drop(guard);
        let memory = source.slab_page()?;
        guard = lock.lock();
        // SAFETY: `memory` has just come from `source`, and nothing else refers to it.
        unsafe { slab(&mut guard).add_page(memory) }?;
    }
    Some(guard)
}

/// Frees the empty slab pages of the slab that `lock` guards.
pub(crate) fn shrink<G: Recover, T>(
    lock: &Lock<G>,
    slab: impl Fn(&mut G) -> &mut Slab<T>,
    source: &impl SlabSource,
) {
    let next = || slab(&mut lock.lock()).remove_page();
    while let Some(memory) = next() {
        // SAFETY: the slab page holds no record and has left the slab, so it is ours to free or put back.
        unsafe {
            if !source.free_slab_page(memory) {
                slab(&mut lock.lock()).add_page(memory);
                return;
            }
        }
    }
}
