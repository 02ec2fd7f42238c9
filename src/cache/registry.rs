//! The lists of caches: all of them, and those that wait for a thread.

use super::local::{Cache, State};
use crate::address::Pages;
use crate::os::{System, Thread};
use crate::policy::CACHES_PER_MAPPING;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{
    AtomicPtr, Counter, Lock, MODEL, Recover, constructor, generation, order_writes,
};
use crossbeam_utils::CachePadded;
use std::ptr::{self, NonNull};

/// The caches that have no thread. A cache in neither list has an owner, or is briefly held by a
/// thread that is taking, clearing or listing it.
struct Idle {
    /// Caches that still have their last thread's blocks and resident slots. They are reused first.
    warm: Option<&'static Cache>,
    cleared: Option<&'static Cache>,
    next_to_probe: Option<&'static Cache>,
    /// The room for new caches that is left in the last mapping.
    spare: Pages,
}

/// Each change to a list takes effect with one write.
impl Recover for Idle {
    fn recover(&mut self) {
        self.spare = Pages::NONE;
    }
}

fn push(list: &mut Option<&'static Cache>, cache: &'static Cache) {
    cache.next_idle.set(*list);
    order_writes();
    *list = Some(cache);
}

fn pop(list: &mut Option<&'static Cache>) -> Option<&'static Cache> {
    let cache = (*list)?;
    *list = cache.next_idle.get();
    Some(cache)
}

pub(super) struct Registry {
    /// The newest cache. The list only grows at this end, with `Release`, so it can be walked without the
    /// lock after an `Acquire`.
    newest: AtomicPtr<Cache>,
    count: Counter,
    /// The last generation whose surviving thread has claimed its cache. In that generation, every
    /// other cache that an earlier one owned is an orphan.
    pub(super) survivor_known_in: Counter,
    /// Taken before a cache's lock.
    idle: Lock<Idle>,
}

impl Registry {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                newest: AtomicPtr::new(ptr::null_mut()),
                count: Counter::new(),
                survivor_known_in: Counter::new(),
                idle: Lock::new(Idle {
                    warm: None,
                    cleared: None,
                    next_to_probe: None,
                    spare: Pages::NONE,
                }),
            }
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &'static Cache> + use<> {
        // SAFETY: a cache is complete when it is published, and is never unmapped.
        let newest = unsafe { self.newest.load(Acquire).as_ref() };
        std::iter::successors(newest, |cache| cache.next.get())
    }

    pub(super) fn next_number(&self) -> usize {
        let _lock = self.idle.lock();
        self.count.swap(self.count.get() + 1)
    }

    /// Memory for a new cache. Caches lie side by side, away from their slots, because they stay for good
    /// and each fork copies the mappings and page tables that they use.
    pub(super) fn new_place(&self, system: &impl System) -> Option<NonNull<Cache>> {
        const BYTES: usize = size_of::<CachePadded<Cache>>();
        let take = |spare: &mut Pages| {
            let place = (spare.bytes() >= BYTES).then(|| spare.first_block())?;
            spare.start += BYTES;
            NonNull::new(place.as_ptr().cast())
        };
        if let Some(place) = take(&mut self.idle.lock().spare) {
            return Some(place);
        }
        let mapping = system.map_metadata(BYTES * if MODEL { 2 } else { CACHES_PER_MAPPING })?;
        let mut idle = self.idle.lock();
        let Some(place) = take(&mut idle.spare) else {
            idle.spare = mapping;
            return take(&mut idle.spare);
        };
        drop(idle);
        // SAFETY: another thread's mapping came first, so nobody knows of this one.
        unsafe { system.unmap(mapping) };
        Some(place)
    }

    /// Adds a new cache, once `prepare` has run under the lock.
    pub(super) fn add(&self, cache: &'static Cache, prepare: impl FnOnce()) {
        self.while_fixed(|| {
            prepare();
            // SAFETY: it is null or a cache, and the lock orders this with whoever stored it.
            cache
                .next
                .set(unsafe { self.newest.load(Relaxed).as_ref() });
            self.newest.store(ptr::from_ref(cache).cast_mut(), Release);
        });
    }

    /// Runs `work` while no cache is added.
    pub(super) fn while_fixed(&self, work: impl FnOnce()) {
        let _lock = self.idle.lock();
        work();
    }

    pub(super) fn take_idle(&self) -> Option<&'static Cache> {
        let idle = &mut *self.idle.lock();
        pop(&mut idle.warm).or_else(|| pop(&mut idle.cleared))
    }

    pub(super) fn put_idle(&self, cache: &'static Cache) {
        push(&mut self.idle.lock().warm, cache);
    }

    /// Passes each warm cache to `clear`, with no lock held and with the cache in no list. It stops early
    /// if `is_late` after one.
    pub(super) fn clear_idle(&self, clear: impl Fn(&'static Cache), is_late: impl Fn() -> bool) {
        let next = || pop(&mut self.idle.lock().warm);
        for cache in std::iter::from_fn(next).take(self.count.get()) {
            clear(cache);
            push(&mut self.idle.lock().cleared, cache);
            if is_late() {
                break;
            }
        }
    }

    /// Looks for a cache whose thread is gone, and gives it to `thread`.
    ///
    /// A thread that first allocates after its exit handlers have run never gives its cache back, nor
    /// does one that a fork leaves behind. Checking two caches before each new one is made keeps
    /// such orphans to a bounded share of all caches.
    pub(super) fn adopt_orphan(
        &self,
        thread: Thread,
        system: &impl System,
    ) -> Option<&'static Cache> {
        let next = || {
            let mut idle = self.idle.lock();
            let has_idle = idle.warm.or(idle.cleared).is_some();
            let cache = idle
                .next_to_probe
                .or(self.all().next())
                .filter(|_| !has_idle)?;
            idle.next_to_probe = cache.next.get();
            Some(cache)
        };
        let now = generation::current();
        let is_gone = |(owner, generation)| match generation == now {
            true => system.is_gone(owner),
            false => self.survivor_known_in.get() == now as usize,
        };
        let owner_of = |state: &State| (state.owner, state.generation);
        std::iter::from_fn(next).take(2).find(|cache| {
            let owner = owner_of(&cache.state.lock());
            owner.0 != Thread::NONE && is_gone(owner) && {
                // Another new thread may have found it too.
                let mut state = cache.state.lock();
                let is_ours = owner_of(&state) == owner;
                if is_ours {
                    (state.owner, state.generation) = (thread, now);
                }
                is_ours
            }
        })
    }

    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(super) fn idle_count(&self) -> usize {
        let idle = self.idle.lock();
        let length =
            |first| std::iter::successors(first, |cache: &&Cache| cache.next_idle.get()).count();
        length(idle.warm) + length(idle.cleared)
    }
}
