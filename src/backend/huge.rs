//! Asks for transparent huge pages, and takes them apart again. [`Evidence`] decides where.
//!
//! Always: **a chunk that is advised holds no clean memory.** A first touch there makes all of it resident,
//! and `khugepaged` refills any hole in it, so all of it must be counted.

use crate::address::{HUGE_PAGE, Pages};
use crate::os::System;
use crate::pagemap::{ChunkFlag, PageMap};
use crate::policy::{Evidence, HUGE_ON_TRUST, Kind};
use crate::sync::Counter;

pub(crate) struct HugePages {
    allowed: Counter,
    follow_numpy: Counter,
    /// Bytes that were given with no evidence, for large blocks and for the rest.
    trusted: [Counter; 2],
}

impl HugePages {
    pub(super) const fn new() -> Self {
        Self {
            allowed: Counter::new(),
            follow_numpy: Counter::new(),
            trusted: [Counter::new(), Counter::new()],
        }
    }

    pub(crate) fn allow(&self, allowed: bool) {
        self.allowed.set(allowed.into());
    }

    pub(crate) fn are_allowed(&self) -> bool {
        self.allowed.get() != 0
    }

    /// NumPy asks for huge pages for every large array, and its users count on that.
    pub(crate) fn set_follow_numpy(&self) {
        self.follow_numpy.set(1);
    }

    pub(super) fn follow_numpy(&self) -> bool {
        self.follow_numpy.get() != 0
    }

    /// Which of `chunks`, which a fresh `block` opens, should be huge pages.
    pub(crate) fn choose(
        &self,
        evidence: &mut Evidence,
        kind: Kind,
        [block, chunks]: [Pages; 2],
        system: &impl System,
    ) -> Pages {
        if let Some(sample) = evidence.due(chunks) {
            evidence.judge(is_filled(sample, system));
        }
        let trusted = &self.trusted[usize::from(kind == Kind::Shared)];
        let trust = |bytes| trusted.add_within(bytes, HUGE_ON_TRUST);
        evidence.choose(kind, block, chunks, self.follow_numpy(), trust)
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

/// Whether at least half of a sample of small pages has been touched.
pub(crate) fn is_filled(sample: Pages, system: &impl System) -> bool {
    let sample = Pages::at(sample.start, sample.bytes().min(HUGE_PAGE));
    system.resident_bytes(sample) >= sample.bytes() / 2
}

/// Withdraws the advice from every chunk that `pages` touch, before they are purged. A huge page that they
/// cover only in part is also split: the kernel would otherwise keep all of it, though the RSS falls.
pub(super) fn withdraw(pages: Pages, map: &PageMap, system: &impl System) {
    let (chunks, covered) = (pages.outer(HUGE_PAGE), pages.inner(HUGE_PAGE));
    let is_huge = |&chunk: &usize| map.has_flag(chunk, ChunkFlag::Huge);
    // A chunk without the flag may be partly someone else's, so go run by run.
    for start in chunks.steps(HUGE_PAGE).filter(is_huge) {
        let rest = Pages::between(start, chunks.end).steps(HUGE_PAGE);
        let run = Pages::at(start, rest.take_while(is_huge).count() * HUGE_PAGE);
        if run.is_empty() {
            continue;
        }
        // If this fails, memory may be refilled later, which beats not returning it at all.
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
