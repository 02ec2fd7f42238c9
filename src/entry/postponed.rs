//! Frees that come while a fork holds the heap's locks.
//!
//! Another library's fork handler can run under those locks and wait for its threads to end, and an
//! ending thread frees. So its blocks wait here, and the forking thread frees them afterwards.

use super::heaps::HEAP;
use super::thread::current_caller;
use crate::address::{Block, PAGE, Pages};
use crate::heap::Side;
use crate::os::{Linux, System};
use crate::sync::{AtomicUsize, Lock, Ordering, is_fork_under_way, is_forking_thread};

/// A growing list of blocks, in a mapping of its own because the heap is locked.
struct Waiting {
    pages: Pages,
    count: usize,
}

impl Waiting {
    fn slots(&self) -> *mut Block {
        self.pages.first_block().as_ptr().cast()
    }

    /// `None` if the system has no memory for it.
    fn push(&mut self, block: Block) -> Option<()> {
        if self.pages.is_empty() {
            self.pages = Linux.map_records(PAGE)?;
        } else if self.count * size_of::<Block>() == self.pages.bytes() {
            // SAFETY: the mapping is this list's alone, and only `pages` holds its address.
            self.pages = unsafe { Linux.remap(self.pages, 2 * self.pages.bytes()) }?;
        }
        // SAFETY: the mapping now has room for one more.
        unsafe { self.slots().add(self.count).write(block) };
        self.count += 1;
        Some(())
    }

    /// # Safety
    /// Each block was given up, once.
    unsafe fn free_all(self) {
        // SAFETY: `push` has written this many slots, and the list ends here with its mapping.
        unsafe {
            for slot in 0..self.count {
                HEAP.free(current_caller(), self.slots().add(slot).read());
            }
            if !self.pages.is_empty() {
                Linux.unmap(self.pages);
            }
        }
    }
}

/// A list while a forking thread has yet to come for it. The one lock that a fork does not hold.
static WAITING: Lock<Option<Waiting>> = Lock::new(None);

/// The process that forks. A thread that a handler starts in the child reads what the fork copied, and
/// so keeps away from [`WAITING`]. It guards no other memory.
static PARENT: AtomicUsize = AtomicUsize::new(0);

fn this_process() -> usize {
    Linux.current_thread().process()
}

/// For a thread that is about to take every lock in order to fork.
pub(super) fn open() {
    PARENT.store(this_process(), Ordering::Relaxed);
    let (pages, count) = (Pages::NONE, 0);
    *WAITING.lock() = Some(Waiting { pages, count });
}

/// True if the block is taken, to be freed after the fork.
///
/// # Safety
/// The caller gives the block up.
#[inline]
pub(super) unsafe fn take(block: Block) -> bool {
    #[cold]
    fn add(block: Block) -> bool {
        let push = |waiting: &mut Waiting| waiting.push(block);
        PARENT.load(Ordering::Relaxed) == this_process()
            && WAITING.lock().as_mut().and_then(push).is_some()
    }
    is_fork_under_way() && !is_forking_thread() && add(block)
}

/// Frees the blocks that have waited.
///
/// # Safety
/// This thread has called [`open`], and still holds the heap's locks.
pub(super) unsafe fn close(side: Side) {
    if side == Side::Child {
        // SAFETY: only threads of the parent take it, so whoever held it is gone.
        unsafe { WAITING.hold_for_fork(false) };
    }
    // The forking thread would pass through `lock`.
    let waiting = loop {
        match WAITING.try_lock() {
            Some(mut waiting) => break waiting.take(),
            None => std::thread::yield_now(),
        }
    };
    // A child's list may be half written. Its blocks stay, like all else that the lost threads held.
    if let (Some(waiting), Side::Parent) = (waiting, side) {
        // SAFETY: each block was given up to `take`, once.
        unsafe { waiting.free_all() };
    }
}
