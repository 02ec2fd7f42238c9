//! The threads' caches of a separate heap.
//!
//! The caches belong to the heap and are destroyed with it, so no thread needs to be told. A thread
//! finds its cache by its [number](ThreadSlot::number). When a thread exits, its cached blocks go to a
//! sweep, or to the next thread that gets its number.

use super::Core;
use super::parent::Parent;
use crate::address::Block;
use crate::arena::{Span, SpanBackend};
use crate::cache::{self, ALL_SLOTS, Budget, CacheBackend, Request, Requests, Room, SHORT_SLOTS};
use crate::class::Class;
use crate::extent::Age;
use crate::meta::List;
use crate::os::{Os, System};
use crate::process::attach;
use crate::process::thread::{NUMBERS, THREAD_NUMBERS, ThreadSlot};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, Cell, Counter};
use std::cell::RefCell;
use std::ptr::{self, NonNull};

type Cache = cache::Cache<()>;

/// One sequence for all heaps, so that one fence serves them all.
static REQUESTS: Requests = Requests::new();

#[repr(C)]
pub(super) struct Caches {
    /// Each is set by the holder of its number, with `Release` for other threads' `Acquire`.
    by_number: [AtomicPtr<Cache>; THREAD_NUMBERS],
    /// No cache has a higher number.
    highest: Counter,
    budget: Budget,
}

/// The requests up to this number were made before every thread passed a fence, unless the system
/// refused that.
#[derive(Clone, Copy)]
pub(super) struct Fence {
    last_request: usize,
    is_done: bool,
}

pub(super) fn fence_all_threads() -> Fence {
    Fence {
        last_request: REQUESTS.last(),
        is_done: Os.fence_all_threads(),
    }
}

impl Caches {
    pub(super) fn new() -> Self {
        Self {
            by_number: [const { AtomicPtr::new(ptr::null_mut()) }; THREAD_NUMBERS],
            highest: Counter::new(),
            budget: Budget::new(),
        }
    }

    /// The calling thread's cache.
    #[inline(always)]
    pub(super) fn own(&self, slot: &ThreadSlot) -> Option<&Cache> {
        // SAFETY: this thread or an earlier holder of its number made it, and it lasts as long as the heap.
        unsafe { self.by_number[slot.number()].load(Relaxed).as_ref() }
    }

    /// Each cache, with its thread's number.
    fn places(&self) -> impl Iterator<Item = (usize, NonNull<Cache>)> {
        let places = self
            .by_number
            .iter()
            .take(self.highest.get() + 1)
            .enumerate();
        places.filter_map(|(number, place)| Some((number, NonNull::new(place.load(Acquire))?)))
    }

    fn all(&self) -> impl Iterator<Item = (usize, &Cache)> {
        // SAFETY: a cache is complete when it is published, and lasts as long as the heap.
        (self.places()).map(|(number, cache)| (number, unsafe { cache.as_ref() }))
    }

    /// An upper bound on the bytes that the caches hold.
    #[inline]
    pub(super) fn granted(&self) -> usize {
        self.budget.granted()
    }
}

/// A heap as the backend of its caches. It collects the spans that flushes empty, which cannot be
/// freed while the cache's lock is held.
pub(super) struct Lists<'a> {
    heap: &'a Core,
    emptied: RefCell<&'a mut List<Span>>,
}

impl CacheBackend for &Lists<'_> {
    #[inline]
    fn refill(&self, class: Class, slots: &[Cell<Block>]) -> usize {
        self.heap.central.refill(class, slots, self.heap)
    }

    #[inline]
    unsafe fn flush(&self, class: Class, blocks: &[Cell<Block>], age: Age) {
        let (heap, emptied) = (self.heap, &mut *self.emptied.borrow_mut());
        if !blocks.is_empty() && (heap.central).flush(0, class, blocks, age, emptied, heap) > 0 {
            heap.note_bad_block(blocks[0].get());
        }
    }

    fn note_bad_block(&self, block: Block) {
        self.heap.note_bad_block(block);
    }

    #[inline]
    fn budget(&self) -> &Budget {
        &self.heap.shared.caches.budget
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
    pub(super) fn with_lists<T>(&self, work: impl FnOnce(&Lists) -> T) -> T {
        self.releasing(|emptied| {
            let emptied = RefCell::new(emptied);
            work(&Lists {
                heap: self,
                emptied,
            })
        })
    }

    /// The bytes of the caches' blocks, and of the caches themselves.
    pub(super) fn cache_totals(&self) -> (usize, usize) {
        (self.shared.caches.all()).fold((0, 0), |(blocks, metadata), (_, cache)| {
            self.with_lists(|lists| {
                let locked = cache.lock(lists);
                let own = size_of::<Cache>() + cache.all_slots().len() * size_of::<cache::Slot>();
                (blocks + locked.bytes(), metadata + own)
            })
        })
    }

    /// Gives the thread a number if it has none. A watched heap is never swept, so its
    /// threads get no number and no cache.
    #[inline(always)]
    pub(super) fn numbered<'a>(&self, slot: &'a ThreadSlot) -> &'a ThreadSlot {
        if slot.number() == 0 && self.parent == Parent::Lends {
            attach::take_number(slot);
        }
        slot
    }

    /// Counts a miss of the calling thread's cache, which is made on first use. The result is the cache
    /// and its room to grow, or `None` if the thread has no number, or there is no memory.
    #[inline]
    pub(super) fn cache_for(&self, slot: &ThreadSlot) -> Option<(&Cache, Room)> {
        let cache = self
            .shared
            .caches
            .own(slot)
            .or_else(|| self.add_cache(slot))?;
        let (room, has_earned_more) = cache.note_miss();
        if has_earned_more && let Some(slots) = self.new_slots(ALL_SLOTS) {
            // SAFETY: the cache is this thread's, and both sets of slots are the parent's.
            unsafe {
                let old = self.with_lists(|lists| cache.lock(lists).replace_slots(slots));
                self.free_slots(old);
            }
        }
        Some((cache, room))
    }

    fn new_slots(&self, count: usize) -> Option<NonNull<[cache::Slot]>> {
        Some(NonNull::slice_from_raw_parts(
            self.parent.allocate(count)?,
            count,
        ))
    }

    /// # Safety
    /// They came from [`Core::new_slots`], and are not used again.
    unsafe fn free_slots(&self, slots: NonNull<[cache::Slot]>) {
        // SAFETY: the parent allocated this many.
        unsafe { self.parent.free(slots.cast::<cache::Slot>(), slots.len()) };
    }

    #[cold]
    fn add_cache(&self, slot: &ThreadSlot) -> Option<&Cache> {
        let (caches, number) = (&self.shared.caches, slot.number());
        let slots = (number > 0).then(|| self.new_slots(SHORT_SLOTS))??;
        // SAFETY: both blocks are new and zeroed, and the slots are freed only with the cache.
        unsafe {
            let Some(cache) = self.parent.allocate::<Cache>(1) else {
                self.free_slots(slots);
                return None;
            };
            Cache::build(cache, (), slots);
            caches.highest.raise(number);
            caches.by_number[number].store(cache.as_ptr(), Release);
        }
        caches.own(slot)
    }

    /// # Safety
    /// The caller owns the cache.
    unsafe fn flush_cache(&self, cache: &Cache) {
        // SAFETY: the caller is the only thread that uses the stacks.
        self.with_lists(|lists| unsafe { cache.lock(lists).answer(Request::FlushAll, Age::Old) });
    }

    /// Asks each cache for its blocks, and returns whether any has some to drain. The cache of a
    /// thread that has exited is emptied at once, since that needs no fence.
    pub(super) fn stop_caches(&self) -> bool {
        let mut is_any_stopped = false;
        for (number, cache) in self.shared.caches.all() {
            if NUMBERS.try_take(number) {
                // SAFETY: we have just taken the cache's number, so we own the cache until we give
                // the number back.
                unsafe { self.flush_cache(cache) };
                NUMBERS.give_back(number);
            } else {
                let ask = |lists: &Lists| cache.lock(lists).ask(Request::FlushAll, &REQUESTS);
                is_any_stopped |= self.with_lists(ask);
            }
        }
        is_any_stopped
    }

    /// Takes the blocks of the caches that were stopped before `fence`.
    pub(super) fn drain_stopped(&self, fence: Fence) {
        for (_, cache) in self.shared.caches.all() {
            self.with_lists(|lists| {
                let mut cache = cache.lock(lists);
                if cache.is_waiting(fence.last_request) {
                    // SAFETY: the request was made before the fence.
                    unsafe { cache.drain(fence.is_done) };
                }
            });
        }
    }

    /// Empties every cache. The calling thread's own needs no fence.
    pub(super) fn drain_caches(&self, slot: &ThreadSlot) {
        // SAFETY: the cache is the calling thread's.
        (self.shared.caches.own(slot)).inspect(|cache| unsafe { self.flush_cache(cache) });
        if self.stop_caches() {
            self.drain_stopped(fence_all_threads());
        }
    }

    /// # Safety
    /// As for [`Core::destroy`].
    pub(super) unsafe fn destroy_caches(&self) {
        for (_, cache) in self.shared.caches.places() {
            // SAFETY: each cache and its slots came from the parent, and the heap is not used again,
            // as this function requires.
            unsafe {
                self.free_slots(cache.as_ref().all_slots());
                self.parent.free(cache, 1);
            }
        }
    }
}
