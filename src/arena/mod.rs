//! Arenas. Each has its own page heap and central free lists, so that threads seldom share a lock.
//!
//! A thread allocates from one arena, and a block goes back to the arena that it came from. Only when fresh
//! pages would raise the peak does a thread borrow another arena's dirty ones.

mod bin;
mod central;
#[cfg(any(all(test, not(loom)), fuzzing))]
mod check;
mod large;
mod pages;
mod purge;
mod small;
mod span;
mod span_backend;

pub(crate) use central::Central;
pub(crate) use large::{LargeBlocks, Resized};
pub(crate) use small::SmallBlocks;
pub(crate) use span::{Shape, Span};
pub(crate) use span_backend::SpanBackend;

use crate::address::{Block, PAGE};
use crate::backend::{AllocError, Backend, Direct};
use crate::class::Class;
use crate::extent::Age;
use crate::os::System;
use crate::pagemap::BYTES_PER_PAGE;
use crate::policy::{self, ARENAS_PER_CORE, Kind};
use crate::sync::Ordering::{AcqRel, Acquire};
use crate::sync::{AtomicPtr, Cell, Counter, MODEL, adopt_zeroed, array_of, constructor};
use crossbeam_utils::CachePadded;
use pages::{Claim, PageHeap};
use std::ptr;

/// An arena's number is one byte.
const MAX_ARENAS: usize = if MODEL { 2 } else { 256 };

/// An arena has its own mapping, starts as all zero bytes, and is never unmapped.
pub(crate) struct Arena {
    id: u8,
    pages: CachePadded<PageHeap>,
    central: Central,
    /// Bytes of its medium and large blocks that are in use or in a thread's cache.
    large: Counter,
    /// When its live bytes pass this, those of all arenas are summed for the peak.
    live_mark: Counter,
    /// How far the mark lies above the lowest live bytes since that sum.
    live_step: Counter,
    /// The size of the largest block under [`policy::ALWAYS_MAPPED`] whose `madvise` flags were reset when it was
    /// freed. Like glibc's mmap threshold, it only rises: new blocks up to this size need no reset.
    largest_reset: Counter,
    /// The arena to ask next for spare small blocks.
    donor: Counter,
}

impl Arena {
    fn zero() -> Self {
        Self {
            id: 0,
            pages: CachePadded::new(PageHeap::new()),
            central: Central::new(),
            large: Counter::new(),
            live_mark: Counter::new(),
            live_step: Counter::new(),
            largest_reset: Counter::new(),
            donor: Counter::new(),
        }
    }

    /// Bytes of blocks that are in use or in a thread's cache.
    #[inline]
    fn live(&self) -> usize {
        self.central.handed_out() + self.large.get()
    }
}

pub(crate) struct Arenas<S> {
    backend: Backend<S>,
    direct: Direct,
    /// An arena is published with `AcqRel`, which pairs with the `Acquire` of each lookup.
    arenas: [AtomicPtr<Arena>; MAX_ARENAS],
    /// How many arenas there may be, or 0 until the first one is assigned.
    most: Counter,
    peak_live: CachePadded<Counter>,
}

impl<S: System> Arenas<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                backend: Backend::new(system),
                direct: Direct::new(),
                arenas: array_of!(AtomicPtr::new(ptr::null_mut()); MAX_ARENAS),
                most: Counter::new(),
                peak_live: CachePadded::new(Counter::new()),
            }
        }
    }

    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(crate) const SYSTEM_OFFSET: usize =
        std::mem::offset_of!(Self, backend) + Backend::<S>::SYSTEM_OFFSET;

    #[inline]
    pub(crate) fn backend(&self) -> &Backend<S> {
        &self.backend
    }

    pub(crate) fn direct(&self) -> &Direct {
        &self.direct
    }

    #[inline]
    pub(crate) fn small(&self) -> SmallBlocks<'_, S> {
        SmallBlocks::of(self)
    }

    #[inline]
    pub(crate) fn large(&self) -> LargeBlocks<'_, S> {
        LargeBlocks::of(self)
    }

    /// Gives small or medium blocks back from a thread's cache, and leaves `blocks` in disorder. There is no
    /// system call, so the caller may hold a lock.
    ///
    /// # Safety
    /// The caller gives the blocks up.
    #[inline]
    pub(crate) unsafe fn flush(&self, class: Class, blocks: &[Cell<Block>], age: Age) {
        // SAFETY: each function is given blocks of its own kind, which the caller gives up.
        unsafe {
            match class.is_small() {
                _ if blocks.is_empty() => {}
                true => self.small().flush(class, blocks, age),
                false => self.large().flush(blocks, age),
            }
        }
    }

    /// How many arenas there may be.
    pub(crate) fn most(&self) -> usize {
        self.most.get().max(1)
    }

    /// The arena for the cache with this number, which is made if need be. Caches take them in turn.
    pub(crate) fn assign(&self, number: usize) -> Option<&'static Arena> {
        let system = self.backend.system();
        if self.most.get() == 0 {
            self.most
                .set((system.cores() * ARENAS_PER_CORE).clamp(1, MAX_ARENAS));
        }
        let id = number % self.most();
        let place = &self.arenas[id];
        if place.load(Acquire).is_null() {
            let memory = system.map_metadata(size_of::<Arena>())?;
            let arena = memory.first_block().as_ptr().cast::<Arena>();
            self.backend.usage().note_arena(id);
            // SAFETY: the memory is new, zeroed and large enough. If another thread's arena got there
            // first, nobody has seen this one.
            unsafe {
                adopt_zeroed(arena, Arena::zero);
                (*arena).id = id as u8;
                if (place.compare_exchange(ptr::null_mut(), arena, AcqRel, Acquire)).is_err() {
                    system.unmap(memory.outer(system.page_size()));
                }
            }
        }
        self.get(id as u8)
    }

    #[inline]
    fn get(&self, id: u8) -> Option<&'static Arena> {
        // SAFETY: an arena is complete when it is published, and is never unmapped.
        unsafe { self.arenas.get(usize::from(id))?.load(Acquire).as_ref() }
    }

    #[inline]
    fn count(&self) -> usize {
        self.backend.usage().arenas()
    }

    fn all(&self) -> impl Iterator<Item = &'static Arena> {
        (0..self.count()).filter_map(|id| self.get(id as u8))
    }

    fn others(&self, home: &Arena) -> impl Iterator<Item = &'static Arena> {
        self.all().filter(move |other| other.id != home.id)
    }

    fn sum(&self, figure: impl Fn(&Arena) -> usize) -> usize {
        self.all().map(figure).sum()
    }

    /// Corrects the heap's bounds, in a child whose fork may have come between the change of an arena's
    /// mark and that of their sum.
    pub(crate) fn recount_bounds(&self) {
        let usage = self.backend.usage();
        (usage.dirty).recount(self.all().map(|arena| &arena.pages.dirty_mark));
        (usage.loose).recount(self.all().map(|arena| &arena.central.loose_mark));
    }

    /// The resident bytes that are not dirty.
    pub(crate) fn active(&self) -> usize {
        self.backend.usage().resident().saturating_sub(self.dirty())
    }

    pub(crate) fn dirty(&self) -> usize {
        self.sum(|arena| arena.pages.dirty())
    }

    /// Bytes of blocks that are in use or in a thread's cache.
    pub(crate) fn live(&self) -> usize {
        self.sum(Arena::live) + self.direct.bytes()
    }

    /// The bytes that a trim would return, apart from what threads' caches hold.
    pub(crate) fn purgeable(&self) -> usize {
        let page_size = self.backend.system().page_size();
        self.sum(|arena| arena.pages.dirty() + arena.central.purgeable_bytes(page_size))
    }

    pub(crate) fn metadata_bytes(&self) -> usize {
        self.sum(|arena| {
            let in_spans = arena.pages.in_use().saturating_sub(arena.large.get());
            let records = arena.pages.metadata_bytes() + arena.central.metadata_bytes();
            size_of::<Arena>() + records + in_spans / PAGE * BYTES_PER_PAGE
        })
    }

    /// Calls `add` with a size, the bytes of that size that are handed out, and the bytes that are free.
    /// `add` may be called under a lock. This takes time in proportion to the number of extents.
    pub(crate) fn count_by_size(&self, mut add: impl FnMut(usize, usize, usize)) {
        for arena in self.all() {
            for class in Central::classes() {
                let (handed_out, free) = arena.central.bytes_of(class);
                add(class.size(), handed_out, free);
            }
            arena.pages.for_each_resident(|pages, is_in_use| {
                let bytes = pages.bytes();
                match is_in_use {
                    true if self.backend.map().class(pages.first_block()).is_small() => {}
                    true => add(bytes, bytes, 0),
                    false => add(bytes, 0, bytes),
                }
            });
        }
    }

    /// The most that [`Arenas::live`] has been seen to be, and at least `live`.
    pub(crate) fn peak_live(&self, live: usize) -> usize {
        self.peak_live.raise(live).max(live)
    }

    pub(crate) fn reset_peak_live(&self, live: usize) {
        self.peak_live.set(live);
        self.all().for_each(|arena| arena.live_mark.set(0));
    }

    /// Follows the peak of live bytes, after `added` bytes were allocated from `arena`. The arenas are
    /// summed each time that one has risen by a [step](policy::peak_step) from its lowest since the last sum.
    #[inline]
    fn note_live(&self, arena: &Arena, added: usize) {
        let live = arena.live();
        let mut mark =
            (arena.live_mark.get()).min(live.saturating_sub(added) + arena.live_step.get());
        if live > mark {
            let total = self.live();
            let room = self.peak_live.raise(total).saturating_sub(total);
            arena.live_step.set(policy::peak_step(self.count(), room));
            mark = live + arena.live_step.get();
        }
        arena.live_mark.set(mark);
    }

    /// Takes pages for `home` once its own dirty ones have not sufficed.
    fn take_pages(
        &self,
        home: &Arena,
        bytes: usize,
        align: usize,
        kind: Kind,
    ) -> Result<Claim, AllocError> {
        let (backend, usage) = (&self.backend, self.backend.usage());
        if !usage.could_hold(bytes) {
            return Err(AllocError::Impossible);
        }
        let mut donors = (self.others(home))
            .filter(|other| other.pages.dirty() >= bytes)
            .filter_map(|other| other.pages.take_dirty(bytes, align, backend));
        let is_crowded = || {
            usage.resident() + bytes > usage.limit()
                || usage.dirty.get() >= bytes && usage.would_pass_ceiling(bytes, || self.active())
        };
        if self.count() > 1
            && is_crowded()
            && let Some(claim) = donors.next()
        {
            usage.note_borrowing(bytes);
            return Ok(claim);
        }
        (home.pages).take_fresh(home.id, bytes, align, kind, backend)
    }
}
