//! The spans of one class in one arena, under one lock.
//!
//! Always: a span is listed exactly when it has a free block, and outside a refill, flush or purge
//! it is never wholly free; `active_blocks` and `swept_blocks` count the free blocks in each list.

use super::span::{Listing, Span};
use crate::meta::{List, Record};

pub(super) struct Bin {
    /// Refills take from the front. A span joins at the back, so more of its blocks are free by the
    /// time it is used.
    pub(super) active: List<Span>,
    pub(super) swept: List<Span>,
    pub(super) active_spans: usize,
    pub(super) active_blocks: usize,
    pub(super) swept_blocks: usize,
    /// Blocks that are in use or in a thread's cache.
    pub(super) handed_out: usize,
}

impl Bin {
    pub(super) const fn new() -> Self {
        Self {
            active: List::new(),
            swept: List::new(),
            active_spans: 0,
            active_blocks: 0,
            swept_blocks: 0,
            handed_out: 0,
        }
    }

    /// Moves a span to the back of a list, or out of both.
    #[inline]
    pub(super) fn relist(&mut self, span: Record<Span>, listing: Listing) {
        let free = usize::from(span.free.get());
        match span.listing.replace(listing) {
            Listing::Full | Listing::Purging => {}
            Listing::Active => {
                self.active.remove(span);
                self.active_spans -= 1;
                self.active_blocks -= free;
            }
            Listing::Swept => {
                self.swept.remove(span);
                self.swept_blocks -= free;
            }
        }
        match listing {
            Listing::Full | Listing::Purging => {}
            Listing::Active => {
                self.active.push_back(span);
                self.active_spans += 1;
                self.active_blocks += free;
            }
            Listing::Swept => {
                self.swept.push_back(span);
                self.swept_blocks += free;
            }
        }
    }
}
