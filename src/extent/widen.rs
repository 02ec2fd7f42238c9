//! Decides whether a claim goes on huge pages, and so how much around it becomes resident.

use super::pool::{Extent, Pool, State};
use super::zero::OFTEN_SPARSE;
use super::{Space, Usage};
use crate::address::{HUGE_PAGE, MIB, Pages};
use crate::os::System;

/// Smaller extents share huge pages once the heap is this big, so that a small program stays small.
const HUGE_HEAP: usize = 3 * MIB;

/// A zeroed block is often used sparsely, which huge pages make costly. NumPy draws the line here.
const HUGE_ZEROED: usize = 4 * MIB;

#[derive(PartialEq)]
enum HugePages {
    None,
    /// Those that lie within the claim.
    Inner,
    /// Also those that its ends lie in. What it leaves of them is cached for the next.
    Outer,
}

impl Pool {
    /// All that becomes resident when `wanted` is touched: whole pages of the system's, and huge ones
    /// if the usage calls for them, in which case they are advised here. `wanted` starts in the free
    /// extent `first` and ends in `last`.
    #[inline]
    pub(super) fn widen(
        &mut self,
        wanted: Pages,
        [first, last]: [&Extent; 2],
        usage: Usage,
        space: &Space<impl System>,
    ) -> Pages {
        let fresh = first.is(State::Clean) || last.is(State::Clean);
        if !fresh && wanted.bytes() < HUGE_PAGE {
            return wanted;
        }
        // An end grows to a whole unit if all that it gains is clean.
        let grown = |pages: Pages, unit| {
            let outer = pages.outer(unit);
            let back = first.is(State::Clean) && outer.start >= first.pages().start;
            let on = last.is(State::Clean) && outer.end <= last.pages().end;
            Pages::between(
                if back { outer.start } else { pages.start },
                if on { outer.end } else { pages.end },
            )
        };
        let taken = grown(wanted, space.system.page_size());
        let wide = grown(taken, HUGE_PAGE);
        let huge = match self.huge_pages_for(wanted.bytes(), wide, fresh, usage, &space.system) {
            HugePages::None => return taken,
            HugePages::Outer if self.books.has_room_to_cache(wide.bytes(), wanted.bytes()) => wide,
            _ => taken,
        };
        // With no new advice, a touch makes only small pages resident, or huge ones that are held already.
        if self.advice.ask(huge, space) {
            huge
        } else {
            taken
        }
    }

    fn huge_pages_for(
        &mut self,
        bytes: usize,
        wide: Pages,
        fresh: bool,
        usage: Usage,
        system: &impl System,
    ) -> HugePages {
        let (used, opened) = (self.books.used(), wide.inner(HUGE_PAGE).bytes());
        let heap_grows = fresh && used >= HUGE_HEAP;
        let dense = match usage {
            _ if !self.books.huge_pages => false,
            Usage::Span => heap_grows,
            Usage::Zeroed
                if bytes >= HUGE_ZEROED
                    && (fresh && bytes < OFTEN_SPARSE || self.books.zeros_are_arrays) =>
            {
                return HugePages::Inner;
            }
            Usage::Zeroed => {
                (heap_grows || bytes >= OFTEN_SPARSE)
                    && self.zeroed_density.expects_dense(bytes, opened, 0, system)
            }
            _ if bytes >= HUGE_PAGE => true,
            _ => {
                heap_grows
                    && (self.density.takes_on_trust(opened)
                        || self.density.expects_dense(bytes, opened, used, system))
            }
        };
        if dense {
            HugePages::Outer
        } else {
            HugePages::None
        }
    }
}
