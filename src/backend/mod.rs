//! The backend: the one source of pages for all arenas. It makes every system call on blocks' memory, keeps
//! the page map in step, and counts what is resident.
//!
//! It has no lock. **No caller may hold one either**: it takes pages out of its lists, unlocks, calls here,
//! and locks again.

mod deadline;
mod direct;
mod huge;
mod overdraft;
mod usage;
mod zero;

pub(crate) use deadline::{Deadline, INTERRUPTIONS};
pub(crate) use overdraft::Overdraft;
pub(crate) use usage::{AllocError, Mark, Usage};
pub(crate) use zero::copy;

use crate::address::{Block, HUGE_PAGE, PAGE, Pages, round_up};
use crate::os::{self, System, Touch};
use crate::pagemap::{ADDRESS_SPACE, ChunkFlag, MIN_LARGE, PageMap};
use crate::policy::{self, PURGE_SLICE, SOMETIMES_MAPPED};
use crate::sync::{Counter, MODEL, constructor};
use crossbeam_utils::CachePadded;
pub(crate) use direct::Direct;
use huge::HugePages;
pub(crate) use huge::percent_touched;

pub(crate) struct Backend<S> {
    system: S,
    map: PageMap,
    usage: CachePadded<Usage>,
    huge_pages: HugePages,
    mapped: Counter,
    /// Whether the last very large zeroed block to be reused had been filled.
    zeroed_was_dense: Counter,
    /// How many smaller ones in a row were barely used.
    sparse_streak: CachePadded<Counter>,
    /// Set when the background thread has work that should not wait for its next look.
    pub(crate) summons: Counter,
    /// An address that was found not to be a block in use, or 0.
    bad_block: CachePadded<Counter>,
}

/// The size of the extent for a large block, or an error if no system has that many pages. This keeps
/// later sums from overflowing.
#[inline]
pub(crate) fn whole_pages(size: usize, align: usize) -> Result<usize, AllocError> {
    let possible = size.max(align) <= ADDRESS_SPACE / 2;
    possible
        .then(|| round_up(size, PAGE).max(MIN_LARGE))
        .ok_or(AllocError::Impossible)
}

impl<S: System> Backend<S> {
    constructor! {
        pub(crate) fn new(system: S) -> Self {
            Self {
                system,
                map: PageMap::new(),
                usage: CachePadded::new(Usage::new()),
                huge_pages: HugePages::new(),
                mapped: Counter::new(),
                zeroed_was_dense: Counter::new(),
                sparse_streak: CachePadded::new(Counter::new()),
                summons: Counter::new(),
                bad_block: CachePadded::new(Counter::new()),
            }
        }
    }

    /// The offset of `system`, for tests that build a heap in zeroed memory.
    #[cfg(any(all(test, not(loom)), fuzzing))]
    pub(crate) const SYSTEM_OFFSET: usize = std::mem::offset_of!(Self, system);

    #[inline]
    pub(crate) fn system(&self) -> &S {
        &self.system
    }

    #[inline]
    pub(crate) fn map(&self) -> &PageMap {
        &self.map
    }

    #[inline]
    pub(crate) fn usage(&self) -> &Usage {
        &self.usage
    }

    pub(crate) fn huge_pages(&self) -> &HugePages {
        &self.huge_pages
    }

    pub(crate) fn mapped(&self) -> usize {
        self.mapped.get()
    }

    /// Reserves a region of at least `bytes`, for an arena that has `mapped` bytes already. Regions are
    /// few, since a mapping for each block would run into `vm.max_map_count`.
    #[cold]
    pub(crate) fn reserve(&self, bytes: usize, mapped: usize) -> Option<Pages> {
        let system = &self.system;
        let least = round_up(bytes, system.page_size());
        let first = match MODEL {
            true => least,
            false => policy::region_size(least, mapped, self.read_address_limit()),
        };
        let smaller = |&size: &usize| {
            (size > least).then(|| round_up(size / 2, system.page_size()).max(least))
        };
        let pages =
            std::iter::successors(Some(first), smaller).find_map(|size| system.reserve(size))?;
        if self.map.cover(pages, system).is_none() {
            // SAFETY: nothing knows of these pages.
            unsafe { system.unmap(pages) };
            return None;
        }
        self.map.set_owned(pages, true);
        self.mapped.add(pages.bytes());
        Some(pages)
    }

    /// Asks the system, as the program may change the limit at any time.
    pub(crate) fn read_address_limit(&self) -> Option<usize> {
        let limit = self.system.address_limit();
        self.usage.set_address_limit(limit);
        limit
    }

    /// Makes clean pages usable.
    pub(crate) fn commit(&self, pages: Pages) -> Result<(), AllocError> {
        let mut chunks = pages.outer(HUGE_PAGE).steps(HUGE_PAGE);
        if !chunks.all(|chunk| self.map.has_flag(chunk, ChunkFlag::Committed)) {
            (self.system.commit(pages).then_some(())).ok_or(AllocError::System)?;
            self.map.set_flag(pages, ChunkFlag::Committed);
        }
        Ok(())
    }

    /// Uncharges `bytes`, and removes any `MADV_HUGEPAGE` from `pages`, which were not used after all.
    #[cold]
    pub(crate) fn unprepare(&self, pages: Pages, bytes: usize) {
        huge::withdraw(pages, &self.map, &self.system);
        self.usage.uncharge(bytes);
    }

    /// Gives memory back, and leaves its pages usable. They may keep their contents.
    ///
    /// # Safety
    /// The caller has these whole pages to itself, and does not need their contents.
    pub(crate) unsafe fn purge(&self, pages: Pages) -> bool {
        huge::withdraw(pages, &self.map, &self.system);
        let slices = pages.outer(PURGE_SLICE).steps(PURGE_SLICE);
        let mut slices = slices.map(|start| Pages::at(start, PURGE_SLICE).overlap(pages));
        // SAFETY: each slice lies within `pages`, whose contents nobody needs.
        slices.all(|slice| unsafe { self.system.purge(slice) })
    }

    /// Makes dirty pages clean. Where a purge may keep their contents, they are decommitted. Locked pages
    /// cannot be purged, so a long run of them is decommitted too, though that splits a mapping.
    ///
    /// # Safety
    /// As for [`Backend::purge`]; and they are free.
    pub(crate) unsafe fn make_clean(&self, pages: Pages) -> bool {
        // SAFETY: the pages are free and the caller's alone, and are committed before their next use.
        unsafe {
            let is_clean = match self.system.purge_is_lazy() {
                true => self.decommit(pages),
                false => {
                    self.purge(pages) || pages.bytes() >= SOMETIMES_MAPPED && self.decommit(pages)
                }
            };
            self.map.purge(pages, &self.system);
            is_clean
        }
    }

    /// # Safety
    /// As for [`System::decommit`]; and the caller has the pages to itself.
    unsafe fn decommit(&self, pages: Pages) -> bool {
        self.map.clear_flag(pages, ChunkFlag::Committed);
        // SAFETY: the caller has the pages to itself, and meets the requirements of `System::decommit`.
        unsafe { self.system.decommit(pages) }
    }

    /// The page map must forget addresses before the system does, as another `mmap` may get them at once.
    fn disown(&self, pages: Pages) {
        self.map.set_owned(pages, false);
        self.map.clear_flag(pages, ChunkFlag::Watched);
        self.map.clear_flag(pages, ChunkFlag::Committed);
    }

    /// # Safety
    /// The pages are free and the caller's alone, and it forgets them on success.
    pub(crate) unsafe fn unmap(&self, pages: Pages) -> bool {
        self.disown(pages);
        // SAFETY: nothing uses the pages or their entries.
        let unmapped = unsafe {
            self.map.purge(pages, &self.system);
            self.system.unmap(pages)
        };
        match unmapped {
            true => self.mapped.sub(pages.bytes()),
            false => self.map.set_owned(pages, true),
        }
        unmapped
    }

    /// Grows a block to `bytes` with `mremap`, which moves its pages to a region of their own
    /// without copying.
    ///
    /// # Safety
    /// The caller owns these whole pages, has cleared their entries, and goes on with the new addresses.
    pub(crate) unsafe fn remap(&self, old: Pages, bytes: usize) -> Option<Pages> {
        let (map, system) = (&self.map, &self.system);
        // `mremap` works on one mapping, so the whole block must have the same huge-page advice. A
        // filled block is likely to fill as much again.
        let is_dense = self.huge_pages.are_allowed() && {
            let filled = old.bytes() / 100 * percent_touched(old, Touch::Written, system);
            bytes <= 2 * filled + policy::HUGE_ON_TRUST
        };
        huge::withdraw_from_ends(old, map, system);
        system.advise_huge(old, is_dense);
        self.disown(old);
        map.clear_flag(old, ChunkFlag::Huge);
        // SAFETY: the caller owns the pages, and takes the new addresses in their place.
        let new = map.cover_unknown(bytes, system, || unsafe { system.remap(old, bytes) });
        let pages = new.unwrap_or(old);
        map.set_owned(pages, true);
        map.set_flag(pages, ChunkFlag::Committed);
        map.set_flag(pages, ChunkFlag::Huge);
        self.mapped.shift(old.bytes(), pages.bytes());
        new
    }

    /// Notes an address that is not a block in use, for a caller that holds a lock and so cannot abort.
    #[cold]
    pub(crate) fn note_bad_block(&self, block: Block) {
        self.bad_block.set(block.0 | usize::from(block.0 == 0));
    }

    /// Stops the program if such an address has been noted. The background thread cannot say why,
    /// so it leaves that to the program's next slow call.
    #[inline]
    pub(crate) fn stop_at_bad_block(&self) {
        if self.bad_block.get() != 0 && !os::spawn::has_closed_files() {
            self.bad_pointer(Block(self.bad_block.swap(0)));
        }
    }

    /// Stops the program over a pointer that is not a block in use.
    #[cold]
    pub(crate) fn bad_pointer(&self, block: Block) -> ! {
        let fault = if self.map.piece(block).is_some() {
            "belongs to a separate heap"
        } else if self.map.owns(block.0) {
            "was freed already, or is not the start of a block"
        } else {
            "was not allocated by ndalloc, or was freed already"
        };
        os::fatal(format_args!(
            "invalid or double free: {:#x} {fault}",
            block.0
        ))
    }
}
