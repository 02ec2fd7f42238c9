//! Work that a fork kept out of the heap, which is mostly frees. It waits here until the fork is over.
//!
//! The list is made of pages of its own, as the heap cannot be asked for any.

use super::fork::GATE;
use super::fork_safe::ResettableLock;
use crate::address::{PAGE, Pages};
use crate::os::{Os, System};
use std::cell::UnsafeCell;
use std::ptr::NonNull;

type Job = (unsafe fn(*mut u8), *mut u8);

/// All zero bytes are an empty page.
struct Page {
    next: Option<NonNull<Page>>,
    count: usize,
    jobs: [Option<Job>; PAGE / size_of::<Job>() - 1],
}

struct List {
    lock: ResettableLock,
    first: UnsafeCell<Option<NonNull<Page>>>,
}

// SAFETY: the pages are reached only under the lock, or by the one thread that has taken them out.
unsafe impl Sync for List {}

static LIST: List = List {
    lock: ResettableLock::new(),
    first: UnsafeCell::new(None),
};

/// Has `work` called with `block` once the gate is open, on any thread. In the child it is never called:
/// there the block stays in use, like all else that the lost threads held. So it does if there is no memory
/// to note it in.
///
/// # Safety
/// That call is sound.
#[cold]
pub(crate) unsafe fn postpone(work: unsafe fn(*mut u8), block: *mut u8) {
    let mut spare: Option<NonNull<Page>> = None;
    loop {
        let lock = LIST.lock.lock();
        // SAFETY: the lock is held, and each page is a zeroed mapping that only the list refers to.
        unsafe {
            let first = &mut *LIST.first.get();
            if let Some(mut spare) = spare {
                spare.as_mut().next = first.replace(spare);
            }
            if let Some(page) = first.map(|mut page| page.as_mut())
                && let Some(place) = page.jobs.get_mut(page.count)
            {
                *place = Some((work, block));
                page.count += 1;
                break;
            }
        }
        drop(lock);
        let Some(pages) = Os.map_metadata(size_of::<Page>()) else {
            return;
        };
        spare = NonNull::new(pages.first_block().as_ptr().cast());
    }
    // The forking thread may have looked at the list already. Then the lock has shown us that the gate is open.
    run();
}

/// Does the work that has waited, unless a fork is under way. That one's thread will then call this.
pub(super) fn run() {
    if !GATE.is_open() {
        return;
    }
    let lock = LIST.lock.lock();
    // SAFETY: the lock is held.
    let mut next = unsafe { (*LIST.first.get()).take() };
    drop(lock);
    while let Some(page) = next {
        // SAFETY: the page is out of the list and ours alone, and `postpone` vouches for each job.
        unsafe {
            next = page.as_ref().next;
            let jobs = page.as_ref().jobs.iter().flatten();
            jobs.for_each(|&(work, block)| work(block));
            Os.unmap(Pages::at(page.addr().get(), size_of::<Page>()));
        }
    }
}

/// Drops the parent's list, which may be half written.
///
/// # Safety
/// As for [`ResettableLock::reset`].
pub(super) unsafe fn forget() {
    // SAFETY: no other thread is using the list.
    unsafe {
        LIST.lock.reset();
        LIST.first.get().write(None);
    }
}
