//! Asks for transparent huge pages (THP), and splits them again. [`Evidence`] decides where.
//!
//! Always: **a chunk that is marked `MADV_HUGEPAGE` holds no clean memory.** A first touch there makes the
//! whole chunk resident, and `khugepaged` refills any hole in it, so all of it must be counted.

use crate::address::{HUGE_PAGE, Pages};
use crate::os::System;
use crate::pagemap::{ChunkFlag, PageMap};
use crate::policy::{Evidence, HUGE_ON_TRUST, Kind};
use crate::sync::Counter;

pub(crate) struct HugePages {
    allowed: Counter,
    /// Bytes of huge pages that were given with no evidence: for large blocks, and for other memory.
    trusted: [Counter; 2],
}

impl HugePages {
    pub(super) const fn new() -> Self {
        Self {
            allowed: Counter::new(),
            trusted: [Counter::new(), Counter::new()],
        }
    }

    pub(crate) fn allow(&self, allowed: bool) {
        self.allowed.set(allowed.into());
    }

    pub(crate) fn are_allowed(&self) -> bool {
        self.allowed.get() != 0
    }

    /// Which of `chunks` should be huge pages. They are the chunks that the fresh `block` is the
    /// first to use.
    pub(crate) fn choose(
        &self,
        evidence: &mut Evidence,
        kind: Kind,
        [block, chunks]: [Pages; 2],
        system: &impl System,
    ) -> Pages {
        if let Some(sample) = evidence.due(chunks) {
            evidence.judge(percent_touched(sample, system));
        }
        let trusted = &self.trusted[usize::from(kind == Kind::Shared)];
        let trust = |bytes| trusted.add_within(bytes, HUGE_ON_TRUST);
        evidence.choose(kind, block, chunks, trust)
    }

    /// Asks for the huge pages that lie within `pages`, which the caller has to itself.
    pub(crate) fn ask(&self, pages: Pages, map: &PageMap, system: &impl System) {
        let chunks = pages.inner(HUGE_PAGE);
        let is_huge = |chunk| map.has_flag(chunk, ChunkFlag::Huge);
        if self.are_allowed()
            && !chunks.steps(HUGE_PAGE).all(is_huge)
            && system.advise_huge(chunks, true)
        {
            map.set_flag(chunks, ChunkFlag::Huge);
        }
    }
}

/// How much of `pages` the program has touched, going by a few evenly spread chunks' worth.
pub(crate) fn percent_touched(pages: Pages, system: &impl System) -> usize {
    const PROBES: usize = 3;
    let (resident, count) = (
        system.residency(),
        pages.bytes().div_ceil(HUGE_PAGE).clamp(1, PROBES),
    );
    let share = pages.bytes() / count;
    let length = share.min(HUGE_PAGE);
    let probes =
        (0..count).map(|part| Pages::at(pages.start + part * share + (share - length) / 2, length));
    100 * probes.map(resident).sum::<usize>() / (count * length).max(1)
}

/// Removes `MADV_HUGEPAGE` from every chunk that `pages` touch, before they are purged. It also splits a huge
/// page that they cover only in part. Otherwise the RSS would fall, but the kernel would keep the whole page.
pub(super) fn withdraw(pages: Pages, map: &PageMap, system: &impl System) {
    let (chunks, covered) = (pages.outer(HUGE_PAGE), pages.inner(HUGE_PAGE));
    let is_huge = |&chunk: &usize| map.has_flag(chunk, ChunkFlag::Huge);
    // A chunk without the flag may be partly outside our heap, so advise only runs of flagged chunks.
    for start in chunks.steps(HUGE_PAGE).filter(is_huge) {
        let rest = Pages::between(start, chunks.end).steps(HUGE_PAGE);
        let run = Pages::at(start, rest.take_while(is_huge).count() * HUGE_PAGE);
        if run.is_empty() {
            continue;
        }
        // If this fails, `khugepaged` may refill the memory later. That is still better than not purging.
        system.advise_huge(run, false);
        for chunk in run.steps(HUGE_PAGE) {
            if !(covered.start..covered.end).contains(&chunk) {
                system.split_huge_page(Pages::at(chunk, HUGE_PAGE));
            }
        }
        map.clear_flag(run, ChunkFlag::Huge);
    }
}

/// As [`withdraw`], for only the chunks that `pages` share with their neighbours.
pub(super) fn withdraw_from_ends(pages: Pages, map: &PageMap, system: &impl System) {
    for end in [pages.start, pages.end] {
        withdraw(Pages::at(end, 0), map, system);
    }
}
