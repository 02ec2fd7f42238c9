//! A [`System`] for tests. Its memory is real, but any call can be made to fail, its pages can be of any
//! size, its clock stands still until it is moved, and it objects to a call on memory that is not mapped.

use super::{Linux, System, Thread};
use crate::address::{MIB, Pages, round_up};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Map,
    MapRecords,
    Unmap,
    Remap,
    Purge,
    Advise,
    Fence,
}

impl Call {
    pub(crate) const ALL: [Self; 7] = [
        Self::Map,
        Self::MapRecords,
        Self::Unmap,
        Self::Remap,
        Self::Purge,
        Self::Advise,
        Self::Fence,
    ];
}

#[derive(Default)]
pub(crate) struct State {
    /// Every call so far.
    pub(crate) calls: Vec<Call>,
    /// The number of the one call that is to fail.
    pub(crate) fail_at: Option<usize>,
    /// The kind of call that always fails.
    pub(crate) broken: Option<Call>,
    /// As `ulimit -v`, on the memory for blocks.
    pub(crate) address_limit: Option<usize>,
    /// How many page faults there seem to have been since the heap last asked.
    pub(crate) faults_per_look: usize,
    faults: usize,
    pub(crate) now: Duration,
    pub(crate) thread: i32,
    pub(crate) gone: BTreeSet<i32>,
    /// The huge pages that are advised.
    pub(crate) advised: BTreeSet<usize>,
    /// The end of each mapping and whether it is for blocks, by its start.
    mappings: BTreeMap<usize, (usize, bool)>,
}

impl State {
    fn succeeds(&mut self, call: Call) -> bool {
        self.calls.push(call);
        self.fail_at != Some(self.calls.len() - 1) && self.broken != Some(call)
    }

    #[cfg(test)]
    pub(crate) fn count(&self, call: Call) -> usize {
        self.calls.iter().filter(|&&made| made == call).count()
    }

    pub(crate) fn mapped_for_blocks(&self) -> usize {
        let for_blocks = self
            .mappings
            .iter()
            .filter(|(_, (_, for_blocks))| *for_blocks);
        for_blocks.map(|(start, (end, _))| end - start).sum()
    }

    /// The mapping that holds `address`.
    fn mapping(&self, address: usize) -> (Pages, bool) {
        let found = self.mappings.range(..=address).next_back();
        let (&start, &(end, for_blocks)) = found
            .filter(|(_, (end, _))| address < *end)
            .expect("mapped");
        (Pages::between(start, end), for_blocks)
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
            faults_per_look: 256,
            now: Duration::from_secs(100),
            ..State::default()
        });
        Self { page_size, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks a call's range, and says whether the call succeeds.
    fn call(&self, call: Call, pages: Pages) -> bool {
        assert!(
            !pages.is_empty() && pages == pages.inner(self.page_size),
            "{call:?} of {pages:x?}"
        );
        let mut state = self.state();
        let mut address = pages.start;
        while address < pages.end {
            address = state.mapping(address).0.end;
        }
        state.succeeds(call)
    }

    fn add_mapping(&self, bytes: usize, for_blocks: bool) -> Option<Pages> {
        let bytes = round_up(bytes, self.page_size);
        let mut state = self.state();
        if for_blocks
            && state
                .address_limit
                .is_some_and(|limit| state.mapped_for_blocks() + bytes > limit)
        {
            return None;
        }
        let real = Linux.map_records(bytes + self.page_size)?;
        let pages = Pages::at(round_up(real.start, self.page_size), bytes);
        // SAFETY: nothing uses the margins.
        unsafe {
            Linux.unmap(Pages::between(real.start, pages.start));
            Linux.unmap(Pages::between(pages.end, real.end));
        }
        state.mappings.insert(pages.start, (pages.end, for_blocks));
        Some(pages)
    }

    /// # Safety
    /// As for [`System::unmap`].
    unsafe fn remove_mapping(&self, pages: Pages) {
        let mut state = self.state();
        let (whole, for_blocks) = state.mapping(pages.start);
        assert!(pages.end <= whole.end, "{pages:x?} spans mappings");
        state.mappings.remove(&whole.start);
        for rest in [
            Pages::between(whole.start, pages.start),
            Pages::between(pages.end, whole.end),
        ] {
            if !rest.is_empty() {
                state.mappings.insert(rest.start, (rest.end, for_blocks));
            }
        }
        state
            .advised
            .retain(|page| !(pages.start..pages.end).contains(page));
        // SAFETY: the caller's promise.
        assert!(unsafe { Linux.unmap(pages) });
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        for (&start, &(end, _)) in &self.state().mappings {
            // SAFETY: the heap that used it is being dropped with this.
            unsafe { Linux.unmap(Pages::between(start, end)) };
        }
    }
}

impl System for Fake {
    fn page_size(&self) -> usize {
        self.page_size
    }

    fn address_space_is_scarce(&self) -> bool {
        self.state().address_limit.is_some()
    }

    fn map(&self, bytes: usize) -> Option<Pages> {
        assert!(bytes.is_multiple_of(self.page_size));
        let succeeds = self.state().succeeds(Call::Map);
        succeeds.then(|| self.add_mapping(bytes, true))?
    }

    fn map_records(&self, bytes: usize) -> Option<Pages> {
        let succeeds = self.state().succeeds(Call::MapRecords);
        succeeds.then(|| self.add_mapping(bytes, false))?
    }

    unsafe fn unmap(&self, pages: Pages) -> bool {
        // SAFETY: the caller's promise.
        self.call(Call::Unmap, pages)
            .then(|| unsafe { self.remove_mapping(pages) })
            .is_some()
    }

    unsafe fn remap(&self, pages: Pages, bytes: usize) -> Option<Pages> {
        assert_eq!(
            self.state().mapping(pages.start).0,
            pages,
            "this would leave a hole"
        );
        let new = self
            .call(Call::Remap, pages)
            .then(|| self.add_mapping(bytes, true))??;
        // SAFETY: both are mapped, and the caller gives up the old one.
        unsafe {
            let (from, to) = (pages.first_block().as_ptr(), new.first_block().as_ptr());
            to.copy_from_nonoverlapping(from, pages.bytes());
            self.remove_mapping(pages);
        }
        Some(new)
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        // SAFETY: the caller's promise.
        self.call(Call::Purge, pages) && unsafe { Linux.purge(pages) }
    }

    fn advise_huge(&self, pages: Pages, huge: bool) -> bool {
        let succeeds = self.call(Call::Advise, pages);
        // The heap treats a withdrawal as done whatever the answer.
        for page in pages.steps(2 * MIB).filter(|_| succeeds || !huge) {
            let advised = &mut self.state().advised;
            _ = if huge {
                advised.insert(page)
            } else {
                advised.remove(&page)
            };
        }
        succeeds
    }

    fn page_faults(&self) -> usize {
        let mut state = self.state();
        state.faults += state.faults_per_look;
        state.faults
    }

    fn fence_all_threads(&self) -> bool {
        self.state().succeeds(Call::Fence)
    }

    fn now(&self) -> Duration {
        self.state().now
    }

    fn current_thread(&self) -> Thread {
        Thread::numbered(self.state().thread)
    }

    fn is_gone(&self, thread: Thread) -> bool {
        self.state().gone.contains(&thread.id)
    }
}
