//! One thread's cache for one heap: its stacks, their slots, and the state that its lock guards.

use super::growth::Growth;
use super::pace::PaceMeter;
use super::sizing::{LONGEST, SHORT, Sizing};
use super::stack::{Slot, Stacks};
use super::tally::{Tally, ThreadStats};
use crate::address::Block;
use crate::arena::Arena;
use crate::class::{CLASSES, Class};
use crate::os::Thread;
use crate::sync::Ordering::{Relaxed, Release};
use crate::sync::{Cell, Lock, MODEL, Recover, adopt_zeroed, order_writes};
use std::ops::Range;
use std::ptr::NonNull;

/// A spare slot lies below each array, because popping a stack's last block prefetches the address in the
/// slot below. The spare slot holds the cache's own address. A stale one could be a block that another thread
/// is writing to, and null would cost a walk of the page tables.
const GAP: usize = 1;

/// Each class has a short array in a cache's slots, and may have a long one too. This table gives
/// the first slot of each long array. Its last entry is the total number of slots.
const LONG_ARRAYS: [u16; CLASSES + 1] = {
    let mut starts = [short_array(CLASSES) as u16; CLASSES + 1];
    let mut index = 0;
    while index < CLASSES {
        let is_needed = LONGEST[index] as usize > SHORT;
        let length = if is_needed {
            LONGEST[index] + GAP as u16
        } else {
            0
        };
        starts[index + 1] = starts[index] + length;
        index += 1;
    }
    starts
};

const fn short_array(class_index: usize) -> usize {
    class_index * (SHORT + GAP)
}

/// How many slots hold the short arrays, and how many hold the long ones too.
pub(crate) const SHORT_SLOTS: usize = short_array(CLASSES);
pub(crate) const ALL_SLOTS: usize = LONG_ARRAYS[CLASSES] as usize;

/// The slots of a cache that has no stacks yet, or has lost them with its thread.
pub(super) const NO_SLOTS: NonNull<[Slot]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

/// A floor that lies above every stack, for one whose blocks a fork has lost.
pub(super) const LOST: u16 = ALL_SLOTS as u16;

/// The first slot of the array that suits a capacity.
#[inline]
pub(super) fn array_for(class: Class, capacity: usize) -> usize {
    match capacity > SHORT {
        true => LONG_ARRAYS[class.index()].into(),
        false => short_array(class.index()),
    }
}

/// # Safety
/// The slots are writable. In a model, they are zeroed.
unsafe fn adopt(slots: NonNull<[Slot]>) -> NonNull<[Slot]> {
    for index in (0..slots.len()).take_while(|_| MODEL) {
        // SAFETY: the slot lies within them, and an empty one is all zeros.
        unsafe {
            adopt_zeroed(slots.cast::<Slot>().as_ptr().add(index), || {
                Cell::new(Block(0))
            })
        };
    }
    slots
}

/// Which calls take the slow path even though the stack could serve them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Forced {
    None,
    NextAllocation,
    /// Every allocation and every free, until this is changed.
    Everything,
}

/// What another thread asks of the owner, who answers at its next slow path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Request {
    ShrinkIdle,
    FlushAll,
}

pub(super) struct State {
    pub(super) owner: Thread,
    /// The [generation](crate::sync::generation) in which `owner` was set.
    pub(super) generation: u32,
    pub(super) forced: Forced,
    pub(super) sizing: Sizing,
    /// A pending request, and its sequence number. No pop succeeds while there is one. The number
    /// is taken after pops are stopped.
    pub(super) request: Option<(Request, usize)>,
    /// The value of `Usage::taken` when the owner last shrank its idle stacks to keep the peak down.
    pub(super) shrunk_at: usize,
    /// The last block that was freed straight to its arena, because its class had no stack.
    pub(super) last_uncached: Block,
    /// The first slot of each class's array. Only the owner moves a stack to its other array.
    pub(super) arrays: [u16; CLASSES],
    /// The lowest slot of each stack that may hold a block. A drain raises it past the blocks that it takes.
    pub(super) floors: [u16; CLASSES],
}

/// Some of the blocks may have been flushed already, so all are leaked. If the owner has survived the
/// fork, it goes on with the stacks as they were last published, until it sees the request.
impl Recover for State {
    fn recover(&mut self) {
        self.floors = [LOST; CLASSES];
        self.request = Some((Request::FlushAll, 0));
        self.sizing.recover();
    }
}

/// A cache of the process's heap is never unmapped. When its thread exits, it is kept for the next one, but
/// may lose its slots meanwhile. A cache of a separate heap has no arena, so `A` is `()`.
#[repr(C)]
pub(crate) struct Cache<A = &'static Arena> {
    arena: A,
    growth: Growth,
    tally: Tally,
    pub(super) pace: PaceMeter,
    pub(super) state: Lock<State>,
    /// The next in the list of all caches. The registry's lock guards writing this, and the next field.
    pub(super) next: Cell<Option<&'static Cache>>,
    /// The next in a list of caches that have no thread.
    pub(super) next_idle: Cell<Option<&'static Cache>>,
    /// They take memory only where they have been written. Only the owner replaces them, under the lock.
    slots: Cell<NonNull<[Slot]>>,
    stacks: Stacks,
}

// SAFETY: the slots follow the protocol in `stack`, and each other cell names who may use it.
unsafe impl<A> Sync for Cache<A> {}

impl Cache {
    #[inline]
    pub(crate) fn arena(&self) -> &'static Arena {
        self.arena
    }
}

impl<A> Cache<A> {
    /// Makes a cache with [`SHORT_SLOTS`], [`ALL_SLOTS`] or [`NO_SLOTS`].
    ///
    /// # Safety
    /// Both are writable, and the slots last as long as the cache uses them. The place is zeroed, and in a
    /// model so are the slots.
    pub(crate) unsafe fn build(place: NonNull<Self>, arena: A, slots: NonNull<[Slot]>) {
        let cache = place.as_ptr();
        let short_arrays = std::array::from_fn(|index| short_array(index) as u16);
        // SAFETY: the memory is zeroed and writable, and every field is written.
        let cache = unsafe {
            Stacks::make_empty(&raw mut (*cache).stacks);
            (&raw mut (*cache).arena).write(arena);
            (&raw mut (*cache).growth).write(Growth::new());
            (&raw mut (*cache).tally).write(Tally::new());
            (&raw mut (*cache).pace).write(PaceMeter::new());
            (&raw mut (*cache).state).write(Lock::new(State {
                owner: Thread::NONE,
                generation: 0,
                forced: Forced::None,
                sizing: Sizing::new(),
                request: None,
                shrunk_at: 0,
                last_uncached: Block(0),
                arrays: short_arrays,
                floors: short_arrays,
            }));
            (&raw mut (*cache).next).write(Cell::new(None));
            (&raw mut (*cache).next_idle).write(Cell::new(None));
            (&raw mut (*cache).slots).write(Cell::new(adopt(slots)));
            &*cache
        };
        Class::all().for_each(|class| cache.set_top(class, array_for(class, 0)));
    }

    /// Gives the cache new slots, and returns the old ones.
    ///
    /// # Safety
    /// As for [`Cache::build`]. The caller is the owner and holds the lock, no stack has any
    /// capacity or block, and the caller then publishes them.
    pub(super) unsafe fn replace_slots(&self, slots: NonNull<[Slot]>) -> NonNull<[Slot]> {
        // A signal handler may fork here. Its child must not pop, nor find the new length with the old address.
        Class::all().for_each(|class| self.stacks.stop(class));
        let old = (self.slots).replace(NonNull::slice_from_raw_parts(slots.cast(), 0));
        order_writes();
        // SAFETY: the slots are as `adopt` requires.
        self.slots.set(unsafe { adopt(slots) });
        for class in Class::all() {
            self.stacks.top[class.index()].store(self.slot(array_for(class, 0)), Release);
        }
        old
    }

    #[inline]
    pub(crate) fn all_slots(&self) -> NonNull<[Slot]> {
        self.slots.get()
    }

    /// The most blocks that the slots allow in one stack.
    #[inline]
    pub(super) fn longest_stack(&self) -> usize {
        match self.all_slots().len() {
            ALL_SLOTS => usize::MAX,
            0 => 0,
            _ => SHORT,
        }
    }

    #[inline]
    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    #[inline]
    pub(crate) fn growth(&self) -> &Growth {
        &self.growth
    }

    #[inline]
    pub(super) fn slot(&self, index: usize) -> *mut Slot {
        self.all_slots().cast::<Slot>().as_ptr().wrapping_add(index)
    }

    #[inline]
    pub(super) fn slots(&self, range: Range<usize>) -> &[Slot] {
        // SAFETY: the slots last until they are replaced, under the lock that the caller holds.
        (unsafe { self.all_slots().as_ref() }.get(range)).unwrap_or_default()
    }

    /// Fills the [`GAP`] below the array that starts at `array`. Only the owner may call this, or any
    /// thread while the cache has no owner.
    #[inline]
    pub(super) fn fill_gap_below(&self, array: usize) {
        self.slots(array - GAP..array)[0].set(Block(std::ptr::from_ref(self).addr()));
    }

    /// Only the owner may call this, or any thread while the cache has no owner.
    #[inline]
    pub(super) fn set_top(&self, class: Class, index: usize) {
        (self.tally).settle(class, self.stacks.take_pops(class), self.top(class), index);
        self.stacks.top[class.index()].store(self.slot(index), Release);
    }

    #[inline]
    fn top(&self, class: Class) -> usize {
        let top = self.stacks.top[class.index()].load(Relaxed);
        top.addr().saturating_sub(self.slot(0).addr()) / size_of::<Slot>()
    }

    /// Counts what a slow path has allocated and freed. Only the owner may call this.
    #[inline]
    pub(crate) fn count(&self, allocated: usize, freed: usize) {
        self.tally.add(allocated as u64, freed as u64);
    }

    /// Only the owner may call this. It takes no lock.
    pub(crate) fn thread_stats(&self) -> ThreadStats {
        for class in Class::all() {
            let top = self.top(class);
            (self.tally).settle(class, self.stacks.take_pops(class), top, top);
        }
        self.tally.get()
    }

    /// Resets the thread's statistics, for a new owner.
    pub(super) fn forget_counts(&self) {
        self.thread_stats();
        self.tally.clear();
    }
}
