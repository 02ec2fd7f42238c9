//! Threads' caches, and the registry that hands them out, takes them back and sweeps them.
//!
//! A block goes to the cache of the thread that frees it, whoever allocated it.

#[cfg(any(all(test, not(loom)), fuzzing))]
mod check;
mod sizing;
mod slow;
mod stack;

pub(crate) use slow::Cache;
pub use stack::Stacks;

use crate::address::Block;
use crate::class::Class;
use crate::extent::Refusal;
use crate::os::{System, Thread};
use crate::span::{Shard, Source, Spans};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::gauge::AtomicUsize;
use crate::sync::{AtomicPtr, Cell, Lock, constructor};
use crossbeam_utils::CachePadded;
use slow::{Detour, Locked};
use std::{ptr, slice};

/// A thread that first calls us after its exit handlers have run never gives its cache back. Looking
/// at this many before making a new one keeps such orphans to a bounded share.
const ORPHAN_PROBES: usize = 2;

/// Always: a cache is in the `idle` list exactly when it has no owner.
struct Registry {
    /// The newest cache. The list only grows at this end, so it can be walked without the lock.
    all: Option<&'static Cache>,
    idle: Option<&'static Cache>,
    next_to_probe: Option<&'static Cache>,
    main_thread_has_one: bool,
    /// What a new cache starts with.
    detour: Detour,
}

fn list(first: Option<&'static Cache>) -> impl Iterator<Item = &'static Cache> {
    std::iter::successors(first, |cache| cache.next)
}

pub(crate) struct Caches<S> {
    pub(crate) spans: Spans<S>,
    /// Taken before a cache's lock.
    registry: Lock<Registry>,
    /// A copy of the registry's `all`, stored with `Release` for readers that take no lock.
    newest: AtomicPtr<Cache>,
    /// The sum of all capacities, in bytes. It guards no other memory.
    granted: CachePadded<AtomicUsize>,
}

impl<S: System> Caches<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                spans: Spans::new(system),
                registry: Lock::new(Registry {
                    all: None,
                    idle: None,
                    next_to_probe: None,
                    main_thread_has_one: false,
                    detour: Detour::None,
                }),
                newest: AtomicPtr::new(ptr::null_mut()),
                granted: CachePadded::new(AtomicUsize::new(0)),
            }
        }
    }

    fn system(&self) -> &S {
        &self.spans.extents.space.system
    }

    #[inline]
    fn lock<'a>(&'a self, cache: &'a Cache) -> Locked<'a, S> {
        Locked::new(cache, &self.spans, &self.granted)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &'static Cache> + use<S> {
        // SAFETY: it is null or a cache, which is never freed.
        list(unsafe { self.newest.load(Acquire).as_ref() })
    }

    /// A cache for the calling thread.
    pub(crate) fn acquire(&self) -> Option<&'static Cache> {
        let thread = self.system().current_thread();
        let mut registry = self.registry.lock();
        let cache = if let Some(idle) = registry.idle {
            registry.idle = idle.next_idle.get();
            idle
        } else if let Some(orphan) = self.find_orphan(&mut registry) {
            orphan
        } else {
            let new = Cache::new(&self.spans, registry.all)?;
            self.lock(new).set_detour(registry.detour);
            self.newest.store(ptr::from_ref(new).cast_mut(), Release);
            registry.all.insert(new)
        };
        registry.main_thread_has_one |= thread.is_main();
        cache.state.lock().owner = thread;
        Some(cache)
    }

    fn find_orphan(&self, registry: &mut Registry) -> Option<&'static Cache> {
        (0..ORPHAN_PROBES).find_map(|_| {
            let cache = registry.next_to_probe.or(registry.all)?;
            registry.next_to_probe = cache.next;
            let owner = cache.state.lock().owner;
            self.system().is_gone(owner).then_some(cache)
        })
    }

    /// Takes back the cache of a thread that is exiting, and names that thread.
    ///
    /// # Safety
    /// The caller owns the cache, and does not use it again.
    pub(crate) unsafe fn retire(&self, cache: &'static Cache) -> Thread {
        // SAFETY: the caller's promise.
        unsafe { self.lock(cache).flush(Source::Program) };
        let mut registry = self.registry.lock();
        let owner = std::mem::replace(&mut cache.state.lock().owner, Thread::NONE);
        registry.main_thread_has_one &= !owner.is_main();
        cache.next_idle.set(registry.idle.replace(cache));
        owner
    }

    /// If so, the main thread is alive, and we will hear when it exits.
    pub(crate) fn main_thread_has_one(&self) -> bool {
        self.registry.lock().main_thread_has_one
    }

    pub(crate) fn any_owner_is_alive(&self) -> bool {
        let mut owners = self.all().map(|cache| cache.state.lock().owner);
        owners.any(|owner| owner != Thread::NONE && !self.system().is_gone(owner))
    }

    /// The slow path of a small allocation. A thread with no cache goes straight to the spans.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    pub(crate) unsafe fn allocate(
        &self,
        cache: Option<&Cache>,
        class: Class,
    ) -> Result<Block, Refusal> {
        let Some(cache) = cache else {
            let slot = Cell::new(Block(0));
            self.spans
                .refill(Shard::default(), class, slice::from_ref(&slot))?;
            return Ok(slot.get());
        };
        // SAFETY: the caller's promise.
        unsafe { self.lock(cache).allocate(class) }
    }

    /// The slow path of a small free.
    ///
    /// # Safety
    /// The caller owns `cache`, and gives up the block, which is of this class.
    #[inline]
    pub(crate) unsafe fn free(&self, cache: Option<&Cache>, class: Class, block: Block) {
        // SAFETY: the caller's promise.
        unsafe {
            match cache {
                Some(cache) => self.lock(cache).free(class, block),
                None => {
                    _ = self
                        .spans
                        .spill(class, &[Cell::new(block)], Source::Program)
                }
            }
        }
    }

    /// Sends the next allocation from `cache` down the slow path.
    pub(crate) fn detour_next_allocation(&self, cache: &Cache) {
        let mut cache = self.lock(cache);
        cache.set_detour(cache.state.detour.max(Detour::Allocation));
    }

    /// Sends every call of every thread down the slow path, or stops doing so. A thread that learns of
    /// this call's return is on the detour.
    #[cfg(feature = "track")]
    pub(crate) fn detour_everything(&self, on: bool) {
        let mut registry = self.registry.lock();
        registry.detour = if on {
            Detour::Everything
        } else {
            Detour::Allocation
        };
        list(registry.all).for_each(|cache| self.lock(cache).set_detour(registry.detour));
    }

    /// Empties the stacks that were idle since the last sweep, or all if `everything`. The result is
    /// the bytes of the spans that this emptied.
    ///
    /// # Safety
    /// The caller owns `own`.
    pub(crate) unsafe fn sweep(&self, own: Option<&Cache>, everything: bool) -> usize {
        let is_own = |cache| own.is_some_and(|own| ptr::eq(own, cache));
        // The first fence of a process takes milliseconds, for which no cache should be locked.
        if !self.all().all(|cache| is_own(cache)) {
            self.system().fence_all_threads();
        }
        let sweep = |cache: &'static Cache| {
            let mut locked = self.lock(cache);
            let unowned = locked.state.owner == Thread::NONE;
            if !unowned && !is_own(cache) {
                return locked.steal(everything);
            }
            // SAFETY: the cache is the caller's, or cannot get an owner while it is locked. The slots
            // of one that has none are of no use once it is empty.
            unsafe {
                let emptied = locked.flush(Source::Sweep);
                if unowned {
                    self.system()
                        .purge(cache.slot_memory().inner(self.system().page_size()));
                }
                emptied
            }
        };
        self.all().map(sweep).sum()
    }

    /// The most that all caches can be holding, in bytes.
    #[inline]
    pub(crate) fn granted(&self) -> usize {
        self.granted.load(Relaxed)
    }

    /// The bytes of the blocks in all caches, and of the caches themselves.
    pub(crate) fn totals(&self) -> (usize, usize) {
        self.all().fold((0, 0), |(blocks, metadata), cache| {
            let cache = self.lock(cache);
            let held: usize = Class::all()
                .map(|class| cache.blocks(class).len() * class.size())
                .sum();
            let slots = match cache.state.owner {
                Thread::NONE => cache.cache.slot_memory().bytes(),
                _ => 0,
            };
            (blocks + held, metadata + size_of::<Cache>() - slots)
        })
    }

    /// In a child, makes idle every cache but those of `forker`, the one thread that is left. It runs
    /// while the forking thread passes through the locks. An owner from another process is left alone:
    /// after an earlier fork that skipped the handlers, it may be the forker under its old numbers.
    pub(crate) fn forget_other_threads(&self, forker: Thread) {
        let thread = self.system().current_thread();
        let mut registry = self.registry.lock();
        registry.main_thread_has_one = false;
        for cache in list(registry.all) {
            let mut locked = self.lock(cache);
            if locked.state.owner == forker {
                locked.state.owner = thread;
                registry.main_thread_has_one = true;
            } else if locked.state.owner.process() == forker.process() {
                // Its blocks wait for a sweep or a new owner, as the child may be about to exec.
                locked.state.owner = Thread::NONE;
                locked.undo_missed_pop();
                cache.next_idle.set(registry.idle.replace(cache));
            }
        }
    }
}
