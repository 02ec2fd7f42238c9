//! The heap: the one entry to the layers below. It routes a request by its size, tries again when
//! memory is refused, and decides when to sweep.
//!
//! Locks are taken in this order: `forking`, `sweeping`, the registry of caches, a cache, a bin of
//! spans, the spans' records, `returning`, the pool.

mod fork;
mod helper;
#[cfg(all(test, loom))]
mod loom_models;
mod stats;
mod sweep;
#[cfg(any(all(test, not(loom)), fuzzing))]
pub mod testing;

pub(crate) use fork::Side;
pub use stats::Stats;

use crate::address::Block;
use crate::cache::{Cache, Caches};
use crate::class::Class;
use crate::extent::{Extents, Map, Refusal};
use crate::os::{System, Thread};
use crate::settings::Setting;
use crate::sync::Ordering::Relaxed;
use crate::sync::gauge::AtomicUsize;
use crate::sync::{Lock, constructor, is_fork_under_way};
use helper::Helper;
use sweep::{Call, Schedule};

/// What the heap is to its caller, which decides when a call may start the helper.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Any call may.
    Library,
    /// Only an allocation may: the C library frees while it holds locks that starting a thread needs.
    Malloc,
    /// None may: the dynamic loader allocates while its tables of thread-local storage are half changed.
    LoadersMalloc,
}

/// The thread that is calling.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    cache: Option<&'static Cache>,
    role: Role,
    this_thread_only: std::marker::PhantomData<*const ()>,
}

impl Caller {
    /// # Safety
    /// The calling thread owns `cache` for as long as the result is used.
    #[inline]
    pub(crate) unsafe fn new(cache: Option<&'static Cache>, role: Role) -> Self {
        Self {
            cache,
            role,
            this_thread_only: std::marker::PhantomData,
        }
    }

    /// One that has no cache.
    pub(crate) fn anonymous() -> Self {
        // SAFETY: there is nothing to own.
        unsafe { Self::new(None, Role::Library) }
    }
}

/// A new heap is all zero bytes, so that a static one takes no room in a program's file, and no memory
/// beyond what it touches. It needs [`Setting::defaults`] before its first use.
pub(crate) struct Heap<S> {
    caches: Caches<S>,
    helper: Helper,
    schedule: Schedule,
    sweeping: Lock<()>,
    /// Holds the thread that is forking.
    forking: Lock<Thread>,
    peak_live: AtomicUsize,
}

impl<S: System> Heap<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                caches: Caches::new(system),
                helper: Helper::new(),
                schedule: Schedule::new(),
                sweeping: Lock::new(()),
                forking: Lock::new(Thread::NONE),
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
    pub(crate) fn map(&self) -> &Map {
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
            Setting::HelperThread(allowed) => schedule.helper_allowed.store(allowed, Relaxed),
            Setting::ZerosAreArrays => extents.set_zeros_are_arrays(),
            Setting::HugePages(on) => extents.set_huge_pages(on),
        }
    }

    pub(crate) fn configure(&'static self, caller: Caller, setting: Setting) {
        self.store(setting);
        match setting {
            Setting::HelperThread(false) => self.stop_helper(),
            Setting::Limit(Some(limit)) if self.extents().gauges.used() > limit => {
                _ = self.trim(caller)
            }
            Setting::CacheLimit(Some(limit)) if self.sweepable() > limit => _ = self.trim(caller),
            _ => self.helper.nudge(),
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
    pub(crate) unsafe fn retire_cache(&'static self, mut caller: Caller) {
        // Another library's fork handler may be waiting for this thread to end, while the fork holds our
        // locks. A sweep or a new thread will find the cache.
        if is_fork_under_way() && !self.system().current_thread().is_main() {
            return;
        }
        // SAFETY: the caller owns it, and promises the rest.
        let owner = caller
            .cache
            .take()
            .map(|cache| unsafe { self.caches.retire(cache) });
        if owner.is_some_and(Thread::is_main) {
            self.helper.nudge();
        }
        self.tend(caller, Call::Free);
    }

    /// `align` is a power of two.
    #[inline]
    pub(crate) fn allocate(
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
        let block = self.persist(caller, || unsafe {
            self.caches.allocate(caller.cache, class)
        })?;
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
                    self.trim(caller);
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
            match self.map().class(block) {
                Class::NONE => self.extents().free_large(block),
                class => self.caches.free(caller.cache, class, block),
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
        if class == self.map().class(block) {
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
        let new = self.allocate(caller, size, align, false)?;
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
        match self.map().class(block) {
            Class::NONE => self.extents().large_size(block),
            class => Some(class.size()),
        }
    }

    pub(crate) fn bad_pointer(&self, block: Block) -> ! {
        self.extents().bad_pointer(block)
    }

    /// Sends every call of every thread down the slow path, or stops doing so.
    #[cfg(feature = "track")]
    pub(crate) fn detour_everything(&self, on: bool) {
        self.caches.detour_everything(on);
    }
}
