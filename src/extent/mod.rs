//! Extents: runs of pages, from one pool that serves both spans and large blocks.
//!
//! A freed extent is kept, whatever its size, and merged with its neighbours. It goes back to the
//! system for one of three reasons: keeping it would raise the peak, a limit says so, or a sweep finds
//! it idle.

mod bins;
#[cfg(any(all(test, not(loom)), fuzzing))]
mod check;
mod claim;
mod density;
mod huge;
mod large;
mod map;
mod policy;
mod pool;
mod region;
mod shed;
mod widen;
mod zero;

pub(crate) use map::Map;
pub(crate) use policy::Refusal;
pub(crate) use pool::Extent;

use crate::address::PAGE;
use crate::os::System;
use crate::record::Record;
use crate::sync::Ordering::Relaxed;
use crate::sync::gauge::{AtomicBool, AtomicUsize};
use crate::sync::{Lock, constructor};
use crossbeam_utils::CachePadded;
use pool::{Age, Pool, State};
use shed::Reason;

/// What an extent is wanted for, which says how densely it is likely to be used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Usage {
    /// Filled from its start.
    Span,
    Block,
    Zeroed,
    /// A very large block that has grown, and may again.
    Growing,
}

/// The address space: the system that provides it, and our map of it.
pub(crate) struct Space<S> {
    pub(crate) system: S,
    pub(crate) map: Map,
}

impl<S: System> Space<S> {
    /// The most that rounding both ends of an extent to the system's pages can add.
    fn rounding(&self) -> usize {
        2 * (self.system.page_size() - PAGE)
    }
}

/// Copies of the pool's figures that can be read without its lock. They guard no other memory.
pub(crate) struct Gauges {
    used: AtomicUsize,
    large: AtomicUsize,
    dirty: AtomicUsize,
    over_limits: AtomicBool,
}

impl Gauges {
    /// Bytes in spans and large blocks.
    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn large(&self) -> usize {
        self.large.load(Relaxed)
    }

    /// Bytes in free extents that could be returned.
    pub(crate) fn dirty(&self) -> usize {
        self.dirty.load(Relaxed)
    }

    fn over_limits(&self) -> bool {
        self.over_limits.load(Relaxed)
    }
}

/// The pool's figures at one moment, in bytes.
pub(crate) struct Totals {
    pub(crate) held: usize,
    pub(crate) large: usize,
    pub(crate) mapped: usize,
    pub(crate) metadata: usize,
}

pub(crate) struct Extents<S> {
    pub(crate) space: Space<S>,
    pub(crate) gauges: CachePadded<Gauges>,
    /// Taken before the pool's lock.
    returning: Lock<()>,
    pool: CachePadded<Lock<Pool>>,
}

impl<S: System> Extents<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                space: Space { system, map: Map::new() },
                gauges: CachePadded::new(Gauges {
                    used: AtomicUsize::new(0),
                    large: AtomicUsize::new(0),
                    dirty: AtomicUsize::new(0),
                    over_limits: AtomicBool::new(false),
                }),
                returning: Lock::new(()),
                pool: CachePadded::new(Lock::new(Pool::new())),
            }
        }
    }

    /// Changes the pool under its lock.
    #[inline]
    fn with_pool<T>(&self, change: impl FnOnce(&mut Pool) -> T) -> T {
        let mut pool = self.pool.lock();
        let result = change(&mut pool);
        pool.books.observe();
        let (books, gauges) = (&pool.books, &self.gauges);
        gauges.used.store(books.used(), Relaxed);
        gauges.large.store(books.large, Relaxed);
        gauges.dirty.store(books.dirty, Relaxed);
        gauges.over_limits.store(books.over_limits(0) > 0, Relaxed);
        result
    }

    /// Makes a change that puts up to `bytes` more in use. Dirty memory gives way to it: beforehand at
    /// the limit, and afterwards, but before the new pages are touched, at the peak.
    #[inline]
    fn grow<T>(
        &self,
        bytes: usize,
        change: impl Fn(&mut Pool) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        loop {
            let (result, crowded) = self.with_pool(|pool| {
                let held = pool.books.held();
                let result = change(pool);
                let books = &mut pool.books;
                books.observe();
                let crowded = match result {
                    Ok(_) => books.held() > held && books.passes_peak(),
                    Err(refusal) => refusal == Refusal::Limit && books.dirty + books.returning > 0,
                };
                (result, crowded)
            });
            if !crowded {
                return result;
            }
            if result.is_ok() {
                self.shed(Reason::Peak, &|books, _| books.over_peak());
                return result;
            }
            let fresh = bytes + self.space.rounding();
            self.shed(Reason::Demand, &|books, _| books.over_limits(fresh));
        }
    }

    pub(crate) fn allocate_span(&self, bytes: usize) -> Result<Record<Extent>, Refusal> {
        let claim = self.grow(bytes, |pool| {
            pool.allocate(bytes, PAGE, Usage::Span, &self.space)
        });
        claim.map(|claim| claim.extent)
    }

    /// Takes back a span's extent, of which `hollow` bytes were returned to the system.
    ///
    /// # Safety
    /// The extent came from [`Extents::allocate_span`], and the caller gives it up with all its blocks.
    pub(crate) unsafe fn free_span(&self, extent: Record<Extent>, hollow: usize) {
        self.with_pool(|pool| {
            pool.books.hollow -= hollow;
            pool.books.note_freed(extent.bytes());
            pool.unlist(extent);
            pool.put(extent, State::Dirty, Age::Young);
        });
    }

    /// Records that a span has returned `bytes` more of its pages.
    pub(crate) fn note_hollow(&self, bytes: usize) {
        self.with_pool(|pool| pool.books.hollow += bytes);
    }

    /// Lets a span use the `bytes` that it had returned.
    pub(crate) fn refill_hollow(&self, bytes: usize) -> Result<(), Refusal> {
        self.grow(bytes, |pool| {
            pool.books.admit(bytes, bytes)?;
            pool.books.hollow -= bytes;
            Ok(())
        })
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.with_pool(|pool| pool.books.limit = limit);
    }

    pub(crate) fn set_cache_limit(&self, limit: Option<usize>) {
        self.with_pool(|pool| pool.books.cache_limit = limit);
    }

    /// Whether a freed extent is returned at once.
    pub(crate) fn set_keeps_nothing(&self, nothing: bool) {
        self.with_pool(|pool| pool.books.keeps_nothing = nothing);
    }

    /// Has even the largest zeroed blocks put on huge pages, as NumPy does.
    pub(crate) fn set_zeros_are_arrays(&self) {
        self.with_pool(|pool| pool.books.zeros_are_arrays = true);
    }

    /// Switching them off also withdraws the advice that was given.
    pub(crate) fn set_huge_pages(&self, on: bool) {
        self.with_pool(|pool| {
            pool.books.huge_pages = on && self.space.system.page_size() == PAGE;
            if !on {
                pool.advice.withdraw_all(&self.space);
            }
        });
    }

    pub(crate) fn totals(&self) -> Totals {
        let pool = self.pool.lock();
        let books = &pool.books;
        let in_spans = books.in_use - books.large;
        Totals {
            held: books.held(),
            large: books.large,
            mapped: books.mapped(),
            metadata: pool.records.bytes() + in_spans / PAGE * map::BYTES_PER_PAGE,
        }
    }
}
