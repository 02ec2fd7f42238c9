//! Forwards requests to the C library's `malloc`, so that a tool which watches `malloc` sees each
//! block. On a target with no heap, every request is forwarded to the system's allocator.
//!
//! These figures guard no other memory, so they are `Relaxed`.

mod blocks;
pub(crate) mod counts;

use super::route::may_have_forwarded;
use crate::backend::Overdraft;
use crate::heap::Stats;
use crate::os::tools;
use crate::sync::AtomicUsize;
use crate::sync::Ordering::Relaxed;
use std::ptr;

/// The usable bytes of the forwarded blocks.
static LIVE: AtomicUsize = AtomicUsize::new(0);
/// The peak of forwarded plus heap bytes, sampled at each forwarded allocation.
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// A block, or null. The heap's blocks take up `in_heap` bytes of `limit`.
#[cold]
pub(super) fn allocate(
    size: usize,
    align: usize,
    zeroed: bool,
    [in_heap, limit]: [usize; 2],
) -> *mut u8 {
    let room = limit.saturating_sub(in_heap);
    let is_refused = |live: usize| live > room && !Overdraft::draw();
    if is_refused(LIVE.load(Relaxed).saturating_add(size)) {
        return ptr::null_mut();
    }
    let block = tools::allocate(size, align, zeroed);
    if block.is_null() {
        return block;
    }
    // SAFETY: `block` is a new block of the C library's, and we free it only if we are not
    // returning it.
    unsafe {
        // A sanitizer reports one usable byte in an empty block, yet TSan reports a read of that
        // byte.
        let size = if size == 0 {
            0
        } else {
            tools::usable_size(block)
        };
        // Other threads may have taken the room meanwhile.
        let live = LIVE.fetch_add(size, Relaxed).saturating_add(size);
        if is_refused(live) || !blocks::add(block.addr(), size) {
            uncount(size);
            tools::free(block);
            return ptr::null_mut();
        }
        PEAK.fetch_max(live + in_heap, Relaxed);
        counts::note(size, 0);
    }
    block
}

/// Subtracts from `LIVE`, stopping at 0. A program can make the count wrong by passing one of our
/// blocks to `free` itself.
fn uncount(size: usize) {
    _ = LIVE.fetch_update(Relaxed, Relaxed, |live| Some(live.saturating_sub(size)));
}

/// # Safety
/// The caller gives up the block. Unless a tool is there to report it, it is a forwarded one.
#[cold]
pub(super) unsafe fn free(block: *mut u8) {
    // SAFETY: a recorded block is a live block of the C library's, and the caller gives it up.
    unsafe {
        if let Some(size) = blocks::remove(block.addr(), || tools::usable_size(block)) {
            uncount(size);
            counts::note(0, size);
        }
        tools::free(block);
    }
}

/// The size of a forwarded block. Any address will do.
#[inline]
pub(crate) fn usable_size(block: *const u8) -> Option<usize> {
    // SAFETY: a block that is in the record is a live one of the C library's.
    let measure = || unsafe { tools::usable_size(block) };
    may_have_forwarded().then(|| blocks::size(block.addr(), measure))?
}

/// Whether an address lies in a forwarded block. Any address will do.
#[inline]
pub(crate) fn owns(address: *const u8) -> bool {
    may_have_forwarded() && blocks::reach(address.addr())
}

/// The heap's figures, with the forwarded blocks added.
pub(super) fn counted_in(mut stats: Stats) -> Stats {
    let live = LIVE.load(Relaxed);
    stats.live_bytes += live;
    stats.mapped_bytes += live;
    let peak = PEAK.load(Relaxed).max(stats.peak_live_bytes);
    if may_have_forwarded() {
        stats.peak_live_bytes = peak.max(stats.live_bytes);
    }
    stats
}

pub(super) fn reset_peak() {
    PEAK.store(LIVE.load(Relaxed), Relaxed);
}
