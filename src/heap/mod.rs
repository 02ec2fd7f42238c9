//! The heap: the one entry to the layers below. It routes a request by its size, tries again when
//! memory is refused, and decides when to sweep.
//!
//! Locks are taken in this order: `sweeping`, the registry of caches, a cache, a bin of
//! spans, the spans' records, `returning`, the pool.

#[cfg(all(test, loom))]
mod loom_models;
mod stats;
mod sweep;
#[cfg(any(all(test, not(loom)), fuzzing))]
pub mod testing;

pub use stats::Stats;

use crate::address::Block;
use crate::cache::{Cache, Caches};
use crate::class::Class;
use crate::extent::{Extents, Map, Refusal};
use crate::os::{System, Thread};
use crate::settings::Setting;
use crate::sync::Ordering::Relaxed;
use crate::sync::gauge::AtomicUsize;
use crate::sync::{Lock, constructor};
use sweep::{Call, Schedule};

/// The calling thread's own cache, if it has one.
type Caller = Option<&'static Cache>;

/// A new heap is all zero bytes, so that a static one takes no room in a program's file, and no memory
/// beyond what it touches. It needs [`Setting::defaults`] before its first use.
pub(crate) struct Heap<S> {
    caches: Caches<S>,
    schedule: Schedule,
    sweeping: Lock<()>,
    peak_live: AtomicUsize,
}

impl<S: System> Heap<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                caches: Caches::new(system),
                schedule: Schedule::new(),
                sweeping: Lock::new(()),
                peak_live: AtomicUsize::new(0),
            }
        }
    }

    #[inline]
    fn extents(&self) -> &Extents<S> {
        &self.caches.spans.extents
    }

    #[inline]
    fn system(&self) -> &S {
        &self.extents().space.system
    }

    #[inline]
    pub(crate) fn page_map(&self) -> &Map {
        &self.extents().space.map
    }

    /// Stores a setting. [`Heap::configure`] also acts on it.
    pub(crate) fn store(&self, setting: Setting) {
        let (extents, schedule) = (self.extents(), &self.schedule);
        match setting {
            Setting::Limit(limit) => extents.set_limit(limit),
            Setting::CacheLimit(limit) => {
                extents.set_cache_limit(limit);
                schedule
                    .cache_limit
                    .store(limit.unwrap_or(usize::MAX), Relaxed);
            }
            Setting::IdleTime(time) => {
                extents.set_keeps_nothing(time.is_some_and(|time| time.is_zero()));
                schedule.set_idle_time(time);
            }
            Setting::HelperThread(_) => {}
            Setting::ZerosAreArrays => extents.set_zeros_are_arrays(),
            Setting::HugePages(on) => extents.set_huge_pages(on),
        }
    }

    /// # Safety
    /// The cache is the calling thread's.
    pub(crate) unsafe fn configure(&'static self, caller: Caller, setting: Setting) {
        self.store(setting);
        match setting {
            Setting::Limit(Some(limit)) if self.extents().gauges.used() > limit => {
                _ = self.trim_for(caller)
            }
            Setting::CacheLimit(Some(limit)) if self.reclaimable() > limit => {
                _ = self.trim_for(caller)
            }
            _ => {}
        }
        self.tend(caller, Call::Allocation);
    }

    pub(crate) fn acquire_cache(&self) -> Option<&'static Cache> {
        self.caches.acquire()
    }

    /// Takes back the caller's cache, as its thread is exiting.
    ///
    /// # Safety
    /// The thread does not use that cache again.
    pub(crate) unsafe fn retire_cache(&'static self, cache: &'static Cache) {
        // SAFETY: the caller owns it, and does not use it again.
        unsafe { self.caches.retire(cache) };
        self.tend(None, Call::Free);
    }

    /// Every cache, with or without a thread. It takes no lock.
    pub(crate) fn caches(&self) -> impl Iterator<Item = &'static Cache> + use<S> {
        self.caches.all()
    }

    pub(crate) fn main_thread_has_cache(&self) -> bool {
        self.caches.main_thread_has_one()
    }

    pub(crate) fn has_live_owner(&self) -> bool {
        self.caches.any_owner_is_alive()
    }

    pub(crate) fn force_slow_allocation(&self, cache: &'static Cache) {
        self.caches.detour_next_allocation(cache);
    }

    /// In a child, makes idle every cache but that of `forker`.
    pub(crate) fn forget_other_threads(&self, forker: Thread) {
        self.caches.forget_other_threads(forker);
    }

    /// A zeroed block, for which this core still takes locks. Rust frees by size, so a small one will be
    /// pushed on the stack of its size's class, and flushed from there.
    pub(crate) fn allocate_without_locks(
        &'static self,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        // SAFETY: no cache is named.
        unsafe { self.allocate(None, size, align, true) }
    }

    /// `align` is a power of two.
    ///
    /// # Safety
    /// The cache is the calling thread's.
    #[inline]
    pub(crate) unsafe fn allocate(
        &'static self,
        caller: Caller,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Option<Block> {
        let Some(class) = Class::of(size.max(1), align) else {
            return self.persist(caller, || {
                self.extents().allocate_large(size, align, zeroed)
            });
        };
        // SAFETY: a `Caller` owns its cache.
        let block = self.persist(caller, || unsafe { self.caches.allocate(caller, class) })?;
        if zeroed {
            // SAFETY: the block is new and at least this long.
            unsafe { block.as_ptr().write_bytes(0, size) };
        }
        Some(block)
    }

    /// Makes an attempt, and if it is refused, gives back all that is cached and makes another. No lock
    /// is held in between, or two threads at the limit would wait for each other's caches.
    #[inline]
    fn persist(
        &'static self,
        caller: Caller,
        attempt: impl Fn() -> Result<Block, Refusal>,
    ) -> Option<Block> {
        let mut reclaimed = false;
        let block = loop {
            match attempt() {
                Err(refusal) if !reclaimed && refusal != Refusal::Impossible => {
                    self.trim_for(caller);
                    if refusal == Refusal::System {
                        self.extents().unmap_clean();
                    }
                    reclaimed = true;
                }
                result => break result.ok(),
            }
        };
        self.tend(caller, Call::Allocation);
        block
    }

    /// Stops the program if it finds that `block` is not a block in use.
    ///
    /// # Safety
    /// The caller gives the block up.
    #[inline]
    pub(crate) unsafe fn free(&'static self, caller: Caller, block: Block) {
        // SAFETY: the caller's promise, and a `Caller` owns its cache.
        unsafe {
            match self.page_map().class(block) {
                Class::NONE => self.extents().free_large(block),
                class => self.caches.free(caller, class, block),
            }
        }
        self.tend(caller, Call::Free);
    }

    /// Afterwards the block has the class of its new size, so that it can be freed by that size. On
    /// failure it is as it was.
    ///
    /// # Safety
    /// The caller owns the block, and gives it up on success.
    pub(crate) unsafe fn reallocate(
        &'static self,
        caller: Caller,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        let class = Class::of(size.max(1), align).unwrap_or(Class::NONE);
        if class == self.page_map().class(block) {
            return match class {
                // SAFETY: the caller's promise.
                Class::NONE => self.persist(caller, || unsafe {
                    self.extents().reallocate_large(block, size, align)
                }),
                _ => Some(block),
            };
        }
        let old_size = self
            .usable_size(block)
            .unwrap_or_else(|| self.bad_pointer(block));
        // SAFETY: the cache is the calling thread's.
        let new = unsafe { self.allocate(caller, size, align, false) }?;
        // SAFETY: both blocks are the caller's and at least this long.
        unsafe {
            new.as_ptr()
                .copy_from_nonoverlapping(block.as_ptr(), old_size.min(size));
            self.free(caller, block);
        }
        Some(new)
    }

    /// `None` unless the address lies in a span or starts a large block.
    #[inline]
    pub(crate) fn usable_size(&self, block: Block) -> Option<usize> {
        match self.page_map().class(block) {
            Class::NONE => self.extents().large_size(block),
            class => Some(class.size()),
        }
    }

    pub(crate) fn bad_pointer(&self, block: Block) -> ! {
        self.extents().bad_pointer(block)
    }

    /// Sends every call of every thread down the slow path, or stops doing so.
    #[cfg(feature = "track")]
    pub(crate) fn force_slow_path(&self, on: bool) {
        self.caches.detour_everything(on);
    }
}
