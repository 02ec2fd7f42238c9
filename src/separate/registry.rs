//! The list of this copy's separate heaps, and the sweep that visits them.
//!
//! A visit makes system calls, so it drops the list's lock and keeps its heap alive with a count
//! instead. Whoever drops the last count destroys the heap.

use super::Core;
use super::caches::fence_all_threads;
use super::parent::Parent;
use crate::meta::{Linked, Links, List, Record};
use crate::process::loans;
use crate::process::thread::{EntryPoint, Native};
use crate::sync::{Cell, Lock};
use std::ptr::NonNull;

static HEAPS: Lock<List<Core>> = Lock::new(List::new());

/// A heap's place in the list, whose lock guards it.
pub(super) struct Entry {
    links: Links<Core>,
    /// One for the program, and one for each visit.
    holders: Cell<usize>,
}

impl Entry {
    pub(super) fn new() -> Self {
        Self {
            links: Links::new(),
            holders: Cell::new(1),
        }
    }
}

impl Linked for Core {
    fn links(&self) -> &Links<Self> {
        &self.entry.links
    }
}

/// # Safety
/// The heap is new, and is ended only by [`remove`].
pub(super) unsafe fn add(heap: NonNull<Core>) {
    // SAFETY: `heap` points to a `Core`, which is not freed until it has left the list.
    let heap = unsafe { Record::<Core>::restore(heap.cast()) };
    _ = loans::SWEEP_SEPARATE_HEAPS.set(sweep);
    heap.control(|| HEAPS.lock().push_back(heap));
}

/// Destroys a heap. If a sweep is visiting it, that sweep does so when it finishes. A sweep never
/// touches the blocks themselves.
///
/// # Safety
/// It was added, and the program does not use it again.
pub(super) unsafe fn remove(heap: NonNull<Core>) {
    // SAFETY: the program's count keeps the heap alive until `let_go` gives that count up.
    let parent = Native::slot().in_a_call(|| unsafe {
        heap.as_ref().stop_at_bad_block();
        let parent = heap.as_ref().parent;
        let_go(Record::restore(heap.cast()));
        parent
    });
    if parent == Parent::Lends {
        loans::ask_for_sweep(Native::slot());
    }
}

/// # Safety
/// The caller holds the heap, and does not use it again.
unsafe fn let_go(heap: Record<Core>) {
    let mut heaps = HEAPS.lock();
    if heap.entry.holders.replace(heap.entry.holders.get() - 1) == 1 {
        heaps.remove(heap);
        drop(heaps);
        // SAFETY: nothing holds it, and no visit can find it now.
        unsafe { Core::destroy(heap.erase().cast()) };
    }
}

/// Calls `visit` on each heap that is `wanted`, with no lock held.
fn visit_each(wanted: impl Fn(&Core) -> bool, mut visit: impl FnMut(&Core)) {
    let hold_next = |last: Option<Record<Core>>| {
        let heaps = HEAPS.lock();
        let first = last.map_or(heaps.front(), List::after);
        let next =
            std::iter::successors(first, |&heap| List::after(heap)).find(|heap| wanted(heap));
        next.inspect(|heap| heap.entry.holders.set(heap.entry.holders.get() + 1))
    };
    let mut next = hold_next(None);
    while let Some(heap) = next {
        visit(&heap);
        next = hold_next(Some(heap));
        // SAFETY: `hold_next` took this hold.
        unsafe { let_go(heap) };
    }
}

/// Drains every cache, with one fence for all, and sweeps the spans. Busy threads are drained too:
/// refilling their stacks costs less than finding out which threads are asleep.
fn sweep(everything: bool) -> usize {
    let is_wanted = |heap: &Core| heap.reclaimable() + heap.reported.get() > 0;
    let (mut is_any_stopped, mut returned) = (false, 0);
    visit_each(is_wanted, |heap| is_any_stopped |= heap.stop_caches());
    let fence = is_any_stopped.then(fence_all_threads);
    visit_each(is_wanted, |heap| {
        fence.inspect(|&fence| heap.drain_stopped(fence));
        returned += heap.sweep_spans(everything);
        heap.stop_at_bad_block();
        heap.report_reclaimable();
    });
    returned
}
