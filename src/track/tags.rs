//! Which scope a block is charged to.
//!
//! Budgets need about a thousand times as many samples as the heap profile, and cannot afford a large block
//! and a table entry for each. So they sample by address: one address in every [`BUDGET_STRIDE`] is a
//! *point*, and a block is sampled if it covers a point. A free can tell that by arithmetic alone.
//!
//! A page has at most one point, and a point lies in at most one block. So the block's tag is kept in the
//! page map, under the page of its first point, and only the block's owner uses it.

use super::scope::{self, PROVIDER, Scope};
use crate::address::{PAGE, Pages};
use crate::os::{Os, keeping_errno};
use crate::policy::tracking::BUDGET_STRIDE;
use crate::process::{self, thread::TrackState};
use std::ptr;
use std::sync::Arc;

const _: () = assert!(BUDGET_STRIDE >= PAGE);

/// One byte, as a fraction of the stride with 32 bits. Multiplying by it is cheaper than a remainder.
const BYTE: u32 = u32::MAX / BUDGET_STRIDE as u32;

/// The distance from an address to the next point, as such a fraction.
#[inline(always)]
fn to_point(block: *mut u8) -> u32 {
    (block.addr() as u32).wrapping_mul(BYTE.wrapping_neg())
}

fn first_point(block: *mut u8) -> usize {
    block.addr() + (to_point(block) / BYTE) as usize
}

#[inline(always)]
pub(crate) fn covers_point(block: *mut u8, size: usize) -> bool {
    u64::from(to_point(block)) < (size as u64).wrapping_mul(BYTE.into())
}

/// A reference to a scope, and the bytes that the scope was charged.
pub(super) struct Tag(*const Scope, usize);

impl Tag {
    /// Removes the tag of a block that the caller owns. `size` is from the size asked for to the usable size.
    #[inline]
    pub(super) fn take(block: *mut u8, size: usize) -> Option<Self> {
        let point = covers_point(block, size).then(|| first_point(block))?;
        let [scope, bytes] = process::heap().page_map().take_tag(point)?;
        Some(Self(ptr::with_exposed_provenance(scope), bytes))
    }

    /// Tags a block that the caller owns, and that covers a point.
    pub(super) fn put(self, block: *mut u8) {
        let (map, point) = (process::heap().page_map(), first_point(block));
        let tag = [self.0.expose_provenance(), self.1];
        // A block that was forwarded to a tool may lie where the page map has no leaf yet.
        let cover = || keeping_errno(|| map.cover(Pages::at(point, 1), &Os));
        if (map
            .set_tag(point, tag)
            .or_else(|| cover().and(map.set_tag(point, tag))))
        .is_some()
        {
            std::mem::forget(self);
        }
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        // SAFETY: the tag holds a reference from `charge`, and gives it up.
        unsafe {
            (*self.0).credit(self.1);
            Scope::release(self.0);
        }
    }
}

/// Charges a new block that covers a point to the thread's scope, if there is one, and gives the block back.
#[inline(never)]
pub(crate) extern "C" fn charge(thread: &TrackState, block: *mut u8, size: usize) -> *mut u8 {
    let scope = scope::current(thread);
    if !scope.is_null() {
        // A smaller block is sampled with the probability `size / BUDGET_STRIDE`.
        let bytes = size.max(BUDGET_STRIDE);
        // SAFETY: `current` gives a live scope, from `Arc::as_ptr`.
        let is_over = unsafe {
            Arc::increment_strong_count(scope);
            (*scope).charge(bytes)
        };
        Tag(scope, bytes).put(block);
        if let Some(provider) = PROVIDER
            .get()
            .filter(|_| is_over && thread.scope.get().is_null())
        {
            thread.untracked(|| (provider.passed)(scope, size));
        }
    }
    block
}

#[test]
fn a_block_covers_a_point_exactly_if_its_first_point_lies_in_it() {
    let at = ptr::without_provenance_mut;
    let addresses = (1 << 20) - 20_000..(1 << 20) + 20_000;
    let points = Vec::from_iter(addresses.filter(|&address| covers_point(at(address), 1)));
    for (&point, &next) in points.iter().zip(&points[1..]) {
        assert!((next - point).abs_diff(BUDGET_STRIDE) <= 1);
        for start in point + 1..=next {
            assert_eq!(first_point(at(start)), next);
            assert!(
                covers_point(at(start), next - start + 1) && !covers_point(at(start), next - start)
            );
        }
    }
    assert!(points.len() > 7);
}
