//! Separate heaps. Each has its own limit and figures, and is destroyed with all its blocks at
//! once.
//!
//! A separate heap reuses parts of the process's heap: the size classes, an arena's central lists,
//! and a cache for each thread. It holds its pages as *pieces*, each of which is a span or
//! one large block. It keeps no free pieces.
//!
//! | [`Source`] | pieces come from                                   | used for                        |
//! |------------|----------------------------------------------------|---------------------------------|
//! | `Lent`     | the process's heap, which caches and returns them  | most heaps                      |
//! | `Fixed`    | extents cut from the caller's memory               | pinned or shared memory         |
//! | `Listed`   | none: each block is an ordinary one, kept in a set | checked mode, tools, no heap    |
//!
//! Locks are taken in this order: a cache's, a class's, and then any one other. None is held during
//! a call to the process's heap, because that call may sweep this heap.

mod allocator;
mod blocks;
mod builder;
mod caches;
mod fixed;
mod handle;
mod hosted;
mod listed;
mod parent;
mod pieces;
mod registry;

#[cfg(any(feature = "internal", feature = "allocator-api2"))]
pub use allocator::raw;
pub use builder::{HeapBuilder, HeapError};
pub use handle::Heap;

use crate::arena::{Central, SpanBackend};
use crate::array::Count;
use crate::backend::Usage;
use crate::heap::Stats;
use crate::meta;
use crate::os::tools;
use crate::process::thread::{EntryPoint, Native, ThreadSlot};
use crate::process::{self, FAST, loans};
use crate::sync::{AtomicBool, Cell, Counter, Lock, Numbers, generation};
use builder::Keeper;
use caches::Caches;
use fixed::Fixed;
use listed::Listed;
use parent::Parent;
use pieces::Pieces;
use std::ptr::NonNull;

/// What a host offers its guests.
#[cfg(feature = "malloc")]
pub(crate) static CALLS: hosted::Calls = hosted::Calls {
    make: builder::make,
    end: Heap::end,
    allocate: allocator::allocate_for_guest,
    free: allocator::raw::free::<Native>,
    reallocate: allocator::raw::reallocate::<Native>,
    stats: Heap::read_stats,
    ask: Heap::ask,
};

enum Source {
    Lent,
    Fixed(Fixed),
    Listed(Listed),
}

/// Tell each heap's entries in the page map from those of other heaps.
static IDS: Numbers<{ 1 << u16::BITS }> = Numbers::new();

/// What the fast paths and the handles use. A guest sees no more than this of a heap that its host made.
#[repr(C)]
struct Shared {
    caches: Caches,
    /// For a heap in the caller's memory, the generation that made it. Otherwise 0.
    generation: u32,
    /// Whether a block's size may not give its class. It is set before such a block is handed back.
    has_oversized_blocks: AtomicBool,
    /// Whether a guest asked for the heap. It is set before the heap is used.
    is_hosted: Cell<bool>,
    /// Not an `Arc`, which would abort if it were refused memory.
    clones: Count,
    /// Keeps the caller's memory valid. The last clone drops it after destroying the heap.
    keeper: Cell<Option<Keeper>>,
}

impl Shared {
    /// Whether the heap lies in the caller's memory, and this is a forked child. It then gives no
    /// blocks, because the parent may be using the same memory.
    #[inline(always)]
    fn is_inherited(&self) -> bool {
        self.generation != 0 && !generation::is_current(self.generation)
    }
}

/// A separate heap. It lies in a block from the parent.
#[repr(C)]
struct Core {
    shared: Shared,
    source: Source,
    /// From [`IDS`], or 0 if those have run out.
    id: u16,
    parent: Parent,
    /// `usage.resident()` is the bytes of all pieces, less their purged pages.
    usage: Usage,
    central: Central,
    pieces: Lock<Pieces>,
    in_pieces: Counter,
    /// Bytes of the blocks that lie in no span.
    large: Counter,
    peak_live: Counter,
    /// The reclaimable bytes that were last reported to the parent.
    reported: Counter,
    /// The bytes given back to the parent since the last trim, and not borrowed again.
    given_back: Counter,
    /// An address that was found not to be a block in use, or 0.
    bad_block: Counter,
    entry: registry::Entry,
}

impl Core {
    fn new(parent: Parent, source: Source, limit: usize) -> Result<NonNull<Self>, Source> {
        let Some(place) = parent.allocate::<Self>(1) else {
            return Err(source);
        };
        // A call inside the literal would make the compiler copy the core once more.
        let generation = u32::from(matches!(source, Source::Fixed(_))) * generation::current();
        let id = IDS.take().unwrap_or(0) as u16;
        // SAFETY: `place` is new, and has the size and alignment of a `Core`.
        let core = unsafe {
            place.write(Self {
                shared: Shared {
                    caches: Caches::new(),
                    generation,
                    has_oversized_blocks: AtomicBool::new(false),
                    is_hosted: Cell::new(false),
                    clones: Count::one(),
                    keeper: Cell::new(None),
                },
                id,
                source,
                parent,
                usage: Usage::new(),
                central: Central::new(),
                pieces: Lock::new(Pieces::new()),
                in_pieces: Counter::new(),
                large: Counter::new(),
                peak_live: Counter::new(),
                reported: Counter::new(),
                given_back: Counter::new(),
                bad_block: Counter::new(),
                entry: registry::Entry::new(),
            });
            place.as_ref()
        };
        core.usage.set_limit(limit);
        Ok(place)
    }

    /// Frees all the heap's blocks and records, and the `Core` itself. The time taken depends on
    /// the number of pieces.
    ///
    /// # Safety
    /// It came from [`Core::new`], is in no registry, and is not used again.
    unsafe fn destroy(place: NonNull<Self>) {
        // SAFETY: nothing else refers to the core, as this function requires. Each part is
        // destroyed once, and before the memory that holds it.
        unsafe {
            let core = place.as_ref();
            let parent = core.parent;
            loans::IN_SEPARATE_HEAPS.sub(core.reported.get());
            core.destroy_pieces();
            IDS.give_back(core.id.into());
            core.destroy_caches();
            core.central.destroy(&parent);
            (&raw const core.source).read().destroy(parent);
            parent.free(place, 1);
        }
    }

    /// Runs `call`, which takes locks. Afterwards it makes sure that a sweep
    /// will return what is cached.
    #[inline(always)]
    fn call<T>(&self, slot: &ThreadSlot, call: impl FnOnce() -> T) -> T {
        self.note_order();
        process::start();
        let result = slot.in_a_call(call);
        self.note_order();
        self.stop_at_bad_block();
        self.report_reclaimable();
        if self.parent == Parent::Lends {
            loans::ask_for_sweep(slot);
        }
        result
    }

    /// Tells ThreadSanitizer of an ordering. It cannot see our locks, and would take the reuse of a
    /// block for a race with the last owner. So this is called before each free, and after each
    /// allocation.
    #[inline(always)]
    fn note_order(&self) {
        tools::note_acquire(self);
        tools::note_release(self);
    }

    fn control<T>(&self, call: impl FnOnce() -> T) -> T {
        self.call(Native::slot(), call)
    }

    /// An upper bound on what a sweep could return.
    fn reclaimable(&self) -> usize {
        match self.source {
            Source::Lent => self.usage.loose.get() + self.shared.caches.granted(),
            _ => 0,
        }
    }

    #[inline]
    fn report_reclaimable(&self) {
        // Loop, because another thread may have stored an older figure after ours.
        while let bytes = self.reclaimable()
            && bytes != self.reported.get()
        {
            loans::IN_SEPARATE_HEAPS.shift(self.reported.swap(bytes), bytes);
        }
    }

    /// Bytes of blocks that are in use or in a thread's cache.
    fn handed_out(&self) -> usize {
        self.central.handed_out() + self.large.get()
    }

    fn stats(&self) -> Stats {
        let (in_caches, caches_metadata) = self.cache_totals();
        let resident = self.usage.resident();
        let live_bytes = self.handed_out().saturating_sub(in_caches).min(resident);
        let records = self.pieces.lock().records().bytes();
        let (mapped_bytes, source_metadata) = match &self.source {
            Source::Lent => (self.in_pieces.get(), 0),
            Source::Fixed(fixed) => (fixed.pages().bytes(), fixed.metadata_bytes()),
            Source::Listed(listed) => (resident, listed.metadata_bytes()),
        };
        Stats {
            live_bytes,
            cached_bytes: resident - live_bytes,
            peak_live_bytes: self.peak_live.raise(live_bytes).max(live_bytes),
            metadata_bytes: size_of::<Self>()
                + caches_metadata
                + self.central.metadata_bytes()
                + records
                + source_metadata,
            mapped_bytes,
            refusals: self.usage.refusals.get(),
        }
    }

    fn pinned_bytes(&self) -> usize {
        let purgeable = match self.source {
            Source::Lent => self.central.purgeable_bytes(self.page_size()),
            _ => 0,
        };
        (self.usage.resident()).saturating_sub(self.handed_out() + purgeable)
    }

    /// Frees the empty spans. Purges the free pages of the spans that were idle since the last
    /// sweep, or of all spans if `everything` is set. Returns the number of bytes purged.
    fn sweep_spans(&self, everything: bool) -> usize {
        self.central.begin_sweep();
        let purged =
            self.releasing(|emptied| self.central.sweep(everything, || false, emptied, self));
        self.central.shrink_records(&self.parent);
        meta::shrink(&self.pieces, Pieces::records, &self.parent);
        purged
    }

    /// Releases everything that is cached. Returns the bytes that were purged, which leaves out
    /// those that went to the parent's cache.
    fn give_up_cached(&self, slot: &ThreadSlot) -> usize {
        self.drain_caches(slot);
        self.sweep_spans(true)
    }

    /// Returns the bytes that were purged to meet it.
    fn set_limit(&self, bytes: usize) -> usize {
        self.usage.set_limit(bytes);
        match self.usage.resident() > bytes {
            true => self.give_up_cached(Native::slot()),
            false => 0,
        }
    }

    /// What we give back stays in the parent's cache, so we ask the parent to purge as much.
    fn trim(&self) -> usize {
        let purged = self.give_up_cached(Native::slot());
        purged + FAST.purge_dirty(self.given_back.swap(0))
    }
}

impl Source {
    /// # Safety
    /// It was made with `parent`, and none of its blocks is used again.
    unsafe fn destroy(self, parent: Parent) {
        // SAFETY: the source was made with `parent` and none of its blocks is used again, as this
        // function requires.
        unsafe {
            match self {
                Self::Lent => {}
                Self::Fixed(fixed) => fixed.destroy(parent),
                Self::Listed(listed) => listed.destroy(parent),
            }
        }
    }
}
