//! Threads' caches, and the registry that hands them out, takes them back and sweeps them.
//!
//! A block goes to the cache of the thread that frees it, whoever allocated it.
//!
//! A sweep makes a *request* of each cache, which sends its owner's next allocation down the slow path. A
//! running thread then shrinks its own idle stacks. A thread that has not answered by the next sweep is taken
//! to be asleep, and the sweep drains all such caches after one `membarrier`. A trim does both steps at once.

#[cfg(any(all(test, not(loom)), fuzzing))]
mod check;
mod growth;
mod local;
mod locked;
#[cfg(all(test, loom))]
mod loom_models;
mod pace;
mod registry;
mod sizing;
mod stack;
mod tally;

pub(crate) use local::{ALL_SLOTS, Cache, Request, SHORT_SLOTS};
pub(crate) use locked::{CacheBackend, Requests};
pub(crate) use sizing::{Budget, Room};
pub(crate) use stack::Slot;
pub use stack::Stacks;
pub use tally::ThreadStats;

use crate::address::{Block, HUGE_PAGE, Pages};
use crate::arena::{Arena, Arenas};
use crate::backend::{AllocError, Deadline};
use crate::class::Class;
use crate::extent::Age;
use crate::os::{System, Thread};
use crate::policy::{MISSES_BEFORE_STACK, REPORT_STEP, THREAD_CACHE};
use crate::sync::{Cell, Counter, constructor, generation};
use crossbeam_utils::CachePadded;
use local::{Forced, NO_SLOTS};
use locked::Locked;
use pace::Pace;
use registry::Registry;
use sizing::SHORT;
use std::ptr::{self, NonNull};

pub(crate) struct Caches<S> {
    arenas: Arenas<S>,
    registry: Registry,
    budget: CachePadded<Budget>,
    requests: Requests,
    /// Whether every call is to take the slow path. It changes under the registry's lock.
    is_always_slow: Counter,
    no_medium_stacks: Counter,
}

/// The process's heap as a cache's backend. Refills come from one arena.
struct FromArena<'a, S>(&'a Caches<S>, &'a Arena);

impl<S: System> CacheBackend for FromArena<'_, S> {
    #[inline]
    fn refill(&self, class: Class, slots: &[Slot]) -> usize {
        match class.is_small() {
            true => self.0.arenas.small().refill(self.1, class, slots),
            false => self.0.arenas.large().refill(self.1, class, slots),
        }
    }

    #[inline]
    unsafe fn flush(&self, class: Class, blocks: &[Slot], age: Age) {
        // SAFETY: the caller gives the blocks up.
        unsafe { self.0.arenas.flush(class, blocks, age) }
    }

    fn note_bad_block(&self, block: Block) {
        self.0.arenas.backend().note_bad_block(block);
    }

    #[inline]
    fn budget(&self) -> &Budget {
        &self.0.budget
    }
}

impl<S: System> Caches<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                arenas: Arenas::new(system),
                registry: Registry::new(),
                budget: CachePadded::new(Budget::new()),
                requests: Requests::new(),
                is_always_slow: Counter::new(),
                no_medium_stacks: Counter::new(),
            }
        }
    }

    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(crate) const SYSTEM_OFFSET: usize =
        std::mem::offset_of!(Self, arenas) + Arenas::<S>::SYSTEM_OFFSET;

    #[inline]
    pub(crate) fn arenas(&self) -> &Arenas<S> {
        &self.arenas
    }

    fn system(&self) -> &S {
        self.arenas.backend().system()
    }

    #[inline]
    fn lock<'a>(&'a self, cache: &'a Cache) -> Locked<'a, &'static Arena, FromArena<'a, S>> {
        cache.lock(FromArena(self, cache.arena()))
    }

    /// Every cache, with or without a thread. It takes no lock.
    pub(crate) fn all(&self) -> impl Iterator<Item = &'static Cache> + use<S> {
        self.registry.all()
    }

    /// Counts a miss, and returns the bounds on the stack's growth. The budget depends on the number of
    /// cores, not of threads. `None` if the class is medium and this thread should not cache it.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    unsafe fn room(&self, cache: &Cache, class: Class) -> Option<Room> {
        let pace = cache.pace.note_miss(|| self.system().now());
        let cache_limit = self.arenas.backend().usage().cache_limit();
        let total = (self.arenas.most() * THREAD_CACHE)
            .min(cache_limit / 2)
            .max(THREAD_CACHE / 8);
        let is_cached = class.is_small() || pace != Pace::Slow && self.no_medium_stacks.get() == 0;
        if is_cached && cache.all_slots().is_empty() {
            // SAFETY: the caller owns the cache.
            unsafe { self.map_slots(cache, class) };
        }
        is_cached.then_some(Room {
            total,
            step: REPORT_STEP,
            misses: MISSES_BEFORE_STACK,
            longest: cache.longest_stack(),
            is_hurried: pace == Pace::Hurried,
        })
    }

    /// Medium stacks are turned off when the background thread is forbidden. Only slow paths sweep
    /// then, and a program that used only cached medium blocks would never take one.
    pub(crate) fn allow_medium_stacks(&self, allowed: bool) {
        self.no_medium_stacks.set((!allowed).into());
    }

    /// The most that all caches can be holding, in bytes.
    #[inline]
    pub(crate) fn granted(&self) -> usize {
        self.budget.granted()
    }

    /// A cache for the calling thread.
    pub(crate) fn acquire(&self) -> Option<&'static Cache> {
        let thread = self.system().current_thread();
        if let Some(orphan) = self.registry.adopt_orphan(thread, self.system()) {
            // A fork may have stopped its last owner half-way through a pop.
            // SAFETY: the cache is this thread's now.
            unsafe { self.lock(orphan).answer(Request::FlushAll, Age::Young) };
            orphan.forget_counts();
            return Some(orphan);
        }
        let cache = self.registry.take_idle().or_else(|| self.new_cache())?;
        self.own(cache, thread);
        cache.forget_counts();
        self.budget.threads.add(1);
        Some(cache)
    }

    fn new_cache(&self) -> Option<&'static Cache> {
        let arena = self.arenas.assign(self.registry.next_number())?;
        let place = self.registry.new_place(self.system())?;
        // SAFETY: the place is new, and is never unmapped.
        let cache = unsafe {
            Cache::build(place, arena, NO_SLOTS);
            place.as_ref()
        };
        self.registry
            .add(cache, || self.lock(cache).force(self.forced()));
        Some(cache)
    }

    /// Maps the cache's slots, if `class` is about to get its first stack.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[cold]
    unsafe fn map_slots(&self, cache: &Cache, class: Class) -> Option<()> {
        let is_due = cache.state.lock().sizing.is_due(class, MISSES_BEFORE_STACK);
        let memory =
            is_due.then(|| self.system().map_metadata(ALL_SLOTS * size_of::<Slot>()))??;
        let first = NonNull::new(memory.first_block().as_ptr())?.cast();
        // SAFETY: the caller owns the cache, and the mapping is new.
        unsafe { self.set_slots(cache, NonNull::slice_from_raw_parts(first, ALL_SLOTS)) };
        Some(())
    }

    /// Empties the cache, and unmaps its old slots. It keeps them if the system refuses.
    ///
    /// # Safety
    /// No other thread uses the stacks, and `slots` are [`NO_SLOTS`] or a new mapping.
    unsafe fn set_slots(&self, cache: &Cache, slots: NonNull<[Slot]>) {
        let system = self.system();
        // SAFETY: other threads reach the slots only under the cache's lock.
        unsafe {
            let old = self.lock(cache).replace_slots(slots);
            let memory = Pages::at(old.addr().get(), old.len() * size_of::<Slot>());
            if !old.is_empty() && !system.unmap(memory.outer(system.page_size())) {
                system.purge(memory.inner(system.page_size()));
                self.lock(cache).replace_slots(old);
            }
        }
    }

    fn forced(&self) -> Forced {
        match self.is_always_slow.get() {
            0 => Forced::NextAllocation,
            _ => Forced::Everything,
        }
    }

    /// Takes back the cache of a thread that is exiting. Its stacks stay as they are, so that a program
    /// which keeps starting threads need not build them up each time. If no thread comes, a sweep empties them.
    ///
    /// # Safety
    /// The caller owns the cache, and does not use it again: its next owner will use the stacks with no lock.
    pub(crate) unsafe fn retire(&self, cache: &'static Cache) {
        cache.state.lock().owner = Thread::NONE;
        self.budget.threads.sub(1);
        self.registry.put_idle(cache);
    }

    fn own(&self, cache: &Cache, thread: Thread) {
        let mut state = cache.state.lock();
        (state.owner, state.generation) = (thread, generation::current());
    }

    /// In a child, notes the cache of the one thread that the fork left, which is the caller. New
    /// threads may then adopt the others. Until they do, sweeps take their owners to be asleep.
    pub(crate) fn note_survivor(&self, cache: &Cache) {
        self.own(cache, self.system().current_thread());
        (self.registry.survivor_known_in).set(generation::current() as usize);
    }

    /// The slow path of an allocation that has a class. `None` if it is medium, and must come straight
    /// from an arena.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    pub(crate) unsafe fn allocate(
        &self,
        cache: &Cache,
        class: Class,
    ) -> Result<Option<Block>, AllocError> {
        // SAFETY: the caller owns the cache.
        let Some(room) = (unsafe { self.room(cache, class) }) else {
            return Ok(None);
        };
        // SAFETY: the caller owns the cache.
        let block = unsafe { self.lock(cache).allocate(class, room) };
        if block.is_some() || !class.is_small() {
            return Ok(block);
        }
        // This may make system calls, so the cache is not locked meanwhile.
        let (block, arena) = self.arenas.small().provide(cache.arena(), class)?;
        // SAFETY: the caller owns the cache.
        unsafe { cache.lock(FromArena(self, arena)).top_up(class) };
        Ok(Some(block))
    }

    /// The slow path of a free that has a class.
    ///
    /// # Safety
    /// As for [`Locked::free`].
    #[inline]
    pub(crate) unsafe fn free(&self, cache: &Cache, class: Class, block: Block) {
        // SAFETY: the caller owns the cache and gives up the block.
        unsafe {
            let room = self.room(cache, class);
            self.lock(cache).free(class, block, room)
        }
    }

    /// Shrinks the idle stacks and empties the caches of threads that have exited, so that blocks which the
    /// program has left behind neither raise the peak nor keep free pages from merging. It does so once for
    /// each huge page that the heap takes.
    ///
    /// # Safety
    /// The caller owns `cache`.
    pub(crate) unsafe fn shrink_before_peak(
        &self,
        cache: &Cache,
        deadline: impl FnOnce() -> Deadline,
    ) {
        let mut locked = self.lock(cache);
        let taken = self.arenas.backend().usage().taken();
        if taken.wrapping_sub(locked.state.shrunk_at) >= HUGE_PAGE {
            locked.state.shrunk_at = taken;
            // SAFETY: the caller is the only thread that uses the stacks.
            unsafe { locked.answer(Request::ShrinkIdle, Age::Young) };
            drop(locked);
            self.clear_idle(Age::Young, deadline());
        }
    }

    /// Sends the next allocation from `cache` down the slow path.
    pub(crate) fn force_slow_allocation(&self, cache: &Cache) {
        let mut cache = self.lock(cache);
        cache.force(cache.state.forced.max(Forced::NextAllocation));
    }

    /// If `on`, sends every call of every thread down the slow path. Otherwise sends only each
    /// thread's next allocation there. Every call that happens after this returns is affected.
    #[cfg(feature = "track")]
    pub(crate) fn force_slow_path(&self, on: bool) {
        self.registry.while_fixed(|| {
            self.is_always_slow.set(on.into());
            self.all()
                .for_each(|cache| self.lock(cache).force(self.forced()));
        });
    }

    /// Drains the caches that have slept since the last sweep, and makes a request of the others.
    pub(crate) fn sweep(&self) {
        self.clear_idle(Age::Old, Deadline::Never);
        self.drain(false);
        self.all()
            .for_each(|cache| self.ask(cache, Request::ShrinkIdle));
    }

    /// Empties every cache.
    ///
    /// # Safety
    /// The caller owns `own`.
    pub(crate) unsafe fn trim(&self, own: Option<&Cache>) {
        self.clear_idle(Age::Old, Deadline::Never);
        for cache in self.all() {
            match own.is_some_and(|own| ptr::eq(own, cache)) {
                // SAFETY: the caller is the only thread that uses these stacks.
                true => unsafe { self.lock(cache).answer(Request::FlushAll, Age::Old) },
                false => self.ask(cache, Request::FlushAll),
            }
        }
        self.drain(true);
    }

    fn ask(&self, cache: &Cache, request: Request) {
        self.lock(cache).ask(request, &self.requests);
    }

    /// Drains the caches that have not answered a request.
    ///
    /// A trim flushes while it holds the cache's lock, so that another trim, at the memory limit,
    /// waits for those blocks. A sweep drops the lock first, so that it never delays the owner for long.
    fn drain(&self, is_trim: bool) {
        let last = self.requests.last();
        let lock_if_waiting = |cache| Some(self.lock(cache)).filter(|cache| cache.is_waiting(last));
        if self.all().all(|cache| lock_if_waiting(cache).is_none()) {
            return;
        }
        let is_fenced = self.system().fence_all_threads();
        let batch: [_; SHORT * SHORT / 2] = std::array::from_fn(|_| Cell::new(Block(0)));
        // SAFETY: `lock_if_waiting` accepts only requests numbered up to `last`, which were made
        // before the fence.
        unsafe {
            for cache in self.all() {
                let next_batch = || lock_if_waiting(cache)?.take_batch(&batch);
                while let Some((class, count)) = (is_fenced && !is_trim).then(next_batch).flatten()
                {
                    self.arenas.flush(class, &batch[..count], Age::Old);
                }
                if let Some(mut locked) = lock_if_waiting(cache) {
                    locked.drain(is_fenced);
                }
            }
        }
    }

    /// Empties the caches that have no thread, and unmaps their slots. It does at least one.
    pub(crate) fn clear_idle(&self, age: Age, deadline: Deadline) {
        // SAFETY: the cache is in no list, so no thread can get it.
        let clear = |cache| unsafe {
            self.lock(cache).answer(Request::FlushAll, age);
            self.set_slots(cache, NO_SLOTS)
        };
        self.registry
            .clear_idle(clear, || deadline.has_passed(self.system()));
    }

    /// The bytes of the blocks in all caches, and of the caches themselves.
    pub(crate) fn totals(&self) -> (usize, usize) {
        self.all().fold((0, 0), |(blocks, metadata), cache| {
            let locked = self.lock(cache);
            let slots = match locked.state.owner {
                Thread::NONE => 0,
                _ => cache.all_slots().len() * size_of::<Slot>(),
            };
            (
                blocks + locked.bytes(),
                metadata + size_of::<Cache>() + slots,
            )
        })
    }

    /// Tells `add` how many bytes of each class each cache holds. `add` is called under the cache's lock.
    pub(crate) fn count_by_class(&self, mut add: impl FnMut(Class, usize)) {
        for cache in self.all() {
            let locked = self.lock(cache);
            Class::all().for_each(|class| add(class, locked.blocks(class).len() * class.size()));
        }
    }

    /// This process's threads that have a cache. That includes any that ended without running our
    /// exit handler, and leaves out one that has survived a fork unknown to us.
    pub(crate) fn owners(&self) -> impl Iterator<Item = Thread> + use<S> {
        self.all().filter_map(|cache| {
            let state = cache.state.lock();
            let is_owned = state.owner != Thread::NONE && state.generation == generation::current();
            is_owned.then_some(state.owner)
        })
    }
}
