//! Returns the free pages inside spans that are partly in use. No list runs through free blocks, so
//! such a page can go wherever it lies.

use super::Spans;
use super::bin::Bin;
use super::bitmap::{Listing, Span};
use crate::class::Class;
use crate::os::System;
use crate::record::Record;

impl<S: System> Spans<S> {
    /// Deals with the spans that were idle since the last sweep, or with all if `everything`. The
    /// result is the bytes returned.
    pub(crate) fn sweep(&self, everything: bool) -> usize {
        let mut returned = 0;
        for (shard, class) in self.bins() {
            // One turn of the list, with the lock dropped after each span.
            let spans = self.bin(shard, class).lock.lock().active_spans;
            for _ in 0..spans {
                returned +=
                    self.with_bin(shard, class, |bin| self.sweep_front(bin, class, everything));
            }
            self.with_bin(shard, class, |bin| self.report(bin, class));
        }
        while self.records.lock().shrink(&self.extents.space.system) {}
        returned
    }

    fn sweep_front(&self, bin: &mut Bin, class: Class, everything: bool) -> usize {
        let Some(span) = bin.active.front() else {
            return 0;
        };
        if span.busy.replace(false) && !everything {
            bin.relist(span, Listing::Active);
            return 0;
        }
        bin.relist(span, Listing::Swept);
        self.hollow_out(span, class)
    }

    fn hollow_out(&self, span: Record<Span>, class: Class) -> usize {
        let page_size = self.extents.space.system.page_size();
        let runs = span.free_runs(class).map(|run| run.inner(page_size));
        // SAFETY: the pages hold only free blocks, and the bin's lock keeps them free.
        let purged =
            runs.filter(|&run| !run.is_empty() && unsafe { self.extents.purge_within(run) });
        let hollow: usize = purged.map(|run| run.bytes()).sum();

        // A refill sets `hollow` to zero, so what was hollow before still is.
        let gained = hollow.saturating_sub(span.hollow.get() as usize);
        if gained > 0 {
            span.hollow.set(hollow as u32);
            self.extents.note_hollow(gained);
        }
        gained
    }
}
