//! Spans: the shared store of small blocks, which threads' caches refill from and spill to.
//!
//! Each class has a bin of spans in each shard, so that many cores do not queue on one lock. A thread
//! refills from its own shard, and a block goes back to its span's.

mod bin;
mod bitmap;
#[cfg(any(all(test, not(loom)), fuzzing))]
mod check;
mod sweep;

use crate::address::{Block, KIB};
use crate::class::{CLASSES, Class};
use crate::extent::{Extents, Refusal};
use crate::os::System;
use crate::record::{Record, Slab};
use crate::sync::Ordering::Relaxed;
use crate::sync::gauge::{AtomicBool, AtomicUsize};
use crate::sync::{Cell, Lock, MODEL, array_of, constructor};
use bin::Bin;
use bitmap::{Divisor, Listing, Shape, Span};
use crossbeam_utils::CachePadded;

const SHARDS: usize = if MODEL { 2 } else { 16 };

/// A bin updates the gauges only once it has changed by this much, as all cores share them.
const REPORT_STEP: usize = if MODEL { 1 } else { 32 * KIB };

/// Other shards take from a bin that has this much free, rather than make new spans. At any less,
/// threads that work apart would come to share spans and locks.
const SURPLUS: usize = 512 * KIB;

/// Less than [`SHARDS`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Shard(u8);

/// Who is giving blocks back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Program,
    /// The blocks have lain idle in a cache, and need not do so again in their spans.
    Sweep,
}

struct SharedBin {
    lock: Lock<Bin>,
    /// A hint, read without the lock.
    has_surplus: AtomicBool,
}

/// Sums over all bins, in bytes, each to within [`REPORT_STEP`] a bin. They guard no other memory.
pub(crate) struct Gauges {
    loose: AtomicUsize,
    handed_out: AtomicUsize,
}

impl Gauges {
    /// Free blocks in spans that no sweep has dealt with.
    pub(crate) fn loose(&self) -> usize {
        self.loose.load(Relaxed)
    }

    /// Blocks that are in use or in a thread's cache.
    pub(crate) fn handed_out(&self) -> usize {
        self.handed_out.load(Relaxed)
    }
}

pub(crate) struct Spans<S> {
    pub(crate) extents: Extents<S>,
    pub(crate) gauges: CachePadded<Gauges>,
    /// Taken after a bin's lock.
    records: Lock<Slab<Span>>,
    /// How many shards have been assigned. The memory of the others is never touched.
    assigned: AtomicUsize,
    shards: [[CachePadded<SharedBin>; CLASSES]; SHARDS],
}

impl<S: System> Spans<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                extents: Extents::new(system),
                gauges: CachePadded::new(Gauges {
                    loose: AtomicUsize::new(0),
                    handed_out: AtomicUsize::new(0),
                }),
                records: Lock::new(Slab::new()),
                assigned: AtomicUsize::new(0),
                shards: array_of!(array_of!(CachePadded::new(SharedBin {
                    lock: Lock::new(Bin::new()),
                    has_surplus: AtomicBool::new(false),
                }))),
            }
        }
    }

    /// A shard for a new cache, going round. A fork must not overlap this call.
    pub(crate) fn assign_shard(&self) -> Shard {
        Shard((self.assigned.fetch_add(1, Relaxed) % SHARDS) as u8)
    }

    /// Those that may hold spans. The first also serves threads that have no cache.
    fn shards(&self) -> impl Iterator<Item = Shard> {
        (0..self.assigned.load(Relaxed).clamp(1, SHARDS) as u8).map(Shard)
    }

    fn bins(&self) -> impl Iterator<Item = (Shard, Class)> {
        self.shards()
            .flat_map(|shard| Class::all().map(move |class| (shard, class)))
    }

    #[inline]
    fn bin(&self, shard: Shard, class: Class) -> &SharedBin {
        &self.shards[usize::from(shard.0) % SHARDS][class.index()]
    }

    /// Changes a bin under its lock.
    #[inline]
    fn with_bin<T>(&self, shard: Shard, class: Class, change: impl FnOnce(&mut Bin) -> T) -> T {
        let shared = self.bin(shard, class);
        let mut bin = shared.lock.lock();
        let result = change(&mut bin);

        let (size, (loose, handed_out)) = (class.size(), bin.reported);
        let drift = bin
            .active_blocks
            .abs_diff(loose)
            .max(bin.handed_out.abs_diff(handed_out));
        if drift * size >= REPORT_STEP {
            self.report(&mut bin, class);
        }
        let surplus = (bin.active_blocks + bin.swept_blocks) * size >= SURPLUS;
        shared.has_surplus.store(surplus, Relaxed);
        result
    }

    fn report(&self, bin: &mut Bin, class: Class) {
        let now = (bin.active_blocks, bin.handed_out);
        let before = std::mem::replace(&mut bin.reported, now);
        let change = |now: usize, before| now.wrapping_sub(before).wrapping_mul(class.size());
        self.gauges
            .loose
            .fetch_add(change(now.0, before.0), Relaxed);
        self.gauges
            .handed_out
            .fetch_add(change(now.1, before.1), Relaxed);
    }

    /// Puts at least one block at the start of `slots`, lowest address last, and says how many.
    pub(crate) fn refill(
        &self,
        shard: Shard,
        class: Class,
        slots: &[Cell<Block>],
    ) -> Result<usize, Refusal> {
        let take = |shard, may_grow| {
            self.with_bin(shard, class, |bin| {
                if bin.active_blocks == 0 {
                    let span = match bin.swept.front() {
                        Some(swept) => swept,
                        None if may_grow => {
                            self.new_span(shard, class, Shape::next(class, bin.handed_out))?
                        }
                        None => return Ok(0),
                    };
                    bin.relist(span, Listing::Active);
                }
                self.take(bin, class, slots)
            })
        };
        let has_surplus = |&other: &Shard| self.bin(other, class).has_surplus.load(Relaxed);
        for from in [shard].into_iter().chain(self.shards().filter(has_surplus)) {
            if let count @ 1.. = take(from, false)? {
                return Ok(count);
            }
        }
        // With no room for a span, any shard's last few blocks will do.
        take(shard, true).or_else(|refusal| {
            let mut counts = self.shards().filter_map(|other| take(other, false).ok());
            counts.find(|&count| count > 0).ok_or(refusal)
        })
    }

    /// Fills `slots` from the active spans, or as many as those can fill.
    #[inline]
    fn take(&self, bin: &mut Bin, class: Class, slots: &[Cell<Block>]) -> Result<usize, Refusal> {
        let count = slots.len().min(bin.active_blocks);
        let mut missing = count;
        while missing > 0
            && let Some(span) = bin.active.front()
        {
            if span.hollow.get() > 0 {
                match self.extents.refill_hollow(span.hollow.get() as usize) {
                    Ok(()) => span.hollow.set(0),
                    Err(refusal) if missing == count => return Err(refusal),
                    Err(_) => break,
                }
            }
            let taken = span.take(class, &slots[..missing]);
            missing -= taken;
            bin.active_blocks -= taken;
            span.busy.set(true);
            if span.free.get() == 0 {
                bin.relist(span, Listing::Full);
            }
        }
        if missing > 0 {
            (missing..count).for_each(|from| slots[from - missing].set(slots[from].get()));
        }
        bin.handed_out += count - missing;
        Ok(count - missing)
    }

    fn new_span(&self, shard: Shard, class: Class, shape: Shape) -> Result<Record<Span>, Refusal> {
        let space = &self.extents.space;
        let extent = self.extents.allocate_span(shape.bytes as usize)?;
        let span = {
            let mut records = self.records.lock();
            let room = records.reserve(1, &space.system);
            room.and_then(|()| records.insert(Span::new(extent, shape, shard.0)))
        };
        let Some(span) = span else {
            // SAFETY: no block of it was handed out.
            unsafe { self.extents.free_span(extent, 0) };
            return Err(Refusal::System);
        };
        space
            .map
            .set_span(span.pages(), Some((class, span.erase())));
        Ok(span)
    }

    /// Gives blocks back to their spans, and leaves `blocks` in disorder. The result is the bytes of
    /// the spans that this emptied. It stops the program if a block is not in use, or not of `class`.
    ///
    /// # Safety
    /// The caller gives the blocks up.
    pub(crate) unsafe fn spill(
        &self,
        class: Class,
        mut blocks: &[Cell<Block>],
        source: Source,
    ) -> usize {
        let span_of = |block: &Cell<Block>| match self.extents.space.map.span(block.get()) {
            // SAFETY: an entry with a class is a span, which lasts while one of its blocks is out.
            Some((found, span)) if found == class => unsafe { Record::<Span>::restore(span) },
            _ => self.extents.bad_pointer(block.get()),
        };
        let mut emptied = 0;
        // One pass, and one lock, for each shard that the blocks came from.
        while let Some(first) = blocks.first() {
            let shard = span_of(first).shard;
            let mut others = 0;
            self.with_bin(Shard(shard), class, |bin| {
                let mut rest = blocks;
                while let Some(block) = rest.first() {
                    let span = span_of(block);
                    if span.shard == shard {
                        let (given, released) = self.give(bin, class, span, rest, source);
                        emptied += released;
                        rest = &rest[given..];
                    } else {
                        blocks[others].set(block.get());
                        others += 1;
                        rest = &rest[1..];
                    }
                }
            });
            blocks = &blocks[..others];
        }
        emptied
    }

    /// Gives `span` the leading `blocks` that are its own. The result is how many those were, and the
    /// span's bytes if it is empty and gone.
    #[inline]
    fn give(
        &self,
        bin: &mut Bin,
        class: Class,
        span: Record<Span>,
        blocks: &[Cell<Block>],
        source: Source,
    ) -> (usize, usize) {
        let shape = span.shape;
        if span.listing.get() != Listing::Active {
            bin.relist(span, Listing::Active);
            span.busy.set(false);
        }
        if source == Source::Program {
            span.busy.set(true);
        }
        let given = span.give(Divisor::of(class), blocks);
        if given == 0 {
            self.extents.bad_pointer(blocks[0].get());
        }
        bin.active_blocks += given;
        bin.handed_out -= given;
        if span.free.get() < shape.blocks {
            return (given, 0);
        }

        bin.relist(span, Listing::Full);
        self.extents.space.map.set_span(span.pages(), None);
        // SAFETY: every block is free, and neither a list nor the map points to the span any more.
        unsafe {
            self.extents
                .free_span(span.extent, span.hollow.get() as usize);
            self.records.lock().remove(span);
        }
        (given, shape.bytes as usize)
    }

    /// The bytes of the blocks that are in use or in a thread's cache.
    pub(crate) fn handed_out(&self) -> usize {
        let bytes = |(shard, class): (Shard, Class)| {
            self.bin(shard, class).lock.lock().handed_out * class.size()
        };
        self.bins().map(bytes).sum()
    }

    pub(crate) fn metadata_bytes(&self) -> usize {
        self.records.lock().bytes()
    }
}
