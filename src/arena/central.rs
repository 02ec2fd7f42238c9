//! An arena's central free lists: the spans of each small class, which threads' caches refill from and
//! flush to. Each class has its own lock.

use super::SpanBackend;
use super::bin::Bin;
use super::span::{self, Divisor, Listing, Shape, Span};
use crate::address::{Block, PAGE, Pages};
use crate::backend::{AllocError, Mark};
use crate::class::{Class, SMALL_CLASSES};
use crate::extent::Age;
use crate::meta::{self, List, Record, Slab, SlabSource};
use crate::policy::SURPLUS;
use crate::sync::{Cell, Counter, Lock, array_of, constructor};
use crossbeam_utils::CachePadded;
use std::slice;

pub(crate) struct Central {
    /// Each class's bin, and a hint of whether it has a [`SURPLUS`]. The hint is read without the lock.
    bins: [CachePadded<(Lock<Bin>, Counter)>; SMALL_CLASSES],
    records: Lock<Slab<Span>>,
    /// Bytes of blocks that are in use or in a thread's cache.
    handed_out: Counter,
    /// Bytes of free blocks in spans that have not been swept since they last changed.
    loose: Counter,
    pub(super) loose_mark: Mark,
}

impl Central {
    constructor! {
        pub(crate) fn new() -> Self {
            Self {
                bins: array_of!(CachePadded::new((Lock::new(Bin::new()), Counter::new())); SMALL_CLASSES),
                records: Lock::new(Slab::new()),
                handed_out: Counter::new(),
                loose: Counter::new(),
                loose_mark: Mark::new(),
            }
        }
    }

    #[inline]
    pub(crate) fn handed_out(&self) -> usize {
        self.handed_out.get()
    }

    pub(crate) fn metadata_bytes(&self) -> usize {
        self.records.lock().bytes()
    }

    pub(crate) fn classes() -> impl Iterator<Item = Class> {
        Class::all().take(SMALL_CLASSES - 1)
    }

    #[inline]
    pub(super) fn bin(&self, class: Class) -> &Lock<Bin> {
        &self.bins[class.index().min(SMALL_CLASSES - 1)].0
    }

    #[inline]
    fn surplus_hint(&self, class: Class) -> &Counter {
        &self.bins[class.index().min(SMALL_CLASSES - 1)].1
    }

    pub(super) fn has_surplus(&self, class: Class) -> bool {
        self.surplus_hint(class).get() != 0
    }

    /// Changes a bin under its lock, and the counters with it.
    #[inline]
    fn with_bin<T>(
        &self,
        class: Class,
        backend: &impl SpanBackend,
        change: impl FnOnce(&mut Bin) -> T,
    ) -> T {
        let (mut bin, size) = (self.bin(class).lock(), class.size());
        let (loose, handed_out) = (bin.counted, bin.handed_out);
        let result = change(&mut bin);
        (self.handed_out).shift(handed_out * size, bin.handed_out * size);
        bin.counted = bin.active_blocks;
        self.loose.shift(loose * size, bin.counted * size);
        (self.surplus_hint(class)).set(usize::from(
            (bin.active_blocks + bin.swept_blocks) * size >= SURPLUS,
        ));
        if bin.active_blocks > loose {
            (backend.usage().loose).report(&self.loose_mark, self.loose.level());
        }
        result
    }

    /// Puts free blocks at the start of `slots`, lowest address last, and says how many. There is no system
    /// call, so the caller may hold a lock.
    #[inline]
    pub(crate) fn refill(
        &self,
        class: Class,
        slots: &[Cell<Block>],
        backend: &impl SpanBackend,
    ) -> usize {
        self.with_bin(class, backend, |bin| {
            if let Some(swept) = bin.swept.front().filter(|_| bin.active_blocks == 0) {
                bin.relist(swept, Listing::Active);
            }
            self.take(bin, class, slots, backend)
        })
    }

    /// Fills `slots` from the active spans, or as many as those can fill.
    #[inline]
    fn take(
        &self,
        bin: &mut Bin,
        class: Class,
        slots: &[Cell<Block>],
        backend: &impl SpanBackend,
    ) -> usize {
        let count = slots.len().min(bin.active_blocks);
        let mut missing = count;
        while missing > 0
            && let Some(mut span) = bin.active.front()
        {
            if span.purged.get() != 0 {
                if backend.usage().charge(span.purged_bytes()).is_err() {
                    // The memory limit is reached, so use only a span that has no purged pages.
                    let mut spans = bin.active.iter().chain(bin.swept.iter());
                    let Some(whole) = spans.find(|span| span.purged.get() == 0) else {
                        break;
                    };
                    drop(spans);
                    bin.relist(whole, Listing::Active);
                    span = whole;
                }
                span.purged.set(0);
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
        count - missing
    }

    pub(crate) fn next_shape(&self, class: Class) -> Shape {
        Shape::next(class, self.bin(class).lock().handed_out)
    }

    /// Makes a span of an extent and its pages, and takes its first block.
    pub(crate) fn add_span<B: SpanBackend>(
        &self,
        arena: u8,
        class: Class,
        shape: Shape,
        (extent, pages): (Record<B::Extent>, Pages),
        backend: &B,
    ) -> Result<Block, AllocError> {
        let records = meta::lock_with_room(&self.records, |slab| slab, 1, backend.slab_source());
        let span = Span::new(extent.erase(), pages.start, shape, arena);
        let span = records.and_then(|mut records| records.insert(span));
        let span = span.ok_or(AllocError::System)?;
        backend.set_span(span.pages(), Some((class, span.erase())));
        let first = Cell::new(Block(0));
        span.take(class, slice::from_ref(&first));
        self.with_bin(class, backend, |bin| {
            bin.handed_out += 1;
            if span.free.get() > 0 {
                bin.relist(span, Listing::Active);
            }
        });
        Ok(first.get())
    }

    /// Takes back those of `blocks` whose spans are this `arena`'s, and moves the others to the front. The
    /// result is how many others there are. Spans that this empties go to `emptied`. There is no system
    /// call, so the caller may hold a lock.
    #[inline]
    pub(crate) fn flush(
        &self,
        arena: u8,
        class: Class,
        blocks: &[Cell<Block>],
        age: Age,
        emptied: &mut List<Span>,
        backend: &impl SpanBackend,
    ) -> usize {
        self.with_bin(class, backend, |bin| {
            let (mut rest, mut others) = (blocks, 0);
            while let Some(block) = rest.first() {
                let span = span_of(block.get(), class, backend);
                let Some(span) = span.filter(|span| span.arena == arena) else {
                    blocks[others].set(block.get());
                    (rest, others) = (&rest[1..], others + 1);
                    continue;
                };
                if matches!(span.listing.get(), Listing::Full | Listing::Swept) {
                    bin.relist(span, Listing::Active);
                    span.busy.set(false);
                }
                // Old blocks have already been idle in a cache, so they do not delay the purge of their span.
                span.busy.set(span.busy.get() || age == Age::Young);
                let count = span.put(Divisor::of(class), rest);
                if count == 0 {
                    backend.note_bad_block(block.get());
                }
                rest = &rest[count.max(1)..];
                bin.handed_out -= count;
                if span.listing.get() == Listing::Active {
                    bin.active_blocks += count;
                    if span.is_empty() {
                        Self::unlist_empty(bin, span, emptied, backend);
                    }
                }
            }
            others
        })
    }

    fn unlist_empty(
        bin: &mut Bin,
        span: Record<Span>,
        emptied: &mut List<Span>,
        backend: &impl SpanBackend,
    ) {
        bin.relist(span, Listing::Full);
        backend.set_span(span.pages(), None);
        emptied.push_back(span);
    }

    /// Frees an emptied span's record, and returns its extent. All of the extent counts as resident again.
    ///
    /// # Safety
    /// The span came from this arena's [`Central::flush`] or [`Central::sweep`], and is not used again.
    #[inline]
    pub(crate) unsafe fn release<B: SpanBackend>(
        &self,
        span: Record<Span>,
        backend: &B,
    ) -> Record<B::Extent> {
        // SAFETY: `add_span` was given this record, which outlasts the span.
        let extent = unsafe { Record::restore(span.extent) };
        backend.usage().overcharge(span.purged_bytes());
        // SAFETY: neither a list nor the page map points to it any more.
        unsafe { self.records.lock().remove(span) };
        extent
    }

    /// Starts a periodic sweep, which visits each span once.
    pub(crate) fn begin_sweep(&self) {
        for class in Self::classes() {
            let bin = &mut *self.bin(class).lock();
            bin.unvisited = bin.active_spans;
        }
    }

    /// Goes on with the periodic sweep, which purges the free pages of spans that were idle since the last one.
    /// If `everything`, it purges those of all spans. It stops once it `is_late`, and returns the bytes purged.
    pub(crate) fn sweep(
        &self,
        everything: bool,
        is_late: impl Fn() -> bool,
        emptied: &mut List<Span>,
        backend: &impl SpanBackend,
    ) -> usize {
        let mut returned = 0;
        for class in Self::classes() {
            let mut spans = self.with_bin(class, backend, |bin| match everything {
                true => bin.active_spans,
                false => std::mem::take(&mut bin.unvisited).min(bin.active_spans),
            });
            while spans > 0 && !is_late() {
                returned += self.sweep_front(class, everything, emptied, backend);
                spans -= 1;
            }
            if spans > 0 && !everything {
                self.bin(class).lock().unvisited = spans;
            }
        }
        self.reset_mark(backend);
        returned
    }

    fn sweep_front(
        &self,
        class: Class,
        everything: bool,
        emptied: &mut List<Span>,
        backend: &impl SpanBackend,
    ) -> usize {
        let page_size = backend.page_size();
        let begun = self.with_bin(class, backend, |bin| {
            let span = bin.active.front()?;
            if span.busy.replace(false) && !everything {
                bin.relist(span, Listing::Active);
                return None;
            }
            let pages = span.purgeable(class, page_size);
            bin.relist(
                span,
                if pages == 0 {
                    Listing::Swept
                } else {
                    Listing::Purging
                },
            );
            (pages != 0).then(|| (span, pages, span.free.get()))
        });
        let Some((span, pages, free_before)) = begun else {
            return 0;
        };
        // SAFETY: the pages hold only free blocks, and a span that is purging hands out none.
        let purged =
            span::runs(pages, span.start).filter(|&(_, run)| unsafe { backend.purge(run) });
        let purged = purged.fold(0, |all, (bits, _)| all | bits);
        let bytes = purged.count_ones() as usize * PAGE;
        self.with_bin(class, backend, |bin| {
            span.purged.set(span.purged.get() | purged);
            backend.usage().uncharge(bytes);
            match span.free.get() {
                _ if span.is_empty() => Self::unlist_empty(bin, span, emptied, backend),
                free if free == free_before => bin.relist(span, Listing::Swept),
                _ => bin.relist(span, Listing::Active),
            }
        });
        bytes
    }

    pub(crate) fn reset_mark(&self, backend: &impl SpanBackend) {
        backend.usage().loose.reset(&self.loose_mark, &self.loose);
    }

    pub(crate) fn shrink_records(&self, source: &impl SlabSource) {
        meta::shrink(&self.records, |slab| slab, source);
    }

    /// Frees the records of all its spans.
    ///
    /// # Safety
    /// They are kept in `source`, and the lists are not used again.
    pub(crate) unsafe fn destroy(&self, source: &impl SlabSource) {
        let records = std::mem::replace(&mut *self.records.lock(), Slab::new());
        // SAFETY: the records are kept in `source` and are not used again, as this function requires.
        unsafe { records.destroy(source) };
    }

    /// The bytes of a class that are handed out, and those that are free and not purged.
    pub(crate) fn bytes_of(&self, class: Class) -> (usize, usize) {
        let bin = self.bin(class).lock();
        let spans = bin.active.iter().chain(bin.swept.iter());
        let free = spans.map(|span| {
            (usize::from(span.free.get()) * class.size()).saturating_sub(span.purged_bytes())
        });
        (bin.handed_out * class.size(), free.sum())
    }

    /// The bytes that sweeping every span would return.
    pub(crate) fn purgeable_bytes(&self, page_size: usize) -> usize {
        let pages = |class| -> u32 {
            let bin = self.bin(class).lock();
            let spans = bin.active.iter();
            spans
                .map(|span| span.purgeable(class, page_size).count_ones())
                .sum()
        };
        Self::classes()
            .map(|class| pages(class) as usize * PAGE)
            .sum()
    }

    /// For the heap checker: every span, and the bytes that count as loose.
    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(crate) fn spans(&self) -> (Vec<Record<Span>>, usize) {
        (self.records.lock().records(), self.loose.get())
    }
}

/// The span of a block that is in use or in a thread's cache.
#[inline]
pub(super) fn span_of(
    block: Block,
    class: Class,
    backend: &impl SpanBackend,
) -> Option<Record<Span>> {
    let span = backend.span(block, class)?;
    // SAFETY: an entry with a small class points to a span, which lasts while any of its blocks is
    // handed out.
    Some(unsafe { Record::restore(span) })
}
