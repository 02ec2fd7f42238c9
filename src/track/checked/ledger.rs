//! The records of checked mode: every block that is live or in quarantine, by its address.
//!
//! Always: a block that has an entry has not been given back to the heap. The quarantined blocks
//! form a queue from `oldest` to `newest`, whose costs add up to `quarantined_bytes`.

use super::report::{Fault, Finding};
use crate::meta::{AddressTable, Mapped};
use crate::policy::tracking::GUARD_BYTES;
use crate::sync::{Guard, Lock, Recover};
use crate::track::sites::Site;
use std::{ptr, slice};

/// Fills new blocks. As a float of any width it is NaN, which spreads to every result that depends
/// on it.
pub(super) const FRESH: u8 = 0xFF;
/// Fills freed blocks. As a pointer it faults, and as a float it is huge and negative.
pub(super) const FREED: u8 = 0xFD;
pub(super) const GUARD: u8 = 0xFB;

/// No other lock is taken under this one.
pub(super) static LEDGER: Lock<Ledger> = Lock::new(Ledger::new());

/// What a quarantined block costs beyond its own bytes: its guards and its entry.
const OVERHEAD: usize = 256;

/// No block has this address.
const NOWHERE: usize = 0;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) size: usize,
    /// The offset of the caller's bytes in the heap's block.
    pub(super) front: usize,
    allocated_at: Site,
    freed_at: Option<Site>,
    /// The address of the next block in quarantine. `None` until this one is poisoned and queued.
    next_in_quarantine: Option<usize>,
}

impl Entry {
    pub(super) fn is_quarantined(&self) -> bool {
        self.next_in_quarantine.is_some()
    }

    pub(super) fn finding(&self, fault: Fault, address: usize) -> Finding {
        Finding {
            fault,
            address,
            size: self.size,
            allocated_at: Some(self.allocated_at),
            freed_at: self.freed_at,
        }
    }

    fn cost(&self) -> usize {
        self.front + self.size + OVERHEAD
    }
}

pub(super) struct Ledger {
    entries: AddressTable<Entry>,
    oldest: usize,
    newest: usize,
    quarantined_bytes: usize,
}

/// Every block keeps its entry. Those in quarantine stay there.
impl Recover for Ledger {
    fn recover(&mut self) {
        self.entries.recover();
        (self.oldest, self.newest, self.quarantined_bytes) = (NOWHERE, NOWHERE, 0);
    }
}

impl Ledger {
    pub(super) const fn new() -> Self {
        Self {
            entries: AddressTable::new(),
            oldest: NOWHERE,
            newest: NOWHERE,
            quarantined_bytes: 0,
        }
    }

    /// Locks the ledger, with room for one more entry unless the system has no memory.
    pub(super) fn with_room() -> Guard<'static, Self> {
        AddressTable::lock_with_room(&LEDGER, |this| &mut this.entries, &Mapped)
    }

    /// Visits the site and the size of each block that is live at this moment, with no lock held.
    pub(super) fn each_live(mut visit: impl FnMut(Site, usize)) {
        AddressTable::visit_copy(
            &LEDGER,
            |this| &this.entries,
            |entry| {
                if entry.freed_at.is_none() {
                    visit(entry.allocated_at, entry.size);
                }
            },
        );
    }

    pub(super) fn size_of(&self, address: usize) -> Option<usize> {
        Some(self.entries.get(address)?.size)
    }

    /// Enters a block whose guards are written. `None` if there is no memory for that.
    pub(super) fn add(
        &mut self,
        address: usize,
        size: usize,
        front: usize,
        site: Site,
    ) -> Option<()> {
        let entry = Entry {
            size,
            front,
            allocated_at: site,
            freed_at: None,
            next_in_quarantine: None,
        };
        self.entries.insert(address, entry)
    }

    /// Marks a live, undamaged block as freed, and gives its size. The caller poisons it, with no lock
    /// held, and then calls [`Ledger::quarantine`].
    pub(super) fn begin_free(
        &mut self,
        address: usize,
        size: Option<usize>,
        site: Site,
    ) -> Result<usize, Finding> {
        let Some(entry) = self.entries.get_mut(address) else {
            return Err(Finding::unknown(address));
        };
        let fault = match size {
            _ if entry.freed_at.is_some() => Some(Fault::DoubleFree),
            Some(size) if size != entry.size => Some(Fault::WrongSize(size)),
            // SAFETY: a block that has an entry has not been given back to the heap.
            _ => unsafe { damage(address, entry) },
        };
        if let Some(fault) = fault {
            return Err(entry.finding(fault, address));
        }
        entry.freed_at = Some(site);
        Ok(entry.size)
    }

    pub(super) fn quarantine(&mut self, address: usize) {
        let Some(entry) = self.entries.get_mut(address) else {
            return;
        };
        entry.next_in_quarantine = Some(NOWHERE);
        self.quarantined_bytes += entry.cost();
        match self.entries.get_mut(self.newest) {
            Some(newest) => newest.next_in_quarantine = Some(address),
            None => self.oldest = address,
        }
        self.newest = address;
    }

    /// Removes the oldest quarantined block, if at least `later_bytes` were freed after it.
    pub(super) fn take_oldest(&mut self, later_bytes: usize) -> Option<(usize, Entry)> {
        let address = self.oldest;
        let entry = self.entries.get(address)?;
        let rest =
            Some(self.quarantined_bytes - entry.cost()).filter(|&rest| rest >= later_bytes)?;
        self.oldest = entry.next_in_quarantine?;
        if self.oldest == NOWHERE {
            self.newest = NOWHERE;
        }
        self.quarantined_bytes = rest;
        self.entries.remove(address);
        Some((address, entry))
    }

    pub(super) fn examine_all(&self) -> Option<Finding> {
        // A long overrun goes on into the blocks above, so the lowest is the one to blame.
        let damaged = self.entries.iter().filter_map(|(address, entry)| {
            // SAFETY: a block that has an entry has not been given back to the heap.
            unsafe { damage(address, &entry) }.map(|fault| (address, entry, fault))
        });
        let (address, entry, fault) = damaged.min_by_key(|&(address, ..)| address)?;
        Some(entry.finding(fault, address))
    }
}

/// The first stray write in or around a block.
///
/// # Safety
/// The entry describes the block at this address, which the heap has not been given back.
pub(super) unsafe fn damage(address: usize, entry: &Entry) -> Option<Fault> {
    let changed = |start: usize, length: usize, byte: u8| {
        // SAFETY: the range is a guard or the poisoned bytes of a block that we still hold, as this
        // function requires. No correct program writes to either.
        let bytes: &[u8] =
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), length) };
        // All bytes are equal if the slice equals itself shifted by one, and that is a fast
        // `memcmp`.
        let (&first, rest) = bytes.split_first()?;
        let intact = first == byte && rest == &bytes[..rest.len()];
        (!intact).then(|| bytes.iter().position(|&found| found != byte))?
    };
    let poisoned = if entry.is_quarantined() {
        entry.size
    } else {
        0
    };
    let after = || changed(address + entry.size, GUARD_BYTES, GUARD);
    let before = || changed(address - GUARD_BYTES, GUARD_BYTES, GUARD);
    (changed(address, poisoned, FREED).map(Fault::WriteAfterFree))
        .or_else(|| after().map(|offset| Fault::Overrun(entry.size + offset)))
        .or_else(|| before().map(|offset| Fault::Underrun(GUARD_BYTES - offset)))
}
