//! A counting filter of the addresses of recorded blocks. It lets most frees skip the recorders.
//!
//! `Relaxed` is enough, because whoever frees a block received it after it was recorded.

use std::hint::black_box;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// A count that reaches 255 stays there.
static COUNTS: [AtomicU8; 1 << 19] = [const { AtomicU8::new(0) }; 1 << 19];

/// Neighbouring objects share a cache line of counts. Large blocks often lie at multiples of a large
/// power of two, so higher bits are mixed in.
#[inline]
fn count(address: usize) -> &'static AtomicU8 {
    &COUNTS[((address >> 4) + (address >> 23)) % COUNTS.len()]
}

#[inline]
pub(crate) fn may_have(address: usize) -> bool {
    count(address).load(Relaxed) != 0
}

fn change(address: usize, by: i8) {
    let changed = |count: u8| (count != u8::MAX).then(|| count.saturating_add_signed(by));
    _ = count(address).fetch_update(Relaxed, Relaxed, changed);
}

pub(super) fn add(address: usize) {
    change(address, 1);
}

pub(super) fn remove(address: usize) {
    change(address, -1);
}

/// Makes the filter resident.
pub(crate) fn touch() {
    for count in COUNTS.iter().step_by(4096) {
        // The compiler could turn adding 0 into a load.
        count.fetch_add(black_box(0), Relaxed);
    }
}
