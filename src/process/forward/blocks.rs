//! Which of the C library's blocks are ours.
//!
//! No tool can answer that for an arbitrary address, and a table of addresses would make a leak
//! checker think that every block is reachable. So we record blocks in bitmaps. A block is recorded
//! only while the program owns it.

use crate::process::bitmap::Bitmap;
use std::ops::Range;

/// The unit of the bitmaps, in bytes. Every block starts at a multiple of it.
const GRAIN: usize = size_of::<usize>();

/// An aligned run of this many grains takes a single bit, so that recording a large block is cheap.
const RUN: usize = 512;

/// The first grain of each block.
static STARTS: Bitmap = Bitmap::new();
/// `RUNS` has the runs that lie wholly inside a block, and `GRAINS` the grains at either end.
static RUNS: Bitmap = Bitmap::new();
static GRAINS: Bitmap = Bitmap::new();

/// The parts of the record that cover a block.
fn cover(address: usize, size: usize) -> [(&'static Bitmap, Range<usize>); 3] {
    let (start, end) = (address / GRAIN, (address + size).div_ceil(GRAIN));
    let first_run = start.next_multiple_of(RUN).min(end);
    let last_grains = (end - end % RUN).max(first_run);
    [
        (&GRAINS, start..first_run),
        (&RUNS, first_run / RUN..last_grains / RUN),
        (&GRAINS, last_grains..end),
    ]
}

fn first_grain(address: usize) -> Range<usize> {
    address / GRAIN..address / GRAIN + 1
}

/// False if there is no memory for the record.
pub(super) fn add(address: usize, size: usize) -> bool {
    let parts = cover(address, size);
    let added = parts.into_iter().all(|(bitmap, part)| bitmap.insert(part))
        && STARTS.insert(first_grain(address));
    if !added {
        uncover(address, size);
    }
    added
}

/// The size of the block that starts at `address`. `measure` is called only for a recorded block
/// that is not empty.
pub(super) fn size(address: usize, measure: impl FnOnce() -> usize) -> Option<usize> {
    starts_at(address).then(|| if covers(address) { measure() } else { 0 })
}

/// Removes the block that starts at `address`, and returns its [`size`].
pub(super) fn remove(address: usize, measure: impl FnOnce() -> usize) -> Option<usize> {
    let size = size(address, measure).filter(|_| STARTS.remove(first_grain(address)))?;
    uncover(address, size);
    Some(size)
}

fn uncover(address: usize, size: usize) {
    for (bitmap, part) in cover(address, size) {
        bitmap.remove(part);
    }
}

/// Whether a block starts at this address, or covers it.
pub(super) fn reach(address: usize) -> bool {
    covers(address) || starts_at(address)
}

fn starts_at(address: usize) -> bool {
    address.is_multiple_of(GRAIN) && STARTS.contains(address / GRAIN)
}

fn covers(address: usize) -> bool {
    GRAINS.contains(address / GRAIN) || RUNS.contains(address / GRAIN / RUN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_covered_from_its_first_byte_to_its_last_until_it_is_removed() {
        const PAGE: usize = RUN * GRAIN;
        for offset in [0, GRAIN, PAGE - GRAIN] {
            for size in [0, GRAIN, PAGE - GRAIN, PAGE, PAGE + GRAIN, 3 * PAGE] {
                let block = 16 * PAGE + offset..16 * PAGE + offset + size;
                let around = || (15 * PAGE..22 * PAGE).step_by(GRAIN / 2);
                assert!(add(block.start, size));
                assert!(around().all(|at| covers(at) == block.contains(&at)));
                assert!(around().all(|at| starts_at(at) == (at == block.start)));
                assert_eq!(remove(block.start + 1, || size), None);
                assert_eq!(remove(block.start, || size), Some(size));
                assert_eq!(remove(block.start, || size), None);
                assert!(!around().any(covers));
            }
        }
    }
}
