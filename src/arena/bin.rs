//! The spans of one class in one arena, under one lock.
//!
//! Always: a span is listed exactly when it has a free block, and outside a refill, flush or purge
//! it is never wholly free; `active_blocks` and `swept_blocks` count the free blocks in each list.

use super::span::{Listing, Span};
use crate::meta::{List, Record};
use crate::sync::{Recover, order_writes};

pub(super) struct Bin {
    /// Refills take from the front. A span joins at the back, so more of its blocks are free by the
    /// time it is used.
    pub(super) active: List<Span>,
    pub(super) swept: List<Span>,
    pub(super) active_spans: usize,
    /// How many of those, from the front, the periodic sweep has yet to visit.
    pub(super) unvisited: usize,
    pub(super) active_blocks: usize,
    pub(super) swept_blocks: usize,
    /// Blocks that are in use or in a thread's cache.
    pub(super) handed_out: usize,
    /// `active_blocks`, as the arena has last counted it.
    pub(super) counted: usize,
}

impl Bin {
    pub(super) const fn new() -> Self {
        Self {
            active: List::new(),
            swept: List::new(),
            active_spans: 0,
            unvisited: 0,
            active_blocks: 0,
            swept_blocks: 0,
            handed_out: 0,
            counted: 0,
        }
    }

    /// Moves a span to the back of a list, or out of both.
    #[inline]
    pub(super) fn relist(&mut self, span: Record<Span>, listing: Listing) {
        let free = usize::from(span.free.get());
        // A span that is between two lists counts as full, so that a fork cannot leave it looking listed.
        let old = span.listing.replace(Listing::Full);
        order_writes();
        match old {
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
        span.listing.set(listing);
        order_writes();
    }
}

/// A span that fell out of the lists rejoins them at its next free. Blocks that were on their way in
/// or out stay handed out for good.
impl Recover for Bin {
    fn recover(&mut self) {
        let recover = |list: &mut List<Span>, listing| {
            list.recover();
            list.iter().fold((0, 0), |(spans, blocks), span| {
                span.listing.set(listing);
                span.free.set(span.bits_set() as u16);
                (spans + 1, blocks + span.bits_set())
            })
        };
        (self.active_spans, self.active_blocks) = recover(&mut self.active, Listing::Active);
        (_, self.swept_blocks) = recover(&mut self.swept, Listing::Swept);
    }
}
