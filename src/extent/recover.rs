//! Rebuilds the lists from the records, in a child that a fork left in the middle of a change.

use super::bins::Bins;
use super::{Age, Extent, Extents, State};
use crate::meta::{List, Record, Slab};
use crate::sync::{Recover, order_writes};

fn are_neighbours(before: Record<Extent>, after: Record<Extent>) -> bool {
    before.after() == Some(after)
        && after.before() == Some(before)
        && before.pages().end == after.pages().start
}

/// A split or a merge that was cut short leaves extents that disagree with their neighbours, and may
/// overlap them. We cut those links, and never reuse a free extent that had one.
impl Recover for Extents {
    fn recover(&mut self) {
        self.records.recover();
        (self.dirty, self.unpurgeable) = (List::new(), List::new());
        (self.cached, self.clean, self.bytes) = (Bins::new(), Bins::new(), [0; State::COUNT]);
        // SAFETY: the copy only reads the slab, which `list` does not change, and has no destructor.
        let records: Slab<Extent> = unsafe { std::ptr::read(&self.records) };
        records.for_each(|extent| {
            let before = extent.before().filter(|&one| are_neighbours(one, extent));
            let after = extent.after().filter(|&one| are_neighbours(extent, one));
            if before != extent.before() || after != extent.after() {
                if extent.is_free() {
                    extent.set_state(State::Busy);
                    order_writes();
                }
                extent.set_neighbours(before, after);
            }
            self.list(extent, extent.state(), Age::Old);
        });
    }
}
