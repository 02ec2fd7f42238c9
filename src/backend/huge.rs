//! Asks for transparent huge pages (THP), and splits them again. [`Evidence`] decides where.
//!
//! Always: **a chunk that is marked `MADV_HUGEPAGE` holds no clean memory.** A first touch there makes the
//! whole chunk resident, and `khugepaged` refills any hole in it, so all of it must be counted.

use crate::address::{HUGE_PAGE, Pages};
use crate::os::{System, Touch};
use crate::pagemap::{ChunkFlag, PageMap};
use crate::policy::{
    self, Evidence, FILLED_CHUNK, HUGE_ON_TRUST, Kind, LARGEST_GUESS, PROBES, WORTH_WATCHING,
};
use crate::sync::Counter;
use std::time::Duration;

pub(crate) struct HugePages {
    allowed: Counter,
    /// Bytes of huge pages that were given with no evidence: for large blocks, and for other memory.
    trusted: [Counter; 2],
    /// The addresses around all [watched](ChunkFlag::Watched) chunks. The start is inverted, so that both
    /// only rise, and both are 0 if there are none.
    watched: [Counter; 2],
    /// The bytes that have been put under watch since the last look.
    newly_watched: Counter,
    /// Bytes of huge pages that filled runs have earned, and that found no chunks ahead of them.
    credit: Counter,
    /// When chunks were last put under watch or found filled, in microseconds.
    last_news: Counter,
}

impl HugePages {
    pub(super) const fn new() -> Self {
        Self {
            allowed: Counter::new(),
            trusted: [Counter::new(), Counter::new()],
            watched: [Counter::new(), Counter::new()],
            newly_watched: Counter::new(),
            credit: Counter::new(),
            last_news: Counter::new(),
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
            evidence.judge(percent_touched(sample, Touch::Written, system));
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

    /// Puts the chunks within `pages` under watch. They are part of a new block, and have not been given
    /// huge pages. True if enough are waiting to be worth a [look](Self::follow_writes).
    pub(crate) fn watch(&self, pages: Pages, map: &PageMap) -> bool {
        let chunks = pages.inner(HUGE_PAGE);
        if chunks.is_empty() {
            return false;
        }
        map.set_flag(chunks, ChunkFlag::Watched);
        self.watched[0].raise(!chunks.start);
        self.watched[1].raise(chunks.end);
        self.newly_watched.add(chunks.bytes());
        self.newly_watched.get() >= WORTH_WATCHING
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.watched[1].get() != 0
    }

    /// Looks for watched chunks that the program has filled, and asks for huge pages just ahead of them. So
    /// even a first block gets huge pages, while it is being filled. Only the background thread calls this.
    /// The result is how long to wait before the next look.
    pub(crate) fn follow_writes(&self, map: &PageMap, system: &impl System) -> Duration {
        if !self.is_watching() {
            return Duration::MAX;
        }
        let (start, resident) = (system.now(), system.residency(Touch::Written));
        let (mut has_news, mut ahead) = (self.newly_watched.swap(0) > 0, Pages::NONE);
        // `filled` is the length of the run of filled chunks that ends here. The program has been
        // through the huge pages in it, if it has filled a chunk that follows them.
        let (mut filled, mut credit_ends, mut is_any_left) = (0, 0, false);
        let mut credit = self.credit.get();
        for start in Pages::between(!self.watched[0].get(), self.watched[1].get()).steps(HUGE_PAGE)
        {
            let chunk = Pages::at(start, HUGE_PAGE);
            if map.has_flag(start, ChunkFlag::Huge) {
                filled += HUGE_PAGE;
            } else if map.has_flag(start, ChunkFlag::Watched) {
                let touched = resident(chunk);
                let is_filled = touched >= FILLED_CHUNK;
                filled = if is_filled { filled + HUGE_PAGE } else { 0 };
                if is_filled {
                    credit = credit.max(filled).min(LARGEST_GUESS);
                    (has_news, credit_ends) = (true, chunk.end + credit);
                }
                if is_filled || touched == 0 && chunk.end <= credit_ends {
                    credit -= if is_filled { 0 } else { HUGE_PAGE };
                    ahead = ahead.hull(chunk);
                    continue;
                }
                is_any_left = true;
            }
            self.ask_for_watched(std::mem::replace(&mut ahead, Pages::NONE), map, system);
        }
        self.ask_for_watched(ahead, map, system);

        self.credit.set(credit);
        if has_news {
            self.last_news.set(start.as_micros() as usize);
        }
        let quiet = start.saturating_sub(Duration::from_micros(self.last_news.get() as u64));
        policy::next_look(system.now().saturating_sub(start), quiet)
            .filter(|_| is_any_left)
            .unwrap_or_else(|| {
                self.credit.set(0);
                self.watched.iter().for_each(|end| end.set(0));
                Duration::MAX
            })
    }

    /// The chunks' owner may free them, and they may be purged, while we ask. A purge ends the watch, so
    /// we look afterwards and take the advice back. Advice never changes what memory holds.
    fn ask_for_watched(&self, chunks: Pages, map: &PageMap, system: &impl System) {
        self.ask(chunks, map, system);
        for start in chunks
            .steps(HUGE_PAGE)
            .filter(|&start| !map.has_flag(start, ChunkFlag::Watched))
        {
            withdraw(Pages::at(start, HUGE_PAGE), map, system);
        }
        map.clear_flag(chunks, ChunkFlag::Watched);
    }
}

/// How much of `pages` the program has touched, going by a few evenly spread chunks' worth.
pub(crate) fn percent_touched(pages: Pages, touch: Touch, system: &impl System) -> usize {
    let (resident, count) = (
        system.residency(touch),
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
    map.clear_flag(pages, ChunkFlag::Watched);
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
