//! The threads' caches of a separate heap.
//!
//! The caches belong to the heap and are destroyed with it, so no thread needs to be told. A thread
//! finds its cache by its [number](Slot::number). When a thread exits, its cached blocks go to a
//! sweep, or to the next thread that gets its number.

use super::Core;
use super::parent::Parent;
use crate::address::Block;
use crate::arena::{Span, SpanBackend};
use crate::cache::{Depot, Fence, LightCache, Stops};
use crate::class::Class;
use crate::extent::Age;
use crate::meta::List;
use crate::os::{Os, System};
use crate::process::attach;
use crate::process::thread::{NUMBERS, Slot, THREAD_NUMBERS};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, Cell, Counter};
use std::cell::RefCell;
use std::ptr::{self, NonNull};

static STOPS: Stops = Stops::new();

#[repr(C)]
pub(super) struct Caches {
    /// Each is set by the holder of its number, with `Release` for other threads' `Acquire`.
    by_number: [AtomicPtr<LightCache>; THREAD_NUMBERS],
    /// No cache has a higher number.
    highest: Counter,
    granted: Counter,
}

/// Fences all threads, after which every cache that has been stopped can be drained.
pub(super) fn fence_all_threads() -> Fence {
    // SAFETY: `fence_all_threads` returns true only once every thread has passed a memory fence.
    unsafe { STOPS.fence(|| Os.fence_all_threads()) }
}

impl Caches {
    pub(super) fn new() -> Self {
        Self {
            by_number: [const { AtomicPtr::new(ptr::null_mut()) }; THREAD_NUMBERS],
            highest: Counter::new(),
            granted: Counter::new(),
        }
    }

    /// The calling thread's cache.
    #[inline(always)]
    pub(super) fn own(&self, slot: &Slot) -> Option<&LightCache> {
        // SAFETY: this thread or an earlier holder of its number made it, and it lasts as long as the heap.
        unsafe { self.by_number[slot.number()].load(Relaxed).as_ref() }
    }

    /// Each cache, with its thread's number.
    fn places(&self) -> impl Iterator<Item = (usize, NonNull<LightCache>)> {
        let places = self
            .by_number
            .iter()
            .take(self.highest.get() + 1)
            .enumerate();
        places.filter_map(|(number, place)| Some((number, NonNull::new(place.load(Acquire))?)))
    }

    fn all(&self) -> impl Iterator<Item = (usize, &LightCache)> {
        // SAFETY: a cache is complete when it is published, and lasts as long as the heap.
        (self.places()).map(|(number, cache)| (number, unsafe { cache.as_ref() }))
    }

    /// An upper bound on the bytes that the caches hold.
    #[inline]
    pub(super) fn granted(&self) -> usize {
        self.granted.level()
    }

    /// The bytes of their blocks, and of the caches themselves.
    pub(super) fn totals(&self) -> (usize, usize) {
        let totals = self.all().map(|(_, cache)| cache.totals());
        totals.fold((0, 0), |(blocks, metadata), (more, arrays)| {
            (blocks + more, metadata + size_of::<LightCache>() + arrays)
        })
    }
}

/// A heap as the [`Depot`] of its caches. It collects the spans that flushes empty, which cannot be
/// freed while the cache's lock is held.
pub(super) struct Flushes<'a> {
    heap: &'a Core,
    age: Age,
    emptied: RefCell<&'a mut List<Span>>,
}

impl Depot for Flushes<'_> {
    #[inline]
    fn refill(&self, class: Class, slots: &[Cell<Block>]) -> usize {
        self.heap.central.refill(class, slots, self.heap)
    }

    #[inline]
    unsafe fn flush(&self, class: Class, blocks: &[Cell<Block>]) {
        let (heap, emptied) = (self.heap, &mut *self.emptied.borrow_mut());
        if (heap.central).flush(0, class, blocks, self.age, emptied, heap) > 0 {
            heap.note_bad_block(blocks[0].get());
        }
    }

    fn granted(&self) -> &Counter {
        &self.heap.shared.caches.granted
    }

    fn new_array(&self, length: usize) -> Option<NonNull<[Cell<Block>]>> {
        let first = self.heap.parent.allocate(length)?;
        Some(NonNull::slice_from_raw_parts(first, length))
    }

    unsafe fn free_array(&self, array: NonNull<[Cell<Block>]>) {
        // SAFETY: `array` came from `new_array`, which got it from the parent, and is not used
        // again.
        unsafe {
            self.heap
                .parent
                .free(array.cast::<Cell<Block>>(), array.len())
        };
    }
}

impl Core {
    /// Runs `work`, and then frees the spans that it has put in the list.
    #[inline]
    pub(super) fn releasing<T>(&self, work: impl FnOnce(&mut List<Span>) -> T) -> T {
        let mut emptied = List::new();
        let result = work(&mut emptied);
        while let Some(span) = emptied.pop_front() {
            // SAFETY: the span is empty, and has just left the only list that held it.
            unsafe { self.free_piece(self.central.release(span, self)) };
        }
        result
    }

    #[inline]
    pub(super) fn with_depot<T>(&self, age: Age, work: impl FnOnce(&Flushes) -> T) -> T {
        self.releasing(|emptied| {
            work(&Flushes {
                heap: self,
                age,
                emptied: RefCell::new(emptied),
            })
        })
    }

    /// Gives the thread a number if it has none. A watched heap is never swept, so its
    /// threads get no number and no cache.
    #[inline(always)]
    pub(super) fn numbered<'a>(&self, slot: &'a Slot) -> &'a Slot {
        if slot.number() == 0 && self.parent == Parent::Lends {
            attach::take_number(slot);
        }
        slot
    }

    /// The calling thread's cache, which is made on first use. `None` if the thread has no number,
    /// or there is no memory.
    #[inline]
    pub(super) fn cache_for(&self, slot: &Slot) -> Option<&LightCache> {
        self.shared
            .caches
            .own(slot)
            .or_else(|| self.add_cache(slot))
    }

    #[cold]
    fn add_cache(&self, slot: &Slot) -> Option<&LightCache> {
        let number =
            Some(slot.number()).filter(|&number| number > 0 && !self.shared.is_inherited())?;
        let cache = self.parent.allocate::<LightCache>(1)?;
        // SAFETY: the block is new and made for a cache.
        unsafe { cache.write(LightCache::new()) };
        self.shared.caches.highest.raise(number);
        self.shared.caches.by_number[number].store(cache.as_ptr(), Release);
        self.shared.caches.own(slot)
    }

    /// Stops each cache's fast path from popping, and returns whether any cache has blocks to
    /// drain. The cache of a thread that has exited is emptied at once, since that needs no fence.
    pub(super) fn stop_caches(&self) -> bool {
        let mut is_any_stopped = false;
        for (number, cache) in self.shared.caches.all() {
            if NUMBERS.try_take(number) {
                // SAFETY: we have just taken the cache's number, so we own the cache until we give
                // the number back.
                self.with_depot(Age::Old, |depot| unsafe { cache.flush_all(depot) });
                NUMBERS.give_back(number);
            } else {
                is_any_stopped |= cache.stop(&STOPS);
            }
        }
        is_any_stopped
    }

    /// Takes the blocks of the caches that were stopped before `fence`.
    pub(super) fn drain_stopped(&self, fence: Fence) {
        for (_, cache) in self.shared.caches.all() {
            // SAFETY: the caches were stopped with `STOPS`, and `fence` came from `STOPS` too.
            self.with_depot(Age::Old, |depot| unsafe { cache.drain(fence, depot) });
        }
    }

    /// Empties every cache. The calling thread's own needs no fence.
    pub(super) fn drain_caches(&self, slot: &Slot) {
        if let Some(cache) = self.shared.caches.own(slot) {
            // SAFETY: `cache` is the calling thread's.
            self.with_depot(Age::Old, |depot| unsafe { cache.flush_all(depot) });
        }
        if self.stop_caches() {
            self.drain_stopped(fence_all_threads());
        }
    }

    /// # Safety
    /// As for [`Core::destroy`].
    pub(super) unsafe fn destroy_caches(&self) {
        for (_, cache) in self.shared.caches.places() {
            // SAFETY: each cache came from the parent, and the heap is not used again, as this
            // function requires.
            unsafe {
                self.with_depot(Age::Old, |depot| cache.as_ref().free_arrays(depot));
                self.parent.free(cache, 1);
            }
        }
    }
}
