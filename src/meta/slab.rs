//! Room for records of one type, in slab pages that go back to the system when they are empty.
//!
//! A slab lies under a lock, and so makes no system call itself: [`lock_with_room`] and [`shrink`] make
//! them with that lock dropped.

use super::{Linked, Links, List, Record};
use crate::address::{KIB, Pages};
use crate::os::System;
use crate::sync::{Guard, Lock};
use std::cell::Cell;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::NonNull;

/// A whole page on every system, and small enough that one survivor pins little.
const SLAB_PAGE: usize = 64 * KIB;

/// Starts a mapping of [`SLAB_PAGE`] bytes, and is followed by slots. It fills a cache line so that they
/// start on one.
#[repr(align(64))]
struct SlabPage {
    links: Links<SlabPage>,
    /// Slots that hold a record.
    used: Cell<usize>,
    /// Slots that ever have. The rest are untouched, and cost no memory.
    touched: Cell<usize>,
    /// The first of the `touched - used` slots to use again.
    vacant: Cell<Option<NonNull<()>>>,
}

impl Linked for SlabPage {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

#[repr(C, align(32))]
struct Slot<T> {
    /// While the slot holds a record, its slab page. While it is vacant, the next vacant slot.
    link: Option<NonNull<()>>,
    record: MaybeUninit<T>,
}

/// Always: a slab page is in the list that its `used` calls for, and `room` counts the unused slots.
pub(crate) struct Slab<T> {
    empty: List<SlabPage>,
    partial: List<SlabPage>,
    full: List<SlabPage>,
    pages: usize,
    room: usize,
    kind: std::marker::PhantomData<fn(T)>,
}

impl<T> Slab<T> {
    const SLOTS: usize = (SLAB_PAGE - size_of::<SlabPage>()) / size_of::<Slot<T>>();

    pub(crate) const fn new() -> Self {
        Self {
            empty: List::new(),
            partial: List::new(),
            full: List::new(),
            pages: 0,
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
        self.pages * SLAB_PAGE
    }

    /// # Safety
    /// `memory` is a mapping of [`SLAB_PAGE`] bytes, which the caller gives up.
    unsafe fn add_page(&mut self, memory: Pages) -> Option<()> {
        let page = NonNull::new(memory.first_block().as_ptr())?.cast();
        // SAFETY: the mapping is ours, aligned and large enough.
        unsafe {
            page.write(SlabPage {
                links: Links::new(),
                used: Cell::new(0),
                touched: Cell::new(0),
                vacant: Cell::new(None),
            });
        }
        self.empty.push_front(Record(page));
        self.pages += 1;
        self.room += Self::SLOTS;
        Some(())
    }

    /// `None` if no room was reserved.
    #[inline]
    pub(crate) fn insert(&mut self, record: T) -> Option<Record<T>> {
        let page = self.partial.front().or(self.empty.front())?;
        // SAFETY: the slab page is not full, so it has a vacant slot or an untouched one within its
        // mapping, and no record refers to either.
        let record = unsafe {
            let slot = match page.vacant.get() {
                Some(slot) => {
                    let slot = slot.cast::<Slot<T>>();
                    page.vacant.set((*slot.as_ptr()).link);
                    slot
                }
                None => Self::slot(page, page.touched.replace(page.touched.get() + 1)),
            };
            (*slot.as_ptr()).link = Some(page.erase());
            let place = slot.byte_add(offset_of!(Slot<T>, record)).cast();
            place.write(record);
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
        // SAFETY: the record lies in a slot, whose link is its slab page, and the slot is now ours.
        let page = unsafe {
            let slot = record.erase().byte_sub(offset_of!(Slot<T>, record));
            let link = &mut (*slot.cast::<Slot<T>>().as_ptr()).link;
            let page = Record::<SlabPage>::restore(link.unwrap_unchecked());
            *link = page.vacant.replace(Some(slot));
            page
        };
        self.set_used(page, page.used.get() - 1);
        self.room += 1;
    }

    /// Takes out a slab page that holds no record.
    fn remove_page(&mut self) -> Option<Pages> {
        let page = self.empty.front()?;
        self.empty.remove(page);
        self.pages -= 1;
        self.room -= Self::SLOTS;
        Some(Pages::at(page.0.as_ptr().expose_provenance(), SLAB_PAGE))
    }

    /// # Safety
    /// `index` is less than [`Self::SLOTS`].
    unsafe fn slot(page: Record<SlabPage>, index: usize) -> NonNull<Slot<T>> {
        // SAFETY: that many slots fit in the mapping after its header.
        unsafe { page.0.add(1).cast::<Slot<T>>().add(index) }
    }

    #[inline]
    fn set_used(&mut self, page: Record<SlabPage>, used: usize) {
        let before = page.used.replace(used);
        if before.min(used) == 0 || before.max(used) == Self::SLOTS {
            self.list_for(before).remove(page);
            self.list_for(used).push_front(page);
        }
    }

    fn list_for(&mut self, used: usize) -> &mut List<SlabPage> {
        match used {
            0 => &mut self.empty,
            _ if used == Self::SLOTS => &mut self.full,
            _ => &mut self.partial,
        }
    }

    /// Every record, for the heap checker.
    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(crate) fn records(&self) -> Vec<Record<T>> {
        let mut records = Vec::new();
        for page in self.partial.iter().chain(self.full.iter()) {
            for index in 0..page.touched.get() {
                // SAFETY: the slot has been touched, so its link is written; if that is the slab page,
                // it holds a record.
                unsafe {
                    let slot = Self::slot(page, index);
                    if (*slot.as_ptr()).link == Some(page.erase()) {
                        records.push(Record(slot.byte_add(offset_of!(Slot<T>, record)).cast()));
                    }
                }
            }
        }
        assert_eq!(records.len() + self.room, self.pages * Self::SLOTS);
        records
    }
}

/// Takes `lock` with room for `count` more records in the slab that it guards. `None` if the system has no
/// memory for that.
#[inline]
pub(crate) fn lock_with_room<'a, G, T>(
    lock: &'a Lock<G>,
    slab: impl Fn(&mut G) -> &mut Slab<T>,
    count: usize,
    system: &impl System,
) -> Option<Guard<'a, G>> {
    let mut guard = lock.lock();
    if slab(&mut guard).room < count {
        crate::sync::cold_path();
        drop(guard);
        let memory = system.map_metadata(SLAB_PAGE)?;
        guard = lock.lock();
        // SAFETY: the mapping is new, and of that size.
        unsafe { slab(&mut guard).add_page(memory) }?;
    }
    Some(guard)
}

/// Unmaps the empty slab pages of the slab that `lock` guards.
pub(crate) fn shrink<G, T>(
    lock: &Lock<G>,
    slab: impl Fn(&mut G) -> &mut Slab<T>,
    system: &impl System,
) {
    let next = || slab(&mut lock.lock()).remove_page();
    while let Some(memory) = next() {
        // SAFETY: the slab page holds no record and has left the slab, so it is ours to unmap or put back.
        unsafe {
            if !system.unmap(memory) {
                slab(&mut lock.lock()).add_page(memory);
                return;
            }
        }
    }
}
