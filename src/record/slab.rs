//! Room for records of one type, in sheets that go back to the system when they are empty.

use super::{Linked, Links, List, Record};
use crate::address::{KIB, Pages};
use crate::os::System;
use std::cell::Cell;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::NonNull;

/// A whole page on every system, and small enough that one survivor pins little.
const SHEET: usize = 64 * KIB;

/// Starts a mapping of [`SHEET`] bytes, and is followed by slots. It fills a cache line so that they
/// start on one.
#[repr(align(64))]
struct Sheet {
    links: Links<Sheet>,
    /// Slots that hold a record.
    used: Cell<usize>,
    /// Slots that ever have. The rest are untouched, and cost no memory.
    touched: Cell<usize>,
    /// The first of the `touched - used` slots to use again.
    vacant: Cell<Option<NonNull<()>>>,
}

impl Linked for Sheet {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

#[repr(C, align(32))]
struct Slot<T> {
    /// While the slot holds a record, its sheet. While it is vacant, the next vacant slot.
    link: Option<NonNull<()>>,
    record: MaybeUninit<T>,
}

/// Always: a sheet is in the list that its `used` calls for, and `room` counts the unused slots.
pub(crate) struct Slab<T> {
    empty: List<Sheet>,
    partial: List<Sheet>,
    full: List<Sheet>,
    sheets: usize,
    room: usize,
    kind: std::marker::PhantomData<fn(T)>,
}

impl<T> Slab<T> {
    const SLOTS: usize = (SHEET - size_of::<Sheet>()) / size_of::<Slot<T>>();

    pub(crate) const fn new() -> Self {
        Self {
            empty: List::new(),
            partial: List::new(),
            full: List::new(),
            sheets: 0,
            room: 0,
            kind: std::marker::PhantomData,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.sheets * SHEET
    }

    /// Makes sure that the next few inserts succeed.
    #[inline]
    pub(crate) fn reserve(&mut self, count: usize, system: &impl System) -> Option<()> {
        if self.room < count {
            self.add_sheet(system)?;
        }
        Some(())
    }

    #[cold]
    fn add_sheet(&mut self, system: &impl System) -> Option<()> {
        let sheet = NonNull::new(system.map_records(SHEET)?.first_block().as_ptr())?.cast();
        // SAFETY: the mapping is new, aligned and large enough.
        unsafe {
            sheet.write(Sheet {
                links: Links::new(),
                used: Cell::new(0),
                touched: Cell::new(0),
                vacant: Cell::new(None),
            });
        }
        self.empty.push_front(Record(sheet));
        self.sheets += 1;
        self.room += Self::SLOTS;
        Some(())
    }

    /// `None` if no room was reserved.
    #[inline]
    pub(crate) fn insert(&mut self, record: T) -> Option<Record<T>> {
        let sheet = self.partial.front().or(self.empty.front())?;
        // SAFETY: the sheet is not full, so it has a vacant slot or an untouched one within its
        // mapping, and no record refers to either.
        let record = unsafe {
            let slot = match sheet.vacant.get() {
                Some(slot) => {
                    let slot = slot.cast::<Slot<T>>();
                    sheet.vacant.set((*slot.as_ptr()).link);
                    slot
                }
                None => Self::slot(sheet, sheet.touched.replace(sheet.touched.get() + 1)),
            };
            (*slot.as_ptr()).link = Some(sheet.erase());
            let place = slot.byte_add(offset_of!(Slot<T>, record)).cast();
            place.write(record);
            Record(place)
        };
        self.set_used(sheet, sheet.used.get() + 1);
        self.room -= 1;
        Some(record)
    }

    /// # Safety
    /// `record` came from this slab, and no copy of it is used again.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, record: Record<T>) {
        // SAFETY: the record lies in a slot, whose link is its sheet, and the slot is now ours.
        let sheet = unsafe {
            let slot = record.erase().byte_sub(offset_of!(Slot<T>, record));
            let link = &mut (*slot.cast::<Slot<T>>().as_ptr()).link;
            let sheet = Record::<Sheet>::restore(link.unwrap_unchecked());
            *link = sheet.vacant.replace(Some(slot));
            sheet
        };
        self.set_used(sheet, sheet.used.get() - 1);
        self.room += 1;
    }

    /// Gives one empty sheet back to the system, if it can.
    pub(crate) fn shrink(&mut self, system: &impl System) -> bool {
        let Some(sheet) = self.empty.front() else {
            return false;
        };
        self.empty.remove(sheet);
        // SAFETY: the sheet holds no record and is in no list.
        let unmapped = unsafe { system.unmap(Pages::at(sheet.0.addr().get(), SHEET)) };
        if unmapped {
            self.sheets -= 1;
            self.room -= Self::SLOTS;
        } else {
            self.empty.push_front(sheet);
        }
        unmapped
    }

    /// # Safety
    /// `index` is less than [`Self::SLOTS`].
    unsafe fn slot(sheet: Record<Sheet>, index: usize) -> NonNull<Slot<T>> {
        // SAFETY: that many slots fit in the mapping after its header.
        unsafe { sheet.0.add(1).cast::<Slot<T>>().add(index) }
    }

    #[inline]
    fn set_used(&mut self, sheet: Record<Sheet>, used: usize) {
        let before = sheet.used.replace(used);
        if before.min(used) == 0 || before.max(used) == Self::SLOTS {
            self.list_for(before).remove(sheet);
            self.list_for(used).push_front(sheet);
        }
    }

    fn list_for(&mut self, used: usize) -> &mut List<Sheet> {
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
        for sheet in self.partial.iter().chain(self.full.iter()) {
            for index in 0..sheet.touched.get() {
                // SAFETY: the slot has been touched, so its link is written; if that is the sheet,
                // it holds a record.
                unsafe {
                    let slot = Self::slot(sheet, index);
                    if (*slot.as_ptr()).link == Some(sheet.erase()) {
                        records.push(Record(slot.byte_add(offset_of!(Slot<T>, record)).cast()));
                    }
                }
            }
        }
        assert_eq!(records.len() + self.room, self.sheets * Self::SLOTS);
        records
    }
}
