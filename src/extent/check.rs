//! The extents' part of the heap checker.

use super::{Extent, Extents, State};
use crate::address::{PAGE, Pages};
use crate::meta::Record;

impl Extents {
    /// Checks every invariant of this layer, on a system with pages of `page_size`, and lists the extents.
    pub(crate) fn check(&self, page_size: usize) -> Vec<(Pages, State)> {
        let (extents, mut sums) = (self.records.records(), [0; State::COUNT]);
        for &extent in &extents {
            let (pages, state) = (extent.pages(), extent.state());
            let unit = if state == State::Clean {
                page_size
            } else {
                PAGE
            };
            assert!(!pages.is_empty() && pages == pages.inner(unit) && state != State::Busy);
            assert!(
                extent
                    .before()
                    .is_none_or(|before| before.after() == Some(extent))
            );
            if let Some(after) = extent.after() {
                assert!(after.before() == Some(extent) && after.pages().start == pages.end);
                assert!(!extent.is_free() || after.state() != state, "not merged");
            }
            sums[state as usize] += pages.bytes();
        }
        assert_eq!(self.bytes, sums);

        let check = |list: &mut dyn Iterator<Item = Record<Extent>>, states: &[State]| {
            let list = list.inspect(|extent| assert!(states.contains(&extent.state())));
            let expected: usize = states.iter().map(|&state| self.bytes(state)).sum();
            assert_eq!(list.map(|extent| extent.bytes()).sum::<usize>(), expected);
        };
        check(&mut self.dirty.iter(), &[State::Dirty]);
        check(&mut self.unpurgeable.iter(), &[State::Unpurgeable]);
        check(&mut self.clean.largest(), &[State::Clean]);
        check(
            &mut self.cached.largest(),
            &[State::Dirty, State::Unpurgeable],
        );
        extents
            .iter()
            .map(|extent| (extent.pages(), extent.state()))
            .collect()
    }
}
