//! What happens under a cache's lock: refill, flush and drain. No system call is made there.
//!
//! Always, for each class: the blocks are in the slots from its floor up to `top`, and the stack's
//! `bottom` and `limit` are as [`Locked::publish`] computes them from the state.

use super::local::{ALL_SLOTS, Cache, Forced, LOST, Request, State, array_for};
use super::sizing::{Budget, Room};
use super::stack::{NO_BLOCKS, Slot};
use crate::address::Block;
use crate::class::Class;
use crate::extent::Age;
use crate::policy::{MISSES_BEFORE_LONG_STACKS, THREAD_CACHE};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, Cell, Guard, MODEL, constructor};
use std::ops::Range;
use std::ptr::{self, NonNull};

/// The heap behind a cache. Each function is called under the cache's lock.
pub(crate) trait CacheBackend {
    /// Puts free blocks at the start of `slots`, and says how many.
    fn refill(&self, class: Class, slots: &[Slot]) -> usize;

    /// # Safety
    /// The caller gives the blocks up.
    unsafe fn flush(&self, class: Class, blocks: &[Slot], age: Age);

    fn note_bad_block(&self, block: Block);

    fn budget(&self) -> &Budget;
}

/// The sequence number of the last request to any of a set of caches. It lets one fence serve them all.
///
/// It is incremented with `Release`. So if a thread reads it with `Acquire` and then fences, every
/// request up to that number was made before the fence.
pub(crate) struct Requests(AtomicUsize);

impl Requests {
    constructor! {
        pub(crate) fn new() -> Self {
            Self(AtomicUsize::new(0))
        }
    }

    pub(crate) fn last(&self) -> usize {
        self.0.load(Acquire)
    }
}

/// A cache whose lock is held.
pub(crate) struct Locked<'a, A, B> {
    cache: &'a Cache<A>,
    pub(super) state: Guard<'a, State>,
    backend: B,
}

impl<A> Cache<A> {
    #[inline]
    pub(crate) fn lock<B: CacheBackend>(&self, backend: B) -> Locked<'_, A, B> {
        Locked {
            cache: self,
            state: self.state.lock(),
            backend,
        }
    }
}

impl Cache<()> {
    /// Counts a miss of the owner's. It returns the bounds on the stack's growth, and whether the
    /// cache has just earned [`ALL_SLOTS`].
    #[inline]
    pub(crate) fn note_miss(&self) -> (Room, bool) {
        let has_long_arrays = self.all_slots().len() == ALL_SLOTS;
        let room = Room {
            total: THREAD_CACHE,
            step: 1,
            misses: 0,
            longest: self.longest_stack(),
            is_hurried: false,
        };
        let is_due = MODEL || (self.pace.count_miss()).is_multiple_of(MISSES_BEFORE_LONG_STACKS);
        (room, is_due && !has_long_arrays)
    }
}

impl<A, B: CacheBackend> Locked<'_, A, B> {
    /// The slots that hold blocks. Unless the caller is the owner, the end of the range may be out of date.
    #[inline]
    pub(super) fn blocks(&self, class: Class) -> Range<usize> {
        let floor: usize = self.state.floors[class.index()].into();
        // Pairs with the owner's `Release`, which follows its writes to the slots below.
        let top = self.cache.stacks().top[class.index()].load(Acquire);
        // Half-way through a pop that misses, `top` is below the floor.
        let bytes = top.addr().saturating_sub(self.cache.slot(floor).addr());
        let bytes = if floor == usize::from(LOST) { 0 } else { bytes };
        floor..floor + bytes / size_of::<Slot>()
    }

    /// The slots that the capacity allows.
    #[inline]
    pub(super) fn allowed_slots(&self, class: Class) -> Range<usize> {
        let start = self.state.arrays[class.index()].into();
        start..start + self.state.sizing.capacity(class)
    }

    pub(crate) fn bytes(&self) -> usize {
        Class::all()
            .map(|class| self.blocks(class).len() * class.size())
            .sum()
    }

    /// Updates the `bottom` and `limit` that the fast path reads, from a class's floor and capacity.
    #[inline]
    fn publish(&self, class: Class) {
        let (cache, state) = (self.cache, &self.state);
        let bottom = match (state.forced, state.request) {
            (Forced::None, None) => cache.slot(state.floors[class.index()].into()),
            _ => NO_BLOCKS,
        };
        let limit = match state.forced {
            Forced::Everything => ptr::null_mut(),
            _ => cache.slot(self.allowed_slots(class).end),
        };
        // `Relaxed` is enough: the owner reads only slots that it wrote itself, or that it got with the lock.
        cache.stacks().bottom[class.index()].store(bottom, Relaxed);
        cache.stacks().limit[class.index()].store(limit, Relaxed);
    }

    fn publish_all(&self) {
        Class::all().for_each(|class| self.publish(class));
    }

    pub(super) fn force(&mut self, forced: Forced) {
        if std::mem::replace(&mut self.state.forced, forced) != forced {
            self.publish_all();
        }
    }

    /// Makes a request, which stops every pop. False if the cache has nothing to give up.
    pub(crate) fn ask(&mut self, request: Request, requests: &Requests) -> bool {
        if self.state.sizing.allowance() == 0 && self.bytes() == 0 {
            return false;
        }
        self.state.request = Some(match self.state.request {
            Some((earlier, number)) => (earlier.max(request), number),
            None => {
                self.state.request = Some((request, usize::MAX));
                self.publish_all();
                (request, requests.0.fetch_add(1, Release) + 1)
            }
        });
        true
    }

    /// Whether the owner has yet to answer a request numbered up to `last`.
    pub(crate) fn is_waiting(&self, last: usize) -> bool {
        self.state.request.is_some_and(|(_, number)| number <= last)
    }

    /// Moves the oldest blocks of one class to the start of `batch`, and gives their class and number.
    ///
    /// # Safety
    /// Every thread has passed a fence since the request was made. The caller flushes the blocks.
    pub(super) unsafe fn take_batch(&mut self, batch: &[Slot]) -> Option<(Class, usize)> {
        let class = Class::all().find(|&class| !self.blocks(class).is_empty())?;
        let pairs = batch.iter().zip(self.cache.slots(self.blocks(class)));
        let count = pairs.map(|(to, from)| to.set(from.get())).count();
        self.state.floors[class.index()] += count as u16;
        Some((class, count))
    }

    /// Takes all capacity away from a cache whose owner has not answered a request. If `is_fenced`,
    /// it takes the blocks too. Otherwise the owner must flush them itself.
    ///
    /// # Safety
    /// If `is_fenced`, every thread has passed a fence since the request was made.
    pub(crate) unsafe fn drain(&mut self, is_fenced: bool) {
        for class in Class::all() {
            // With no capacity, the owner's next free is a slow path, and can start a sweep.
            self.state.sizing.set(class, 0);
            if is_fenced {
                let blocks = self.blocks(class);
                self.state.floors[class.index()] = blocks.end as u16;
                // SAFETY: a pop before the fence has lowered the `top` that we read, and one after it
                // sees the request and misses.
                unsafe {
                    self.backend
                        .flush(class, self.cache.slots(blocks), Age::Old)
                };
            }
        }
        self.state.sizing.release_allowance(self.backend.budget());
        let unanswered = self.state.request.filter(|_| !is_fenced);
        self.state.request = unanswered.map(|(_, number)| (Request::FlushAll, number));
        self.publish_all();
    }
}

/// The methods that move `top`. Only the cache's owner may call them, or any thread while it has no owner.
impl<A, B: CacheBackend> Locked<'_, A, B> {
    /// Flushes all but the newest `keep` blocks, and moves those to the start of the array that suits the
    /// capacity. The result is their slots.
    ///
    /// # Safety
    /// No other thread is using the cache's stacks.
    #[inline]
    unsafe fn flush(&mut self, class: Class, keep: usize, age: Age) -> Range<usize> {
        let (blocks, capacity) = (self.blocks(class), self.state.sizing.capacity(class));
        let kept = blocks.len().min(keep).min(capacity);
        let (first_kept, start) = (blocks.end - kept, array_for(class, capacity));
        // A signal handler may fork here, and its child must not pop blocks that we have flushed.
        self.cache.stacks().stop(class);
        // SAFETY: only this thread pops, and the floor moves past these below.
        unsafe {
            self.backend
                .flush(class, self.cache.slots(blocks.start..first_kept), age)
        };
        if first_kept != start {
            let (from, to) = (first_kept..blocks.end, start..start + kept);
            let pairs = self.cache.slots(to).iter().zip(self.cache.slots(from));
            pairs.for_each(|(to, from)| to.set(from.get()));
        }
        if capacity > 0 {
            self.cache.fill_gap_below(start);
        }
        self.state.arrays[class.index()] = start as u16;
        self.state.floors[class.index()] = start as u16;
        self.cache.set_top(class, start + kept);
        self.publish(class);
        start..start + kept
    }

    /// Carries out `request`, and any request that was pending.
    ///
    /// # Safety
    /// As for [`Locked::flush`].
    #[cold]
    pub(crate) unsafe fn answer(&mut self, request: Request, age: Age) {
        let earlier = self.state.request.take();
        let everything =
            earlier.map_or(request, |(earlier, _)| earlier.max(request)) == Request::FlushAll;
        for class in Class::all() {
            if everything {
                self.state.sizing.set(class, 0);
            }
            if everything || self.state.sizing.shrink_if_idle(class) {
                // SAFETY: no other thread is using the stacks, as this function requires.
                unsafe { self.flush(class, usize::MAX, age) };
            } else if earlier.is_some() {
                self.publish(class);
            }
        }
        self.state.sizing.release_allowance(self.backend.budget());
    }

    /// # Safety
    /// As for [`Locked::flush`].
    #[inline]
    unsafe fn answer_any_request(&mut self) {
        if let Some((request, _)) = self.state.request {
            // SAFETY: no other thread is using the stacks, as this function requires.
            unsafe { self.answer(request, Age::Young) };
        }
    }

    /// Lengthens a stack that has missed. The caller must flush that class next, which moves its
    /// blocks to the array that the new capacity needs.
    ///
    /// # Safety
    /// As for [`Locked::flush`].
    #[inline]
    unsafe fn grow(&mut self, class: Class, room: Room) {
        self.state.sizing.grow(class, self.backend.budget(), room);
        while let Some(victim) = self.state.sizing.shrink_next() {
            // SAFETY: no other thread is using the stacks, as this function requires.
            unsafe { self.flush(victim, usize::MAX, Age::Young) };
        }
    }

    /// A block from the stack, which is first refilled from memory that the backend has ready.
    ///
    /// # Safety
    /// The caller owns the cache.
    #[inline]
    pub(crate) unsafe fn allocate(&mut self, class: Class, room: Room) -> Option<Block> {
        if self.state.forced == Forced::NextAllocation {
            self.force(Forced::None);
        }
        // SAFETY: the caller is the only thread that uses the stacks.
        let blocks = unsafe {
            self.answer_any_request();
            match self.blocks(class) {
                blocks if !blocks.is_empty() => blocks,
                _ => {
                    self.grow(class, room);
                    if self.state.sizing.capacity(class) == 0 {
                        // The class has no stack. Use a local slot, so that the cache's slots stay untouched.
                        let slot = [Cell::new(Block(0))];
                        return (self.backend.refill(class, &slot) > 0).then(|| slot[0].get());
                    }
                    let level = self.state.sizing.next_level(class, true);
                    self.refill(class, level.max(1))
                }
            }
        };
        let top = blocks.last()?;
        self.cache.set_top(class, top);
        Some(self.cache.slots(top..top + 1)[0].get())
    }

    /// Puts up to `count` blocks in a stack, in place of any that it has, and gives their slots.
    ///
    /// # Safety
    /// As for [`Locked::flush`]; and `count` is within the capacity.
    #[inline]
    unsafe fn refill(&mut self, class: Class, count: usize) -> Range<usize> {
        // SAFETY: no other thread is using the stacks, as this function requires.
        let start = unsafe { self.flush(class, 0, Age::Young) }.start;
        start
            ..start
                + self
                    .backend
                    .refill(class, self.cache.slots(start..start + count))
    }

    /// Empties the stacks, and moves them to other slots. The result is the old ones.
    ///
    /// # Safety
    /// The caller owns the cache, and `slots` are as [`Cache::build`] requires.
    pub(crate) unsafe fn replace_slots(&mut self, slots: NonNull<[Slot]>) -> NonNull<[Slot]> {
        // SAFETY: the caller is the owner, and the stacks have no capacity once they are flushed.
        let old = unsafe {
            self.answer(Request::FlushAll, Age::Young);
            self.cache.replace_slots(slots)
        };
        self.publish_all();
        old
    }

    /// Fills an empty stack from a backend that has just been given a span.
    ///
    /// # Safety
    /// The caller owns the cache.
    pub(crate) unsafe fn top_up(&mut self, class: Class) {
        let count = self.state.sizing.capacity(class).saturating_sub(1);
        if count > 0 && self.blocks(class).is_empty() {
            // SAFETY: the caller is the only thread that uses the stacks.
            let blocks = unsafe { self.refill(class, count) };
            self.cache.set_top(class, blocks.end);
        }
    }

    /// With no `room`, the block goes to its arena. A block that is freed twice in a row is noted as bad,
    /// here if the first free left it on the stack, and otherwise by the arena.
    ///
    /// # Safety
    /// The caller owns the cache, and gives up the block, which is of this class.
    #[inline]
    pub(crate) unsafe fn free(&mut self, class: Class, block: Block, room: Option<Room>) {
        if (self.cache.slots(self.blocks(class)).last()).is_some_and(|last| last.get() == block) {
            return self.backend.note_bad_block(block);
        }
        // SAFETY: the caller is the only thread that uses the stacks.
        unsafe {
            // If the first free went to the arena, so must the second.
            let Some(room) = room.filter(|_| block != self.state.last_uncached) else {
                return self.backend.flush(class, &[Cell::new(block)], Age::Young);
            };
            self.answer_any_request();
            let mut top = self.blocks(class).end;
            if top >= self.allowed_slots(class).end {
                self.grow(class, room);
                let keep = match self.blocks(class).len() >= self.state.sizing.capacity(class) {
                    true => self.state.sizing.next_level(class, false),
                    false => usize::MAX,
                };
                top = self.flush(class, keep, Age::Young).end;
            }
            if top < self.allowed_slots(class).end {
                self.cache.slots(top..top + 1)[0].set(block);
                self.cache.set_top(class, top + 1);
            } else {
                self.state.last_uncached = block;
                self.backend.flush(class, &[Cell::new(block)], Age::Young);
            }
        }
    }
}
