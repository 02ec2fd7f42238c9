//! Checked mode: finds writes outside a block, writes after its free, and second frees.
//!
//! ```text
//! | padding to the alignment | guard | the caller's bytes | guard |     a block of the heap
//! ```
//!
//! What is known of each block lies in the [`Ledger`], out of reach of stray writes. A freed block is
//! filled with poison and held back, and is examined again before the heap may reuse it.
//!
//! A copy that has adopted a host's heap checks its own blocks, inside the host's. So the sites that it
//! names are never asked for by the host's `malloc`, which an interpreter calls at any moment.

mod ledger;
mod report;

use super::sites::Origin;
use super::state::{self, Watch};
use crate::address::MIB;
use crate::entry::{Slot, slow};
use crate::sync::Lock;
use ledger::{Entry, Ledger};
use report::Fault;
use std::sync::OnceLock;
use std::{fmt, ptr, slice};

/// Catches an index that is off by a cache line, or by one SIMD vector.
const GUARD_BYTES: usize = 64;

/// A freed block is held back until this much has been freed after it.
const HELD_BYTES: usize = 64 * MIB;

/// Frames recorded for each call. Up to half of them are the allocator's own.
const DEPTH: usize = 32;

/// As a float of any width this is NaN, which spreads to every result that depends on it.
const FRESH: u8 = 0xFF;
/// As a pointer this faults, and as a float it is huge and negative.
const FREED: u8 = 0xFD;
const GUARD: u8 = 0xFB;

/// No other lock is taken under this one.
pub(super) static LEDGER: Lock<Ledger> = Lock::new(Ledger::new());

static PROVIDER: OnceLock<fn(&mut dyn fmt::Write)> = OnceLock::new();

/// Whether the process runs in checked mode, which `NDALLOC_CHECK=1` selects at its start.
pub fn is_checked() -> bool {
    Watch::now().checked()
}

/// In checked mode, examines every block now, and stops the program with a report if one is damaged.
/// Otherwise it does nothing.
///
/// Without this, damage is found when a block is freed, when it is about to be reused, or at exit. Call
/// it before and after an operation to learn whether that is the one that writes where it should not.
pub fn check() {
    if state::has_checked_blocks() {
        let finding = LEDGER.lock().examine_all();
        if let Some(finding) = finding {
            finding.report(&here(None));
        }
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        let finding = state::has_checked_blocks().then(|| LEDGER.lock().examine_all());
        if let Some(finding) = finding.flatten() {
            finding.report(
                &Origin::written_by(|text| _ = text.write_str("exit")).unwrap_or(Origin::UNKNOWN),
            );
        }
    }
    at_exit
};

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
fn here(slot: Option<&Slot>) -> Origin {
    // The unwinder and the provider may both allocate.
    if report::has_begun() || slot.is_some_and(|slot| slot.inside_tracker.replace(true)) {
        return Origin::UNKNOWN;
    }
    let origin = match PROVIDER.get().copied().and_then(Origin::written_by) {
        Some(origin) => origin,
        None => Origin::stack(DEPTH),
    };
    slot.inspect(|slot| slot.inside_tracker.set(false));
    origin
}

pub(super) fn allocate(
    slot: &Slot,
    is_malloc: bool,
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    let front = align.max(GUARD_BYTES);
    let total = size.saturating_add(front + GUARD_BYTES);
    let mut start = slow::allocate_for(slot, is_malloc, total, align, zeroed);
    if start.is_null() && release_held(slot, is_malloc, None) {
        start = slow::allocate_for(slot, is_malloc, total, align, zeroed);
    }
    if start.is_null() {
        return start;
    }
    // SAFETY: all this lies within the new block.
    let block = unsafe {
        let block = start.add(front);
        block.sub(GUARD_BYTES).write_bytes(GUARD, GUARD_BYTES);
        block.write_bytes(FRESH, if zeroed { 0 } else { size });
        block.add(size).write_bytes(GUARD, GUARD_BYTES);
        block
    };
    let origin = here(Some(slot));
    let address = block.expose_provenance();
    if LEDGER.lock().add(address, size, front, &origin).is_none() {
        // SAFETY: nobody has been given it.
        unsafe { slow::free_for(slot, is_malloc, start) };
        return ptr::null_mut();
    }
    block
}

/// # Safety
/// The caller gives up the block, if it is a live one.
pub(super) unsafe fn free(slot: &Slot, is_malloc: bool, block: *mut u8, size: Option<usize>) {
    let origin = here(Some(slot));
    let freed = LEDGER.lock().begin_free(block.addr(), size, &origin);
    match freed {
        Ok(size) => {
            // SAFETY: the ledger had a live block of this size here, and now it is ours.
            unsafe { block.write_bytes(FREED, size) };
            LEDGER.lock().hold(block.addr());
            release_held(slot, is_malloc, Some(HELD_BYTES));
        }
        // SAFETY: the caller's promise. The host's `malloc` may have made it, and the host will check.
        Err(finding) if finding.fault == Fault::Unknown && slow::has_host() => unsafe {
            slow::free_for(slot, is_malloc, block);
        },
        Err(finding) => finding.report(&origin),
    }
}

/// Gives the heap the held blocks after which `later_bytes` have been freed, or all. False if none.
fn release_held(slot: &Slot, is_malloc: bool, later_bytes: Option<usize>) -> bool {
    let mut any = false;
    let next = || LEDGER.lock().take_oldest(later_bytes.unwrap_or(0));
    while let Some((address, entry)) = next() {
        // SAFETY: the block is out of the ledger, so it is ours alone, and not yet the heap's.
        unsafe {
            if let Some(fault) = damage(address, &entry) {
                let finding = LEDGER.lock().finding(fault, address, &entry);
                finding.report(&here(Some(slot)));
            }
            let start = ptr::with_exposed_provenance_mut(address - entry.front);
            slow::free_for(slot, is_malloc, start);
        }
        any = true;
    }
    any
}

/// The first stray write in or around a block.
///
/// # Safety
/// The entry describes the block at this address, which the heap has not been given back.
unsafe fn damage(address: usize, entry: &Entry) -> Option<Fault> {
    let changed = |start: usize, length: usize, byte: u8| {
        // SAFETY: the caller's promise. No correct program is writing to these bytes.
        let bytes: &[u8] =
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), length) };
        // Comparing the bytes with their neighbours goes at the speed of `memcmp`.
        let (&first, rest) = bytes.split_first()?;
        let intact = first == byte && rest == &bytes[..rest.len()];
        (!intact).then(|| bytes.iter().position(|&found| found != byte))?
    };
    let poisoned = if entry.is_held() { entry.size } else { 0 };
    let after = || changed(address + entry.size, GUARD_BYTES, GUARD);
    let before = || changed(address - GUARD_BYTES, GUARD_BYTES, GUARD);
    (changed(address, poisoned, FREED).map(Fault::WriteAfterFree))
        .or_else(|| after().map(|offset| Fault::Overrun(entry.size + offset)))
        .or_else(|| before().map(|offset| Fault::Underrun(GUARD_BYTES - offset)))
}
