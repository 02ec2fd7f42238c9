//! A [`System`] for tests. Its memory is real, but any call can be made to fail, its pages can be of any
//! size, and its clock stands still until it is moved.
//!
//! It panics on a system call that is made under a lock or on unmapped memory, and on a purge of
//! part of a huge page that has not been split.

mod memory;

use super::{Os, System, Thread, Touch};
use crate::address::{HUGE_PAGE, PAGE, Pages, round_up};
use crate::sync::audit;
use memory::Memory;
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Reserve,
    MapMetadata,
    Commit,
    Decommit,
    Unmap,
    Remap,
    Purge,
    Advise,
    Fence,
    /// These cannot fail.
    Split,
    Reset,
    Query,
}

impl Call {
    pub(crate) const FALLIBLE: [Self; 9] = [
        Self::Reserve,
        Self::MapMetadata,
        Self::Commit,
        Self::Decommit,
        Self::Unmap,
        Self::Remap,
        Self::Purge,
        Self::Advise,
        Self::Fence,
    ];
}

/// A set of address ranges, as a map from each start to its end.
#[derive(Default)]
struct Runs(BTreeMap<usize, usize>);

impl Runs {
    fn overlapping(&self, pages: Pages) -> impl Iterator<Item = Pages> {
        let runs = self.0.range(..pages.end).rev();
        runs.map(|(&start, &end)| Pages::between(start, end))
            .take_while(move |run| run.end > pages.start)
    }

    fn covers(&self, pages: Pages) -> bool {
        let parts = self
            .overlapping(pages)
            .map(|run| run.overlap(pages).bytes());
        parts.sum::<usize>() == pages.bytes()
    }

    fn remove(&mut self, pages: Pages) {
        for run in self.overlapping(pages).collect::<Vec<_>>() {
            self.0.remove(&run.start);
            let ends = [(run.start, pages.start), (pages.end, run.end)];
            self.0
                .extend(ends.into_iter().filter(|(start, end)| start < end));
        }
    }

    fn insert(&mut self, pages: Pages) {
        self.remove(pages);
        self.0.insert(pages.start, pages.end);
    }
}

#[derive(Default)]
pub(crate) struct State {
    /// Every call so far.
    pub(crate) calls: Vec<Call>,
    /// The index in `calls` of the one call that is to fail.
    pub(crate) fail_at: Option<usize>,
    /// The kinds of call that always fail.
    pub(crate) broken: Vec<Call>,
    /// As `ulimit -v`, on the memory for blocks.
    pub(crate) address_limit: Option<usize>,
    pub(crate) cores: usize,
    /// Purges are lazy, only whole mappings can be unmapped, and nothing is remapped or put on huge pages.
    pub(crate) is_like_windows: bool,
    /// What [`System::process_resident`] and [`System::container_use`] say.
    pub(crate) rss: Option<usize>,
    pub(crate) container: Option<(usize, usize)>,
    pub(crate) now: Duration,
    /// How far each system call moves the clock.
    pub(crate) call_time: Duration,
    pub(crate) thread: i32,
    pub(crate) gone: BTreeSet<i32>,
    /// The chunks that are now advised to use huge pages.
    pub(crate) advised: BTreeSet<usize>,
    /// The chunks that may hold a huge page: they were advised, and have not since been split or
    /// purged whole.
    huge: BTreeSet<usize>,
    mapped: Runs,
    for_blocks: Runs,
    uncommitted: Runs,
    memory: Memory,
}

impl State {
    #[cfg(test)]
    pub(crate) fn count(&self, call: Call) -> usize {
        self.calls.iter().filter(|&&made| made == call).count()
    }

    pub(crate) fn mapped_for_blocks(&self) -> usize {
        self.for_blocks
            .0
            .iter()
            .map(|(start, end)| end - start)
            .sum()
    }

    /// The bytes for blocks that Windows would charge for.
    #[cfg(test)]
    pub(crate) fn committed_for_blocks(&self) -> usize {
        let runs = self.uncommitted.0.iter();
        self.mapped_for_blocks() - runs.map(|(start, end)| end - start).sum::<usize>()
    }

    pub(crate) fn is_committed(&self, pages: Pages) -> bool {
        self.uncommitted.overlapping(pages).next().is_none()
    }

    /// The memory of `pages` goes back to the system.
    fn release(&mut self, pages: Pages) {
        for chunk in pages.outer(HUGE_PAGE).steps(HUGE_PAGE) {
            let is_whole = pages.overlap(Pages::at(chunk, HUGE_PAGE)).bytes() == HUGE_PAGE;
            assert!(
                is_whole || !self.huge.contains(&chunk),
                "part of a huge page"
            );
            self.huge.remove(&chunk);
        }
    }
}

pub(crate) struct Fake {
    page_size: usize,
    state: Mutex<State>,
}

impl Fake {
    pub(crate) fn new(page_size: usize) -> Self {
        let state = Mutex::new(State {
            thread: 1,
            cores: 2,
            now: Duration::from_secs(100),
            ..State::default()
        });
        Self { page_size, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Records a call, and says whether it succeeds.
    fn call(&self, call: Call) -> bool {
        assert_eq!(audit::locks_held(), 0, "{call:?} under a lock");
        let mut state = self.state();
        state.calls.push(call);
        state.now = state.now + state.call_time;
        state.fail_at != Some(state.calls.len() - 1) && !state.broken.contains(&call)
    }

    /// Like [`Self::call`], and asserts that `pages` are whole pages and are mapped.
    fn call_on(&self, call: Call, pages: Pages) -> bool {
        let is_whole = !pages.is_empty() && pages == pages.inner(self.page_size);
        assert!(
            is_whole && self.state().mapped.covers(pages),
            "{call:?} of {pages:x?}"
        );
        let state = self.state();
        let is_in_one = || state.mapped.overlapping(pages).count() == 1;
        assert!(
            !state.is_like_windows || is_in_one(),
            "{call:?} across mappings"
        );
        drop(state);
        self.call(call)
    }

    fn add_mapping(&self, bytes: usize, align: usize, for_blocks: bool) -> Option<Pages> {
        let (bytes, mut state) = (round_up(bytes, self.page_size), self.state());
        let is_over = |limit| state.mapped_for_blocks() + bytes > limit;
        if for_blocks && state.address_limit.is_some_and(is_over) {
            return None;
        }
        let pages = state.memory.map(bytes, align)?;
        state.mapped.insert(pages);
        if for_blocks {
            state.for_blocks.insert(pages);
        }
        Some(pages)
    }

    /// # Safety
    /// As for [`System::unmap`].
    unsafe fn remove_mapping(&self, pages: Pages) {
        let state = &mut *self.state();
        for runs in [
            &mut state.mapped,
            &mut state.for_blocks,
            &mut state.uncommitted,
        ] {
            runs.remove(pages);
        }
        state.release(pages);
        state
            .advised
            .retain(|chunk| !(pages.start..pages.end).contains(chunk));
        // SAFETY: nothing uses the pages again, as this function requires.
        unsafe { state.memory.unmap(pages) };
    }

    /// # Safety
    /// As for [`System::decommit`].
    unsafe fn protect(&self, pages: Pages) {
        self.state().uncommitted.insert(pages);
        // SAFETY: nothing needs the pages, as this function requires.
        unsafe { memory::decommit(pages) };
    }
}

impl System for Fake {
    fn page_size(&self) -> usize {
        self.page_size
    }

    fn cores(&self) -> usize {
        self.call(Call::Query);
        self.state().cores
    }

    fn address_limit(&self) -> Option<usize> {
        self.call(Call::Query);
        self.state().address_limit
    }

    fn reserve(&self, bytes: usize) -> Option<Pages> {
        assert!(bytes.is_multiple_of(self.page_size));
        let align = if bytes.is_multiple_of(HUGE_PAGE) {
            HUGE_PAGE
        } else {
            self.page_size
        };
        let pages = self
            .call(Call::Reserve)
            .then(|| self.add_mapping(bytes, align, true))??;
        // SAFETY: the mapping is new.
        unsafe { self.protect(pages) };
        Some(pages)
    }

    fn map_metadata(&self, bytes: usize) -> Option<Pages> {
        (self.call(Call::MapMetadata)).then(|| self.add_mapping(bytes, self.page_size, false))?
    }

    fn commit(&self, pages: Pages) -> bool {
        let succeeds = self.call_on(Call::Commit, pages) && memory::commit(pages);
        succeeds
            .then(|| self.state().uncommitted.remove(pages))
            .is_some()
    }

    unsafe fn decommit(&self, pages: Pages) -> bool {
        let succeeds = self.call_on(Call::Decommit, pages);
        if succeeds {
            self.state().release(pages);
            // SAFETY: nothing needs the contents of the pages, as this function requires.
            unsafe { self.protect(pages) };
        }
        succeeds
    }

    unsafe fn unmap(&self, pages: Pages) -> bool {
        let succeeds = self.call_on(Call::Unmap, pages) && {
            let state = self.state();
            !state.is_like_windows || state.mapped.0.get(&pages.start) == Some(&pages.end)
        };
        // SAFETY: nothing uses the pages again, as this function requires.
        succeeds
            .then(|| unsafe { self.remove_mapping(pages) })
            .is_some()
    }

    unsafe fn remap(&self, pages: Pages, bytes: usize) -> Option<Pages> {
        let succeeds = self.call_on(Call::Remap, pages) && !self.state().is_like_windows;
        let new = succeeds.then(|| self.add_mapping(bytes, self.page_size, true))??;
        if self
            .state()
            .advised
            .contains(&round_up(pages.start, HUGE_PAGE))
        {
            self.state()
                .advised
                .extend(new.inner(HUGE_PAGE).steps(HUGE_PAGE));
        }
        // SAFETY: both are mapped, and the caller gives up the old one.
        unsafe {
            let (from, to) = (pages.first_block().as_ptr(), new.first_block().as_ptr());
            to.copy_from_nonoverlapping(from, pages.bytes());
            self.remove_mapping(pages);
        }
        Some(new)
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        let succeeds = self.call_on(Call::Purge, pages);
        if succeeds {
            self.state().release(pages);
        }
        if succeeds && !self.purge_is_lazy() {
            // SAFETY: nothing needs the contents of the pages, as this function requires.
            unsafe { memory::purge(pages) };
        }
        succeeds
    }

    fn purge_is_lazy(&self) -> bool {
        self.state().is_like_windows
    }

    fn has_zero_page(&self) -> bool {
        !self.state().is_like_windows
    }

    fn has_huge_pages(&self) -> bool {
        self.page_size == PAGE && !self.state().is_like_windows
    }

    fn advise_huge(&self, pages: Pages, huge: bool) -> bool {
        let (succeeds, mut state) = (self.call_on(Call::Advise, pages), self.state());
        // The heap assumes that withdrawing advice always works, so it does here even if the call
        // fails.
        for chunk in pages.inner(HUGE_PAGE).steps(HUGE_PAGE) {
            if huge && succeeds {
                state.advised.insert(chunk);
                state.huge.insert(chunk);
            } else if !huge {
                state.advised.remove(&chunk);
            }
        }
        succeeds
    }

    fn split_huge_page(&self, chunk: Pages) {
        self.call_on(Call::Split, chunk);
        self.state().huge.remove(&chunk.start);
    }

    fn reset_advice(&self, pages: Pages) {
        self.call_on(Call::Reset, pages);
    }

    fn residency(&self, touch: Touch) -> impl Fn(Pages) -> usize {
        self.call(Call::Query);
        Os.residency(touch)
    }

    fn process_peak(&self) -> usize {
        self.call(Call::Query);
        self.state().rss.unwrap_or(usize::MAX)
    }

    fn process_resident(&self) -> Option<usize> {
        self.call(Call::Query);
        self.state().rss
    }

    fn container_use(&self) -> Option<(usize, usize)> {
        self.call(Call::Query);
        self.state().container
    }

    fn fence_all_threads(&self) -> bool {
        self.call(Call::Fence)
    }

    fn now(&self) -> Duration {
        assert_eq!(audit::locks_held(), 0, "the clock is read under a lock");
        self.state().now
    }

    fn current_thread(&self) -> Thread {
        self.call(Call::Query);
        Thread::numbered(self.state().thread)
    }

    fn is_gone(&self, thread: Thread) -> bool {
        self.call(Call::Query);
        self.state().gone.contains(&thread.id)
    }
}
