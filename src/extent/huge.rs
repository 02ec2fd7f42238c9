//! Where the system is asked for huge pages.
//!
//! Always: **a huge page that is advised holds no clean memory.** A first touch there makes all of it
//! resident, and `khugepaged` refills any hole in it, so all of it must be on the books as held.
//!
//! Each run of advised pages splits a mapping, so their number is bounded.

use super::Space;
use crate::address::{HUGE_PAGE, Pages};
use crate::os::System;
use crate::sync::Ordering::Relaxed;

/// Past this many runs, only advice that extends one is given, and withdrawal never cuts one in two.
const MAX_RUNS: usize = 500;

pub(super) struct Advice {
    runs: usize,
    /// Holds every huge page that is advised.
    reach: Pages,
}

impl Advice {
    pub(super) const fn new() -> Self {
        Self {
            runs: 0,
            reach: Pages::NONE,
        }
    }

    /// Asks for the huge pages that lie within `pages`. True if that advised any that were not.
    pub(super) fn ask(&mut self, pages: Pages, space: &Space<impl System>) -> bool {
        let pages = pages.inner(HUGE_PAGE);
        let advised = |address| is_advised(address, space);
        let asked = !pages.steps(HUGE_PAGE).all(advised)
            && (self.runs < MAX_RUNS || advised(pages.start.wrapping_sub(1)) || advised(pages.end))
            && space.system.advise_huge(pages, true);
        if asked {
            self.mark(pages, true, space);
            self.reach = self.reach.hull(pages);
        }
        asked
    }

    /// Withdraws the advice from every huge page that `pages` touch.
    pub(super) fn withdraw(&mut self, pages: Pages, space: &Space<impl System>) {
        let pages = pages.outer(HUGE_PAGE);
        let advised = |address| is_advised(address, space);
        // Those that are not advised may be partly someone else's, so go run by run.
        for start in pages.steps(HUGE_PAGE).filter(|&start| advised(start)) {
            let to_its_end = self.runs >= MAX_RUNS && advised(start.wrapping_sub(1));
            let mut run = Pages::at(start, HUGE_PAGE);
            while advised(run.end) && (to_its_end || run.end < pages.end) {
                run.end += HUGE_PAGE;
            }
            // If this fails, memory may be refilled later, which beats not returning it at all.
            space.system.advise_huge(run, false);
            self.mark(run, false, space);
        }
    }

    pub(super) fn withdraw_all(&mut self, space: &Space<impl System>) {
        let reach = std::mem::replace(&mut self.reach, Pages::NONE);
        self.withdraw(reach, space);
    }

    fn mark(&mut self, pages: Pages, advised: bool, space: &Space<impl System>) {
        let runs_starting = || {
            let starts_run =
                |&at: &usize| is_advised(at, space) && !is_advised(at.wrapping_sub(1), space);
            pages
                .steps(HUGE_PAGE)
                .chain([pages.end])
                .filter(starts_run)
                .count()
        };
        self.runs -= runs_starting();
        for flag in pages
            .steps(HUGE_PAGE)
            .filter_map(|at| space.map.advised(at))
        {
            flag.store(advised, Relaxed);
        }
        self.runs += runs_starting();
    }
}

pub(super) fn is_advised(address: usize, space: &Space<impl System>) -> bool {
    space
        .map
        .advised(address)
        .is_some_and(|flag| flag.load(Relaxed))
}
