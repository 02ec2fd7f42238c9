//! One thread's cache, and what happens under its lock: refill, spill and theft.
//!
//! Always, for each class: the blocks are in `floor..top`, and the stack's `bottom` and `limit` are
//! what [`Locked::publish`] makes of the state.

use super::sizing::{LONGEST, Sizing};
use super::stack::{NO_BLOCKS, Slot, Stacks};
use crate::address::{Block, Pages};
use crate::class::{CLASSES, Class};
use crate::extent::Refusal;
use crate::os::{System, Thread};
use crate::span::{Shard, Source, Spans};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::gauge::AtomicUsize;
use crate::sync::{Cell, Guard, Lock, adopt_zeroed};
use std::ops::Range;
use std::ptr;

/// Where each class's array starts among a cache's slots, and at the end, how many there are.
const OFFSETS: [usize; CLASSES + 1] = {
    let mut offsets = [0; CLASSES + 1];
    let mut index = 0;
    while index < CLASSES {
        offsets[index + 1] = offsets[index] + LONGEST[index] as usize;
        index += 1;
    }
    offsets
};

type Slots = [Slot; OFFSETS[CLASSES]];

/// Which calls are sent down the slow path even though the stack could serve them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detour {
    None,
    /// The next allocation.
    Allocation,
    /// All of them, until further notice.
    #[cfg_attr(not(feature = "track"), expect(dead_code))]
    Everything,
}

pub(super) struct State {
    pub(super) owner: Thread,
    pub(super) detour: Detour,
    pub(super) sizing: Sizing,
    /// Slots at the start of each array whose blocks were stolen.
    floors: [u16; CLASSES],
    /// Which classes took the slow path since the last sweep.
    busy: [bool; CLASSES],
    /// Set when a theft was not possible.
    pub(super) flush_wanted: bool,
}

/// It has a mapping to itself, and is never unmapped: it waits for another thread instead.
#[repr(C)]
pub(crate) struct Cache {
    /// First, so that a pointer to these is a pointer to the cache.
    pub(crate) stacks: Stacks,
    /// How many calls its thread has under way in the heap. The layer above keeps this.
    pub(crate) calls_in_progress: crate::sync::AtomicUsize,
    pub(super) state: Lock<State>,
    shard: Shard,
    /// The next in the list of all caches.
    pub(super) next: Option<&'static Cache>,
    /// The next that has no thread. The registry's lock guards this.
    pub(super) next_idle: Cell<Option<&'static Cache>>,
    /// Each array is as long as it can ever need to be, and costs memory only as far as it is used.
    slots: Slots,
}

// SAFETY: the slots follow the protocol in `stack`, and `next_idle` has its lock.
unsafe impl Sync for Cache {}

impl Cache {
    #[inline(always)]
    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    pub(super) fn new(
        spans: &Spans<impl System>,
        next: Option<&'static Self>,
    ) -> Option<&'static Self> {
        let memory = spans.extents.space.system.map_records(size_of::<Self>())?;
        let cache = memory.first_block().as_ptr().cast::<Self>();
        // SAFETY: the mapping is new, zeroed, large enough and never unmapped; every field is written.
        let cache = unsafe {
            (&raw mut (*cache).stacks).write(Stacks::empty());
            (&raw mut (*cache).state).write(Lock::new(State {
                owner: Thread::NONE,
                detour: Detour::None,
                sizing: Sizing::new(),
                floors: [0; CLASSES],
                busy: [false; CLASSES],
                flush_wanted: false,
            }));
            (&raw mut (*cache).calls_in_progress).write(crate::sync::AtomicUsize::new(0));
            (&raw mut (*cache).shard).write(spans.assign_shard());
            (&raw mut (*cache).next).write(next);
            (&raw mut (*cache).next_idle).write(Cell::new(None));
            adopt_zeroed(&raw mut (*cache).slots, || {
                std::array::from_fn(|_| Cell::new(Block(0)))
            });
            &*cache
        };
        for class in Class::all() {
            cache.stacks.top[class.index()].store(cache.slot(class, 0), Relaxed);
        }
        Some(cache)
    }

    fn slot(&self, class: Class, index: usize) -> *mut Slot {
        self.slots
            .as_ptr()
            .wrapping_add(OFFSETS[class.index()] + index)
            .cast_mut()
    }

    pub(super) fn slots(&self, class: Class, range: Range<usize>) -> &[Slot] {
        &self.slots[OFFSETS[class.index()]..][range]
    }

    pub(super) fn slot_memory(&self) -> Pages {
        Pages::at(self.slots.as_ptr().addr(), size_of::<Slots>())
    }
}

/// A cache whose lock is held. Dropping it reports any change of capacity to `granted`.
pub(super) struct Locked<'a, S> {
    pub(super) cache: &'a Cache,
    pub(super) state: Guard<'a, State>,
    pub(super) spans: &'a Spans<S>,
    granted: &'a AtomicUsize,
    granted_before: usize,
}

impl<S> Drop for Locked<'_, S> {
    fn drop(&mut self) {
        let change = self
            .state
            .sizing
            .granted()
            .wrapping_sub(self.granted_before);
        if change != 0 {
            self.granted.fetch_add(change, Relaxed);
        }
    }
}

impl<'a, S: System> Locked<'a, S> {
    #[inline]
    pub(super) fn new(cache: &'a Cache, spans: &'a Spans<S>, granted: &'a AtomicUsize) -> Self {
        let state = cache.state.lock();
        let granted_before = state.sizing.granted();
        Self {
            cache,
            state,
            spans,
            granted,
            granted_before,
        }
    }

    /// The slots that hold blocks. Unless the caller is the owner, that may be changing.
    pub(super) fn blocks(&self, class: Class) -> Range<usize> {
        let floor = self.state.floors[class.index()].into();
        // Pairs with the owner's `Release`, which follows its writes to the slots below.
        let top = self.cache.stacks.top[class.index()].load(Acquire);
        // Half-way through a pop that misses, `top` is below the floor.
        let bytes = top
            .addr()
            .saturating_sub(self.cache.slot(class, floor).addr());
        floor..floor + bytes / size_of::<Slot>()
    }

    /// Lets the fast path see a class's floor and capacity.
    fn publish(&self, class: Class) {
        let (cache, state) = (self.cache, &self.state);
        let bottom = match state.detour {
            Detour::None if !state.flush_wanted => {
                cache.slot(class, state.floors[class.index()].into())
            }
            _ => NO_BLOCKS,
        };
        let limit = match state.detour {
            Detour::Everything => ptr::null_mut(),
            _ => cache.slot(class, state.sizing.capacity(class)),
        };
        // The owner needs nothing of ours to use a slot that it wrote itself.
        cache.stacks.bottom[class.index()].store(bottom, Relaxed);
        cache.stacks.limit[class.index()].store(limit, Relaxed);
    }

    pub(super) fn set_detour(&mut self, detour: Detour) {
        if std::mem::replace(&mut self.state.detour, detour) != detour {
            Class::all().for_each(|class| self.publish(class));
        }
    }

    /// Takes the blocks of idle classes, or of all if `everything`, from under a running or sleeping
    /// owner. The result is the bytes of the spans that this emptied.
    pub(super) fn steal(&mut self, everything: bool) -> usize {
        // Claim the blocks first and look afterwards, as `Stacks::pop` does from its side.
        let mut claims = [const { 0..0 }; CLASSES];
        for class in Class::all() {
            if !std::mem::take(&mut self.state.busy[class.index()]) || everything {
                let claim = self.blocks(class);
                // With no capacity, the owner's next free is a slow path, and can wake the helper.
                self.state.sizing.set(class, 0);
                self.state.floors[class.index()] = claim.end as u16;
                self.publish(class);
                claims[class.index()] = claim;
            }
        }
        if claims.iter().all(Range::is_empty) {
            return 0;
        }
        let fenced = self.spans.extents.space.system.fence_all_threads();
        self.state.flush_wanted |= !fenced;

        let mut emptied = 0;
        for class in Class::all().filter(|class| !claims[class.index()].is_empty()) {
            let claim = &claims[class.index()];
            self.state.floors[class.index()] = claim.start as u16;
            if fenced {
                let loot = claim.start..claim.end.min(self.blocks(class).end);
                self.state.floors[class.index()] = loot.end as u16;
                // SAFETY: the owner had not popped these before the fence, and cannot after it.
                emptied += unsafe {
                    self.spans
                        .spill(class, self.cache.slots(class, loot), Source::Sweep)
                };
            }
            self.publish(class);
        }
        emptied
    }
}

/// What only the cache's owner may do, or anyone while it has none: these move `top`.
impl<S: System> Locked<'_, S> {
    /// Spills all but the newest `keep` blocks, and moves those to the start of the array. The result
    /// is how many there are, and the bytes of the spans that this emptied.
    ///
    /// # Safety
    /// No other thread is using the cache's stacks.
    unsafe fn settle(&mut self, class: Class, keep: usize, source: Source) -> (usize, usize) {
        let blocks = self.blocks(class);
        let kept = blocks.len().min(keep);
        let first_kept = blocks.end - kept;
        let slots = self.cache.slots(class, 0..blocks.end);
        // SAFETY: these blocks are the cache's, and are forgotten below.
        let emptied = unsafe {
            self.spans
                .spill(class, &slots[blocks.start..first_kept], source)
        };
        if first_kept > 0 {
            slots
                .iter()
                .zip(&slots[first_kept..])
                .for_each(|(to, from)| to.set(from.get()));
        }
        self.state.floors[class.index()] = 0;
        self.set_top(class, kept);
        self.publish(class);
        (kept, emptied)
    }

    fn set_top(&self, class: Class, index: usize) {
        self.cache.stacks.top[class.index()].store(self.cache.slot(class, index), Release);
    }

    /// Mends a cache whose owner was caught by a fork half-way through a pop that would have missed.
    pub(super) fn undo_missed_pop(&self) {
        Class::all().for_each(|class| self.set_top(class, self.blocks(class).end));
    }

    /// Empties every stack. The result is the bytes of the spans that this emptied.
    ///
    /// # Safety
    /// As for [`Locked::settle`].
    pub(super) unsafe fn flush(&mut self, source: Source) -> usize {
        self.state.flush_wanted = false;
        let flush = |class| {
            self.state.sizing.set(class, 0);
            // SAFETY: the caller's promise.
            unsafe { self.settle(class, 0, source).1 }
        };
        Class::all().map(flush).sum()
    }

    /// Answers a miss with a longer stack, at the cost of others if need be.
    ///
    /// # Safety
    /// As for [`Locked::settle`].
    unsafe fn grow(&mut self, class: Class) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.state.flush_wanted {
                self.flush(Source::Sweep);
            }
            self.state.busy[class.index()] = true;
            self.state.sizing.grow(class);
            while let Some(victim) = self.state.sizing.shrink_another(class) {
                self.settle(victim, self.state.sizing.capacity(victim), Source::Program);
            }
        }
    }

    /// # Safety
    /// The caller owns the cache.
    #[inline]
    pub(super) unsafe fn allocate(&mut self, class: Class) -> Result<Block, Refusal> {
        if self.state.detour == Detour::Allocation {
            self.set_detour(Detour::None);
        }
        let mut blocks = self.blocks(class);
        if blocks.is_empty() || self.state.flush_wanted {
            // SAFETY: the caller's promise.
            unsafe {
                self.grow(class);
                self.settle(class, 0, Source::Program);
            }
            let slots = self
                .cache
                .slots(class, 0..self.state.sizing.next_level(class, true));
            blocks = 0..self.spans.refill(self.cache.shard, class, slots)?;
        }
        let top = blocks.end - 1;
        self.set_top(class, top);
        Ok(self.cache.slots(class, top..blocks.end)[0].get())
    }

    /// # Safety
    /// The caller owns the cache, and gives up the block, which is of this class.
    #[inline]
    pub(super) unsafe fn free(&mut self, class: Class, block: Block) {
        let mut top = self.blocks(class).end;
        if top >= self.state.sizing.capacity(class) {
            // SAFETY: the caller's promise.
            unsafe {
                self.grow(class);
                let capacity = self.state.sizing.capacity(class);
                let full = self.blocks(class).len() >= capacity;
                let keep = if full {
                    self.state.sizing.next_level(class, false)
                } else {
                    capacity
                };
                (top, _) = self.settle(class, keep, Source::Program);
            }
        }
        self.cache.slots(class, top..top + 1)[0].set(block);
        self.set_top(class, top + 1);
    }
}
