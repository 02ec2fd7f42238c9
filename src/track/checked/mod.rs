//! Checked mode: finds writes outside a block, writes after its free, and second frees. It can list leaks too.
//!
//! ```text
//! | padding to the alignment | guard | the caller's bytes | guard |     a block of the heap
//! ```
//!
//! What is known of each block lies in the [`Ledger`], out of reach of stray writes. A freed block is
//! filled with poison and put in quarantine, and is examined again before the heap may reuse it.
//!
//! A copy of ndalloc that has adopted a host's heap checks its own blocks, inside the host's. So
//! the host's `malloc`, which an interpreter may call at any moment, never runs that copy's site
//! provider.

mod leaks;
mod ledger;
mod report;

use super::flags::Flags;
use super::sites::{Origin, Site};
use super::switch;
use crate::policy::tracking::{CHECKED_DEPTH, GUARD_BYTES, QUARANTINE_BYTES};
use crate::process::thread::{ThreadSlot, TrackState};
use crate::process::{self, host};
use ledger::{FREED, FRESH, GUARD, LEDGER, Ledger, damage};
use report::Fault;
use std::sync::OnceLock;
use std::{fmt, ptr};

static PROVIDER: OnceLock<fn(&mut dyn fmt::Write)> = OnceLock::new();

/// Whether the process runs in checked mode, which `NDALLOC_CHECK=1` or `NDALLOC_CHECK=leaks` selects at its start.
pub fn is_checked() -> bool {
    switch::flags().has(Flags::CHECKED)
}

/// In checked mode, examines every block now, and stops the program with a report if one is damaged.
/// Otherwise it does nothing.
///
/// Without this, damage is found when a block is freed, when it is about to be reused, or at exit. Call
/// it before and after an operation to learn whether that is the one that writes where it should not.
pub fn check() {
    if process::is_checked() {
        let finding = LEDGER.lock().examine_all();
        if let Some(finding) = finding {
            finding.report(here());
        }
    }
}

crate::os::at_exit! {
    let finding = process::is_checked().then(|| LEDGER.lock().examine_all());
    if let Some(finding) = finding.flatten() {
        let exit = Origin::written_by(|text| _ = text.write_str("exit"));
        finding.report(exit.as_ref().map_or(Site::UNKNOWN, Site::of));
    }
    if process::lists_leaks() {
        leaks::list();
    }
}

/// Lets a library say where each call comes from, in place of the native stack. Only the first provider
/// counts.
///
/// It runs on the calling thread, at each allocation and free in checked mode, with no lock held. It may
/// allocate. If it writes nothing, the native stack is used; text past 512 bytes is dropped.
#[cfg(feature = "internal")]
pub fn set_site_provider(provider: fn(&mut dyn fmt::Write)) {
    _ = PROVIDER.set(provider);
}

/// Where the present call comes from.
fn here() -> Site {
    let thread = TrackState::current();
    if report::has_begun() || thread.inside_tracker.get() {
        return Site::UNKNOWN;
    }
    // The unwinder and the provider may both allocate.
    let text = || PROVIDER.get().copied().and_then(Origin::written_by);
    thread.untracked(|| Site::of(&text().unwrap_or_else(|| Origin::stack(CHECKED_DEPTH))))
}

pub(super) fn allocate(slot: &ThreadSlot, size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let front = align.max(GUARD_BYTES);
    let total = size.saturating_add(front + GUARD_BYTES);
    let mut start = process::allocate(slot, total, align, zeroed);
    if start.is_null() && release_quarantined(slot, None) {
        start = process::allocate(slot, total, align, zeroed);
    }
    if start.is_null() {
        return start;
    }
    // SAFETY: the new block has `front + size + GUARD_BYTES` bytes, and `front` is at least
    // `GUARD_BYTES`.
    let block = unsafe {
        let block = start.add(front);
        block.sub(GUARD_BYTES).write_bytes(GUARD, GUARD_BYTES);
        block.write_bytes(FRESH, if zeroed { 0 } else { size });
        block.add(size).write_bytes(GUARD, GUARD_BYTES);
        block
    };
    let site = here();
    let address = block.expose_provenance();
    let added = Ledger::with_room().add(address, size, front, site);
    if added.is_some() {
        return block;
    }
    // SAFETY: `start` is the block just allocated, and it has not been handed out.
    unsafe { process::free(slot, start) };
    ptr::null_mut()
}

pub(super) fn size_of(block: *const u8) -> Option<usize> {
    LEDGER.lock().size_of(block.addr())
}

/// # Safety
/// The caller gives up the block, if it is a live one.
pub(super) unsafe fn free(slot: &ThreadSlot, block: *mut u8, size: Option<usize>) {
    let site = here();
    let begun = Ledger::with_room().begin_free(block.addr(), size, site);
    match begun {
        Ok(size) => {
            // SAFETY: the ledger had a live block of this size here, and `begin_free` marked it as
            // freed, so no other thread can free it.
            unsafe { block.write_bytes(FREED, size) };
            LEDGER.lock().quarantine(block.addr());
            // A host would list our quarantined blocks as leaks, so release them all. It has a
            // quarantine of its own.
            let is_listed = process::lists_leaks() && host::get().is_some();
            release_quarantined(slot, (!is_listed).then_some(QUARANTINE_BYTES));
        }
        // SAFETY: the caller gives up `block`, which is the host's. The host checks its own pointers.
        Err(finding) if finding.fault == Fault::Unknown && host::get().is_some() => unsafe {
            process::free(slot, block);
        },
        Err(finding) => finding.report(site),
    }
}

/// Frees each quarantined block after which at least `later_bytes` have been freed, or all of them
/// for `None`. False if it freed none.
fn release_quarantined(slot: &ThreadSlot, later_bytes: Option<usize>) -> bool {
    let mut any = false;
    let next = || LEDGER.lock().take_oldest(later_bytes.unwrap_or(0));
    while let Some((address, entry)) = next() {
        // SAFETY: we took the block out of the ledger, so no other thread can reach it, and the
        // heap has not been given it yet.
        unsafe {
            if let Some(fault) = damage(address, &entry) {
                entry.finding(fault, address).report(here());
            }
            let start = ptr::with_exposed_provenance_mut(address - entry.front);
            process::free(slot, start);
        }
        any = true;
    }
    any
}
