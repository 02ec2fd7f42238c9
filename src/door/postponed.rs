//! Frees that come while a fork holds the heap's locks.
//!
//! Another library's fork handler can run under those locks and wait for its threads to end, and an
//! ending thread frees. So its blocks wait here, and the forking thread frees them afterwards.

use super::heaps::HEAP;
use super::thread::current_caller;
use crate::address::Block;
use crate::heap::Side;
use crate::sync::{Lock, is_fork_under_way, is_forking_thread};

/// Past this many, a free waits for the fork.
const ROOM: usize = 256;

struct Waiting {
    /// Whether a forking thread has yet to come for the blocks.
    open: bool,
    count: usize,
    blocks: [Block; ROOM],
}

/// The one lock that a fork does not hold.
static WAITING: Lock<Waiting> = Lock::new(Waiting {
    open: false,
    count: 0,
    blocks: [Block(0); ROOM],
});

/// For a thread that is about to take every lock in order to fork.
pub(super) fn open() {
    WAITING.lock().open = true;
}

/// True if the block is taken, to be freed after the fork.
///
/// # Safety
/// The caller gives the block up.
#[inline]
pub(super) unsafe fn take(block: Block) -> bool {
    #[cold]
    fn add(block: Block) -> bool {
        let mut waiting = WAITING.lock();
        let count = waiting.count;
        let taken = waiting.open && count < ROOM;
        if taken {
            waiting.blocks[count] = block;
            waiting.count += 1;
        }
        taken
    }
    is_fork_under_way() && !is_forking_thread() && add(block)
}

/// Frees the blocks that have waited.
///
/// # Safety
/// This thread has called [`open`], and still holds the heap's locks.
pub(super) unsafe fn close(side: Side) {
    if side == Side::Child {
        // SAFETY: this is the child, so whoever held it is gone.
        unsafe { WAITING.hold_for_fork(false) };
    }
    // The forking thread would pass through `lock`.
    let mut waiting = loop {
        match WAITING.try_lock() {
            Some(waiting) => break waiting,
            None => std::thread::yield_now(),
        }
    };
    waiting.open = false;
    let count = std::mem::take(&mut waiting.count);
    // A child's list may be half written. Its blocks stay, like all else that the lost threads held.
    if side == Side::Parent {
        for &block in waiting.blocks.iter().take(count) {
            // SAFETY: each was given up to `take`, once.
            unsafe { HEAP.free(current_caller(), block) };
        }
    }
}
