//! Work, mostly frees, that could not enter the heap during a fork. It waits here until the fork is
//! over.
//!
//! The list maps its own pages, because the heap is closed.

use super::fork::GATE;
use super::fork_safe::ResettableLock;
use crate::address::{PAGE, Pages};
use crate::os::{Os, System};
use std::cell::UnsafeCell;
use std::ptr::NonNull;

type Job = (unsafe fn(*mut u8), *mut u8);

/// A page of jobs. All zeros is an empty one.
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

/// Calls `work(block)` once the gate is open, on any thread. The job is dropped in the child, where
/// the block leaks like everything else that the parent's other threads held. It is also dropped if
/// there is no memory to record it.
///
/// # Safety
/// Calling `work(block)` once, later and on any thread, is sound.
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
    // The forking thread may already have emptied the list. If so, taking the lock has made its
    // opening of the gate visible to us, and we must run the job ourselves.
    run();
}

/// Runs the postponed jobs. During a fork it does nothing, because the forking thread calls it
/// afterwards.
pub(super) fn run() {
    if !GATE.is_open() {
        return;
    }
    let lock = LIST.lock.lock();
    // SAFETY: the lock is held.
    let mut next = unsafe { (*LIST.first.get()).take() };
    drop(lock);
    while let Some(page) = next {
        // SAFETY: we took the page out of the list, so no other thread can reach it. `postpone`
        // requires that each job be sound to call once.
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
    // SAFETY: no thread of this new child has used the list, as this function requires.
    unsafe {
        LIST.lock.reset();
        LIST.first.get().write(None);
    }
}
