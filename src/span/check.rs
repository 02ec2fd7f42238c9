//! The spans' part of the heap checker.

use super::bitmap::{Listing, Span};
use super::{Shard, Spans};
use crate::address::{Block, PAGE, Pages};
use crate::class::Class;
use crate::os::fake::Fake;
use crate::record::List;

impl Spans<Fake> {
    /// Checks every invariant of this layer and those below, and that `out` are exactly the small
    /// blocks that are not free in their spans. The result is the extents of the large blocks.
    pub(crate) fn check(&self, mut out: Vec<(Block, Class)>) -> Vec<Pages> {
        let map = &self.extents.space.map;
        out.sort_by_key(|&(block, _)| block);
        assert!(
            out.windows(2).all(|pair| pair[0].0 != pair[1].0),
            "a block is in two places"
        );
        let mut spans = self.records.lock().records();
        spans.sort_by_key(|span| span.start);

        let mut rest = &out[..];
        let mut counts = std::collections::HashMap::<_, [usize; 3]>::new();
        for &span in &spans {
            let class = map.class(Block(span.start));
            let pages = span.pages();
            assert_eq!(pages, span.extent.pages());
            assert!(
                pages
                    .steps(PAGE)
                    .all(|at| map.span(Block(at)) == Some((class, span.erase())))
            );

            let own = rest
                .split_off(..rest.partition_point(|(block, _)| block.0 < pages.end))
                .unwrap();
            for &(block, its_class) in own {
                let offset = block
                    .0
                    .checked_sub(span.start)
                    .expect("a block is in no span");
                assert!(its_class == class && offset.is_multiple_of(class.size()));
                assert!(
                    !span.is_free(offset / class.size()),
                    "a block is both free and out"
                );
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
            assert!(span.hollow.get() as usize <= pages.bytes() - own.len() * class.size());

            let [active, swept, handed_out] =
                counts.entry((span.shard, class.index())).or_default();
            *(if span.listing.get() == Listing::Swept {
                swept
            } else {
                active
            }) += free;
            *handed_out += own.len();
        }
        assert!(rest.is_empty(), "a block is in no span");

        let mut reported = (0, 0);
        for (Shard(shard), class) in self.bins() {
            let bin = self.bin(Shard(shard), class).lock.lock();
            let free_in =
                |list: &List<Span>| list.iter().map(|span| usize::from(span.free.get())).sum();
            let expected = counts.remove(&(shard, class.index())).unwrap_or_default();
            assert_eq!(
                [bin.active_blocks, bin.swept_blocks, bin.handed_out],
                expected
            );
            assert_eq!(
                [free_in(&bin.active), free_in(&bin.swept), bin.handed_out],
                expected
            );
            assert_eq!(bin.active.iter().count(), bin.active_spans);
            reported.0 += bin.reported.0 * class.size();
            reported.1 += bin.reported.1 * class.size();
        }
        assert!(counts.is_empty());
        assert_eq!((self.gauges.loose(), self.gauges.handed_out()), reported);

        let (large, extents) = self
            .extents
            .check(spans.iter().map(|span| span.hollow.get() as usize).sum());
        assert!(
            extents
                .into_iter()
                .eq(spans.iter().map(|span| span.extent.pages()))
        );
        large
    }
}
