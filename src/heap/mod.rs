//! The heap: the one way in to the layers below. It routes a request by its size, and tries again when
//! memory is refused. It knows nothing of background threads or forks.
//!
//! Locks are taken in this order: the registry of caches, a cache, and then one of an arena's. None is held
//! during a system call, so a wrapper of `madvise` or `mmap` may call the heap again.

mod loan;
#[cfg(all(test, loom))]
mod loom_models;
mod resize;
mod sizes;
mod stats;
mod sweep;
#[cfg(any(all(test, not(loom)), fuzzing))]
pub mod testing;
mod watch;

pub(crate) use loan::Loan;
pub use sizes::SizeStats;
pub(crate) use sizes::{LiveBySize, SizeTable};
pub use stats::Stats;

use crate::address::{Block, Pages};
use crate::arena::{Arena, Arenas};
use crate::backend::{AllocError, Backend};
use crate::cache::{Cache, Caches};
use crate::class::Class;
use crate::extent::Age;
use crate::os::{System, Thread};
use crate::pagemap::{Large, PageMap};
use crate::policy::RETRIES;
use crate::sync::{Cell, constructor};
use sweep::Sweeper;
use watch::Watcher;

/// A new heap is all zero bytes, so that a static one takes no room in a program's file, and no memory
/// beyond what it touches. It needs [`Setting::defaults`](crate::settings::Setting::defaults) before its
/// first use.
///
/// Where a function takes a `cache`, that is the calling thread's own, if it has one.
pub(crate) struct MainHeap<S> {
    caches: Caches<S>,
    sweeper: Sweeper,
    watcher: Watcher,
}

impl<S: System> MainHeap<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self { caches: Caches::new(system), sweeper: Sweeper::new(), watcher: Watcher::new() }
        }
    }

    #[inline]
    fn arenas(&self) -> &Arenas<S> {
        self.caches.arenas()
    }

    #[inline]
    fn backend(&self) -> &Backend<S> {
        self.arenas().backend()
    }

    #[inline]
    pub(crate) fn page_map(&self) -> &PageMap {
        self.backend().map()
    }

    pub(crate) fn acquire_cache(&self) -> Option<&'static Cache> {
        self.caches.acquire()
    }

    /// Takes back the cache of a thread that is exiting.
    ///
    /// # Safety
    /// The caller owns the cache, and does not use it again.
    pub(crate) unsafe fn retire_cache(&self, cache: &'static Cache) {
        // SAFETY: the caller gives up its own cache, and then has none.
        unsafe {
            self.caches.retire(cache);
            if self.reclaimable() > self.backend().usage().cache_limit() {
                self.caches.clear_idle(Age::Young, self.deadline());
            }
            self.after_slow_path(None);
        }
    }

    /// If this is true, the main thread is alive, and our exit handler will run when it exits.
    pub(crate) fn main_thread_has_cache(&self) -> bool {
        self.caches.owners().any(Thread::is_main)
    }

    pub(crate) fn has_live_owner(&self) -> bool {
        self.caches
            .owners()
            .any(|owner| !self.backend().system().is_gone(owner))
    }

    /// Call this in a child before any thread uses the heap. `survivor` is the caller's cache, if the
    /// caller is the one thread that the fork left.
    pub(crate) fn in_child(&self, survivor: Option<&Cache>) {
        self.arenas().recount_bounds();
        survivor.inspect(|cache| self.caches.note_survivor(cache));
    }

    /// Sends the next allocation from `cache` down the slow path.
    pub(crate) fn force_slow_allocation(&self, cache: &Cache) {
        self.caches.force_slow_allocation(cache);
    }

    /// Sends every call of every thread down the slow path, or stops doing so.
    #[cfg(feature = "track")]
    pub(crate) fn force_slow_path(&self, on: bool) {
        self.caches.force_slow_path(on);
    }

    /// `align` is a power of two.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    pub(crate) unsafe fn allocate(
        &self,
        cache: Option<&Cache>,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Option<Block> {
        // SAFETY: the caller owns the cache.
        let block = unsafe { self.allocate_uncounted(cache, size, align, zeroed) }?;
        cache.inspect(|cache| cache.count(self.usable_size(block).unwrap_or(0), 0));
        Some(block)
    }

    /// As [`MainHeap::allocate`], but the thread's figures leave it out.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    pub(crate) unsafe fn allocate_uncounted(
        &self,
        cache: Option<&Cache>,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Option<Block> {
        // SAFETY: the caller owns the cache, and each attempt gives a new block of `size` bytes or more.
        unsafe {
            let attempt = || self.try_allocate(cache, size, align, zeroed);
            self.allocate_by(cache, size, zeroed, attempt)
        }
    }

    /// Retries `attempt` as [`MainHeap::retrying`] does, and clears the block if it is to be `zeroed`.
    ///
    /// # Safety
    /// The caller owns `cache`. `attempt` gives a new block of at least `size` bytes, and the part
    /// of it that may not be zero.
    #[inline]
    unsafe fn allocate_by(
        &self,
        cache: Option<&Cache>,
        size: usize,
        zeroed: bool,
        attempt: impl Fn() -> Result<(Block, Pages), AllocError>,
    ) -> Option<Block> {
        // SAFETY: the caller owns the cache, and the block is new and at least `size` long.
        unsafe {
            let (block, stale) = self.retrying(cache, attempt)?;
            if zeroed && !self.backend().make_zero(stale, size) {
                self.arenas().large().discard(self.large_entry(block));
                return None;
            }
            Some(block)
        }
    }

    /// A new block, and the part of it that may not be zero.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    unsafe fn try_allocate(
        &self,
        cache: Option<&Cache>,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<(Block, Pages), AllocError> {
        let class = Class::of(size.max(1), align);
        if let Some((cache, class)) = cache.zip(class)
            // SAFETY: the caller owns the cache.
            && let Some(block) = unsafe { self.caches.allocate(cache, class) }?
        {
            return Ok((block, Pages::at(block.0, class.size())));
        }
        let home = self.home(cache)?;
        match class.filter(|class| class.is_small()) {
            Some(class) => self
                .allocate_uncached(home, class)
                .map(|block| (block, Pages::at(block.0, size))),
            None => self.arenas().large().allocate(home, size, align, zeroed),
        }
    }

    /// Threads that have no cache share the first arena.
    #[inline]
    fn home(&self, cache: Option<&Cache>) -> Result<&'static Arena, AllocError> {
        let home = cache.map(Cache::arena).or_else(|| self.arenas().assign(0));
        home.ok_or(AllocError::System)
    }

    #[cold]
    fn allocate_uncached(&self, home: &'static Arena, class: Class) -> Result<Block, AllocError> {
        let (small, slot) = (self.arenas().small(), [Cell::new(Block(0))]);
        match small.refill(home, class, &slot) {
            0 => small.provide(home, class).map(|(block, _)| block),
            _ => Ok(slot[0].get()),
        }
    }

    /// A zeroed block, by no system call but `mmap`. Any call can free it or resize it later.
    pub(crate) fn allocate_without_locks(&self, size: usize, align: usize) -> Option<Block> {
        self.arenas().direct().allocate(size, align, self.backend())
    }

    /// Makes an attempt, and ends the slow path. If memory is refused, it gives back what is cached and
    /// tries again.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[inline]
    unsafe fn retrying<T>(
        &self,
        cache: Option<&Cache>,
        attempt: impl Fn() -> Result<T, AllocError>,
    ) -> Option<T> {
        let mut failures = 0;
        let result = loop {
            match attempt() {
                // SAFETY: the caller owns the cache.
                Err(error) if unsafe { self.make_room(cache, error, failures) } => failures += 1,
                result => break result.ok(),
            }
        };
        // SAFETY: the caller owns the cache.
        unsafe { self.after_slow_path(cache) };
        result
    }

    /// Returns memory after a failed attempt, and says whether to try again. It purges dirty pages
    /// first, and then all that is cached. Other threads may take the room before we do, so it
    /// trims a few more times, for as long as that returns something.
    ///
    /// # Safety
    /// The caller owns `cache`.
    #[cold]
    unsafe fn make_room(&self, cache: Option<&Cache>, error: AllocError, failures: u8) -> bool {
        if error == AllocError::Impossible || failures > RETRIES {
            return false;
        }
        if error == AllocError::Limit && failures == 0 {
            self.arenas().purge_cheapest(usize::MAX);
            return true;
        }
        // SAFETY: the caller owns the cache.
        let returned = unsafe { self.trim(cache) };
        if error == AllocError::System {
            self.arenas().unmap_clean();
        }
        returned > 0 || failures <= 1
    }

    /// The entry of a medium or large block. It stops the program if there is none.
    #[inline]
    fn large_entry(&self, block: Block) -> Large {
        (self.page_map().large(block)).unwrap_or_else(|| self.bad_pointer(block))
    }

    /// Stops the program if it finds that `block` is not a block in use.
    ///
    /// # Safety
    /// The caller owns `cache`, and gives the block up.
    #[inline]
    pub(crate) unsafe fn free(&self, cache: Option<&Cache>, block: Block) {
        cache.inspect(|cache| cache.count(0, self.usable_size(block).unwrap_or(0)));
        // SAFETY: the caller owns the cache, and gives the block up.
        unsafe { self.free_uncounted(cache, block) }
    }

    /// As [`MainHeap::free`], but the thread's figures leave it out.
    ///
    /// # Safety
    /// As for [`MainHeap::free`].
    #[inline]
    pub(crate) unsafe fn free_uncounted(&self, cache: Option<&Cache>, block: Block) {
        // SAFETY: the page map says what kind of block it is, and the caller owns the cache.
        unsafe {
            match (self.page_map().class(block), cache) {
                (class, Some(cache)) if class != Class::NONE => {
                    self.caches.free(cache, class, block)
                }
                (class, None) if class.is_small() => {
                    (self.arenas().small()).flush(class, &[Cell::new(block)], Age::Young)
                }
                _ => {
                    let (large, bytes) =
                        (self.large_entry(block), self.page_map().large_size(block));
                    self.arenas().large().free(block, large);
                    self.after_slow_path(cache);
                    return self.purge_freed(bytes);
                }
            }
            self.after_slow_path(cache);
        }
    }

    /// `None` unless the address lies in a span, or starts a medium or large block. It takes
    /// no lock.
    #[inline]
    pub(crate) fn usable_size(&self, block: Block) -> Option<usize> {
        let map = self.page_map();
        match map.class(block) {
            class if class.is_small() => Some(class.size()),
            // A guest's map may lack the leaf that has the size.
            _ => (map.large(block).map(|_| map.large_size(block))).filter(|&size| size > 0),
        }
    }

    /// Asks for huge pages within a block in use, if it is one of ours. It takes no lock.
    pub(crate) fn advise_huge_pages(&self, block: Pages) {
        let (backend, map) = (self.backend(), self.page_map());
        if map.owns(block.start) {
            backend.huge_pages().ask(block, map, backend.system());
        }
    }

    pub(crate) fn bad_pointer(&self, block: Block) -> ! {
        self.backend().bad_pointer(block)
    }
}
