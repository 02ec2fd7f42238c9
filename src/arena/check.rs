//! The arenas' and the backend's part of the heap checker.

use super::central::{Central, span_of};
use super::span::{Listing, Span};
use super::{Arena, Arenas};
use crate::address::{Block, HUGE_PAGE, PAGE, Pages};
use crate::class::Class;
use crate::extent::{Extent, State};
use crate::meta::{List, Record};
use crate::os::fake::Fake;
use crate::pagemap::ChunkFlag;
use std::collections::BTreeMap;

impl Arenas<Fake> {
    /// Checks every invariant of this layer and those below. `small` and `large` must be exactly the blocks
    /// that are in use or in a thread's cache.
    pub(crate) fn check(&self, mut small: Vec<(Block, Class)>, mut large: Vec<Block>) {
        small.sort_by_key(|&(block, _)| block);
        assert!(
            small.windows(2).all(|pair| pair[0].0 != pair[1].0),
            "a block is in two places"
        );
        let spans: Vec<_> = self
            .all()
            .flat_map(|arena| self.check_spans(arena, &small))
            .collect();
        let in_spans = spans
            .iter()
            .map(|span| usize::from(span.shape.blocks - span.free.get()));
        assert_eq!(
            in_spans.sum::<usize>(),
            small.len(),
            "a block is in no span"
        );

        let (mut extents, mut in_use) = (Vec::new(), (Vec::new(), Vec::new()));
        for arena in self.all() {
            let mut large_bytes = 0;
            for (pages, state) in arena.pages.check(&self.backend) {
                self.check_pages(pages, state);
                extents.push((pages, state));
                match self.backend.map().large(pages.first_block()) {
                    Some(entry) => {
                        assert!(state == State::InUse && entry.arena() == arena.id);
                        assert_eq!(
                            self.backend.map().large_size(pages.first_block()),
                            pages.bytes()
                        );
                        in_use.0.push(pages.first_block());
                        large_bytes += pages.bytes();
                    }
                    None if state == State::InUse => in_use.1.push(pages.start),
                    None => assert_eq!(self.backend.map().class(pages.first_block()), Class::NONE),
                }
            }
            assert_eq!(arena.large.get(), large_bytes);
        }
        let mut starts: Vec<_> = spans.iter().map(|span| span.start).collect();
        large.sort();
        starts.sort();
        in_use.0.sort();
        in_use.1.sort();
        assert_eq!(in_use, (large, starts), "an extent is lost");

        extents.sort_by_key(|(pages, _)| pages.start);
        assert!(
            extents
                .windows(2)
                .all(|pair| pair[0].0.end <= pair[1].0.start)
        );
        let bytes = |clean| -> usize {
            let chosen = extents
                .iter()
                .filter(|(_, state)| (*state == State::Clean) == clean);
            chosen.map(|(pages, _)| pages.bytes()).sum()
        };
        let purged: usize = spans.iter().map(|span| span.purged_bytes()).sum();
        assert_eq!(self.backend.usage().resident(), bytes(false) - purged);
        assert_eq!(self.backend.mapped(), bytes(false) + bytes(true));
        assert_eq!(
            self.backend.mapped(),
            self.backend.system().state().mapped_for_blocks()
        );
    }

    /// Compares what the system knows of an extent with its state and the page map.
    fn check_pages(&self, pages: Pages, state: State) {
        let (map, system) = (self.backend.map(), self.backend.system().state());
        assert!(map.owns(pages.start) && map.owns(pages.end - 1));
        assert!(state == State::Clean || system.is_committed(pages));
        for chunk in pages.outer(HUGE_PAGE).steps(HUGE_PAGE) {
            if system.advised.contains(&chunk) {
                assert!(state != State::Clean && map.has_flag(chunk, ChunkFlag::Huge));
            }
            let is_committed = || system.is_committed(Pages::at(chunk, HUGE_PAGE));
            assert!(!map.has_flag(chunk, ChunkFlag::Committed) || is_committed());
        }
    }

    /// Checks an arena's spans against the blocks that are `out`, and its bins against its spans.
    fn check_spans(&self, arena: &Arena, out: &[(Block, Class)]) -> Vec<Record<Span>> {
        let (spans, loose) = arena.central.spans();
        let mut counts = BTreeMap::<_, [usize; 3]>::new();
        for &span in &spans {
            let (class, pages) = (self.backend.map().class(Block(span.start)), span.pages());
            // SAFETY: an arena's span names its extent.
            let extent = unsafe { Record::<Extent>::restore(span.extent) };
            assert!(pages == extent.pages() && span.arena == arena.id);
            assert!(
                pages
                    .steps(PAGE)
                    .all(|at| span_of(Block(at), class, &self.backend) == Some(span))
            );

            let below = |address| out.partition_point(|(block, _)| block.0 < address);
            let own = &out[below(pages.start)..below(pages.end)];
            for &(block, its_class) in own {
                let offset = block.0 - span.start;
                assert!(its_class == class && offset.is_multiple_of(class.size()));
                assert!(
                    !span.is_free(offset / class.size()),
                    "a block is both free and out"
                );
                assert!(span.purged.get() >> (offset / PAGE) & 1 == 0);
            }
            let free = usize::from(span.free.get());
            assert_eq!(free, span.bits_set());
            assert_eq!(
                free + own.len(),
                span.shape.blocks.into(),
                "a block is lost"
            );
            assert!(!own.is_empty(), "an empty span was kept");
            assert_eq!(span.listing.get() == Listing::Full, free == 0);

            let count = counts.entry(class.index()).or_default();
            count[usize::from(span.listing.get() == Listing::Swept)] += free;
            count[2] += own.len();
        }

        let mut sums = (0, 0);
        for class in Central::classes() {
            let bin = arena.central.bin(class).lock();
            let free_in =
                |list: &List<Span>| list.iter().map(|span| usize::from(span.free.get())).sum();
            let expected = counts.remove(&class.index()).unwrap_or_default();
            assert_eq!(
                [bin.active_blocks, bin.swept_blocks, bin.handed_out],
                expected
            );
            assert_eq!(
                [free_in(&bin.active), free_in(&bin.swept), bin.handed_out],
                expected
            );
            assert_eq!(bin.active.iter().count(), bin.active_spans);
            sums.0 += bin.active_blocks * class.size();
            sums.1 += bin.handed_out * class.size();
        }
        assert_eq!((loose, arena.central.handed_out()), sums);
        assert!(loose <= self.backend.usage().loose.get());
        spans
    }
}
