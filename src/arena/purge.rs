//! Returns the free memory of all arenas to the system. Each result is how many bytes the system took.

use super::{Arena, Arenas};
use crate::address::HUGE_PAGE;
use crate::backend::Deadline;
use crate::extent::Order;
use crate::os::System;
use crate::policy::{PURGE_SLICE, WORTH_SPLITTING, WORTH_UNMAPPING};

impl<S: System> Arenas<S> {
    /// Raises the ceiling as far as the active memory and the churn call for. Call this when fresh pages
    /// have passed it.
    #[cold]
    pub(crate) fn raise_ceiling(&self) {
        let usage = self.backend.usage();
        usage.raise_peak(self.active());
        let is_freeing = |arena: &Arena| arena.pages.freed_since(usage.churns()) >= HUGE_PAGE;
        if usage.over_ceiling() > 0
            && let freeing @ 1.. = self.sum(|arena| is_freeing(arena).into())
        {
            usage.note_churn(freeing);
        }
        // Under `ulimit -v` or `mlockall`, fresh pages count at once, before the background thread could purge.
        if usage.over_ceiling() >= PURGE_SLICE && self.backend.read_address_limit().is_some() {
            self.hold_ceiling(Deadline::Never);
        }
    }

    /// Purges the dirty memory that is over the ceiling, and says whether it is done.
    pub(crate) fn hold_ceiling(&self, deadline: Deadline) -> bool {
        let usage = self.backend.usage();
        // Another thread may have taken fresh pages, and not yet raised the ceiling.
        usage.raise_peak(self.active());
        self.purge_without_splitting(usage.over_ceiling(), deadline);
        let excess = usage.over_ceiling();
        if excess >= WORTH_SPLITTING && deadline.may_split() {
            self.purge(excess, Order::Oldest, deadline);
        }
        excess < WORTH_SPLITTING || deadline.may_split()
    }

    /// Purges about `bytes` of dirty memory from a program that is at work, and may want it again.
    /// Splitting a huge page slows every block that stays in it, so that comes last.
    pub(crate) fn purge_cheapest(&self, bytes: usize) -> usize {
        let returned = self.purge_without_splitting(bytes, Deadline::Never);
        returned
            + self.purge(
                bytes.saturating_sub(returned),
                Order::Oldest,
                Deadline::Never,
            )
    }

    fn purge_without_splitting(&self, bytes: usize, deadline: Deadline) -> usize {
        let returned = self.purge(bytes, Order::HugePages, deadline);
        returned + self.purge(bytes.saturating_sub(returned), Order::SmallPages, deadline)
    }

    /// Purges about `bytes` of dirty memory, from the arena that has most and then from the others.
    pub(crate) fn purge(&self, bytes: usize, order: Order, deadline: Deadline) -> usize {
        if bytes == 0 {
            return 0;
        }
        if order == Order::Oldest && !deadline.may_split() {
            return self.purge_without_splitting(bytes, deadline);
        }
        let dirtiest = self.all().max_by_key(|arena| arena.pages.dirty());
        let arenas = dirtiest.into_iter().chain(self.all());
        arenas.fold(0, |returned, arena| {
            returned + self.purge_arena(arena, bytes.saturating_sub(returned), order, deadline)
        })
    }

    pub(super) fn purge_arena(
        &self,
        arena: &Arena,
        bytes: usize,
        order: Order,
        deadline: Deadline,
    ) -> usize {
        // Bound the work, because other threads may keep freeing. The factor of 2 allows for
        // unpurgeable extents.
        let (mut left, mut returned) = (bytes.min(2 * arena.pages.dirty()), 0);
        while left > 0
            && !deadline.has_passed(self.backend.system())
            && let Some(purged) = arena
                .pages
                .purge(left.min(deadline.step()), order, &self.backend)
        {
            left = left.saturating_sub(purged.dealt_with);
            returned += purged.returned;
        }
        returned
    }

    /// Makes the heap's bounds on dirty and loose memory exact.
    pub(crate) fn reset_marks(&self) {
        for arena in self.all() {
            arena.pages.reset_mark(&self.backend);
            arena.central.reset_mark(&self.backend);
        }
    }

    pub(crate) fn begin_sweep(&self) {
        self.all().for_each(|arena| arena.central.begin_sweep());
    }

    /// Returns what has lain unused since the last sweep, or `everything` that is free, and also says whether
    /// it finished. If the deadline cuts it short, no new period begins, and the next call goes on with the work.
    pub(crate) fn sweep(&self, everything: bool, deadline: Deadline) -> (usize, bool) {
        let backend = &self.backend;
        self.direct.sweep(backend);
        let from_spans = self.small().sweep(everything, deadline);
        let from_extents = self.sum(|arena| {
            let idle = arena.pages.to_sweep(everything, backend);
            self.purge_arena(arena, idle, Order::Oldest, deadline)
        });
        let is_finished = !deadline.has_passed(backend.system());
        if is_finished {
            for arena in self.all() {
                arena.pages.end_sweep(backend);
                arena.central.shrink_records(backend.system());
            }
            backend.usage().begin_period();
            if backend.read_address_limit().is_some() {
                self.unmap_clean();
            }
        }
        (from_spans + from_extents, is_finished)
    }

    /// Unmaps clean extents, for when addresses are scarce.
    pub(crate) fn unmap_clean(&self) {
        (self.all()).for_each(|arena| arena.pages.unmap_holes(WORTH_UNMAPPING, 0, &self.backend));
    }
}
