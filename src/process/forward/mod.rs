//! Forwards requests to the C library's `malloc`, so that a tool which watches `malloc` sees each
//! block. On a target with no heap, every request is forwarded to the system's allocator.
//!
//! | mode        | requests are forwarded | the fast paths miss, because                  |
//! |-------------|------------------------|-----------------------------------------------|
//! | `UNDECIDED` |                        | no thread has a cache yet                     |
//! | `NEVER`     | never                  |                                               |
//! | `ALWAYS`    | always                 | no thread ever gets one                       |
//! | `WATCHING`  | while memray tracks    | the layer above has forced every slow path    |
//!
//! The mode is decided before the first block is made. After that, the only change is from `NEVER`
//! to `WATCHING`. Each change is `Release`, and pairs with the `Acquire` of each request.
//! Everything else is `Relaxed`: a thread that receives a forwarded block also sees the mode in
//! which it was made.

mod blocks;
pub(crate) mod counts;

use super::heaps::heap;
use super::host;
use super::thread::Slot;
use crate::address::Block;
use crate::backend::Overdraft;
use crate::class::{MAX_EXACT, MAX_MEDIUM};
use crate::heap::Stats;
use crate::os::{HAS_HEAP, tools};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{AtomicU8, AtomicUsize};
use std::ptr;

const UNDECIDED: u8 = 0;
const NEVER: u8 = 1;
const ALWAYS: u8 = 2;
#[cfg(all(feature = "track", feature = "internal"))]
const WATCHING: u8 = 3;

static MODE: AtomicU8 = AtomicU8::new(UNDECIDED);

/// While `WATCHING`: the address of `malloc` when no profiler has redirected it.
static USUAL_MALLOC: AtomicUsize = AtomicUsize::new(0);

/// See [`roomy_up_to`].
static ROOMY_UP_TO: AtomicUsize = AtomicUsize::new(if HAS_HEAP { MAX_EXACT } else { 0 });

/// The usable bytes of the forwarded blocks.
static LIVE: AtomicUsize = AtomicUsize::new(0);
/// The peak of forwarded plus heap bytes, sampled at each forwarded allocation.
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn mode() -> u8 {
    #[cold]
    fn decide() -> u8 {
        let mode = if tools::is_present() { ALWAYS } else { NEVER };
        if mode == ALWAYS {
            ROOMY_UP_TO.store(0, Relaxed);
        }
        let earlier = MODE.compare_exchange(UNDECIDED, mode, AcqRel, Acquire);
        earlier.err().unwrap_or(mode)
    }
    match MODE.load(Acquire) {
        // This is a constant, so the compiler leaves the heap's code out of the program.
        _ if !HAS_HEAP => ALWAYS,
        UNDECIDED => decide(),
        mode => mode,
    }
}

/// Whether a request made now goes to the C library.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    match mode() {
        NEVER => false,
        ALWAYS => true,
        _ => tools::current_malloc() != USUAL_MALLOC.load(Relaxed),
    }
}

/// Whether every request is forwarded, for the life of the process. That is so if Valgrind or a
/// sanitizer has replaced `malloc`, or the target has no heap.
#[inline(always)]
pub(crate) fn is_always_on() -> bool {
    mode() == ALWAYS
}

/// False only if no block has been forwarded.
#[inline(always)]
pub(crate) fn may_have_blocks() -> bool {
    mode() != NEVER
}

/// The largest request whose block is sure to have its class's full size. It is [`MAX_EXACT`], or 0
/// under a tool, which gives a block only the size asked for.
#[inline(always)]
pub(crate) fn roomy_up_to() -> usize {
    ROOMY_UP_TO.load(Relaxed)
}

/// From now on, forwards requests whenever calls of `malloc` do not go to `usual_malloc`.
///
/// # Safety
/// The fast paths are switched off for good. They assume that every small block is the heap's, and
/// would cache a forwarded one.
#[cfg(all(feature = "track", feature = "internal"))]
pub(crate) unsafe fn watch(usual_malloc: usize) {
    if mode() == NEVER {
        USUAL_MALLOC.store(usual_malloc, Relaxed);
        MODE.store(WATCHING, crate::sync::Ordering::Release);
    }
}

/// A block, or null.
#[cold]
pub(crate) fn allocate(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let in_heap = heap().resident().saturating_sub(heap().reclaimable());
    let room = super::limit().saturating_sub(in_heap);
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

/// Frees a forwarded block. Returns false, and does nothing, if the block may be the heap's. Under
/// a tool the heap has no blocks, so every pointer goes to the tool, which reports invalid ones.
///
/// # Safety
/// Unless this gives false, the caller gives up the block.
#[cold]
pub(crate) unsafe fn free(block: *mut u8) -> bool {
    // SAFETY: a recorded block is a live block of the C library's, and the caller gives it up. Any
    // other pointer gets this far only under a tool, which reports it.
    unsafe {
        match blocks::remove(block.addr(), || tools::usable_size(block)) {
            Some(size) => {
                uncount(size);
                counts::note(0, size);
            }
            None if is_always_on() => {}
            None => return false,
        }
        tools::free(block);
    }
    true
}

/// The size of a forwarded block. Any address will do.
#[inline]
pub(crate) fn usable_size(block: *const u8) -> Option<usize> {
    // SAFETY: a block that is in the record is a live one of the C library's.
    let measure = || unsafe { tools::usable_size(block) };
    may_have_blocks().then(|| blocks::size(block.addr(), measure))?
}

/// Whether an address lies in a forwarded block. Any address will do.
#[inline]
pub(crate) fn owns(address: *const u8) -> bool {
    may_have_blocks() && blocks::reach(address.addr())
}

/// Reallocates a block that is forwarded, or whose replacement will be. `None` if neither is.
///
/// # Safety
/// The caller owns the block, and gives it up unless the result is `None` or null.
#[cold]
pub(super) unsafe fn reallocate(
    slot: &Slot,
    block: *mut u8,
    size: usize,
    align: usize,
) -> Option<*mut u8> {
    let in_heap = || match host::get() {
        _ if !is_on() => None,
        Some(host) => host.usable_size(block),
        None => heap().usable_size(Block::from_ptr(block)),
    };
    let Some(old_size) = usable_size(block).or_else(in_heap) else {
        // SAFETY: the pointer is not one of our blocks, and a tool is present to report that.
        return is_always_on().then(|| unsafe { tools::reallocate(block, size) });
    };
    // C's `realloc` may lose the alignment, so we allocate and copy. As in the heap, a large block
    // gains a spare quarter, so that growing in small steps takes linear time. Under a tool that
    // checks bounds it gets no spare room.
    let is_roomy = !is_always_on() && old_size.min(size) > MAX_MEDIUM;
    let roomy = old_size + old_size / 4;
    if is_roomy
        && (old_size - old_size / 5..=old_size).contains(&size)
        && block.addr().is_multiple_of(align)
    {
        return Some(block);
    }
    let mut new = ptr::null_mut();
    if is_roomy && (old_size..roomy).contains(&size) {
        new = super::allocate(slot, roomy, align, false);
    }
    if new.is_null() {
        new = super::allocate(slot, size, align, false);
    }
    if !new.is_null() {
        // SAFETY: the copy fits both blocks, and the caller gives up the old one.
        unsafe {
            new.copy_from_nonoverlapping(block, old_size.min(size));
            super::free(slot, block);
        }
    }
    Some(new)
}

/// The heap's figures, with the forwarded blocks added.
pub(super) fn counted_in(mut stats: Stats) -> Stats {
    let live = LIVE.load(Relaxed);
    stats.live_bytes += live;
    stats.mapped_bytes += live;
    let peak = PEAK.load(Relaxed).max(stats.peak_live_bytes);
    if may_have_blocks() {
        stats.peak_live_bytes = peak.max(stats.live_bytes);
    }
    stats
}

pub(super) fn reset_peak() {
    PEAK.store(LIVE.load(Relaxed), Relaxed);
}
