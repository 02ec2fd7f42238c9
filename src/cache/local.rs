//! One thread's cache, and what happens under its lock: refill, flush and drain.
//!
//! Always, for each class: the blocks are in the slots from its floor up to `top`, and the stack's `bottom`
//! and `limit` are what [`Locked::publish`] makes of the state. No system call is made under the lock.

use super::growth::Growth;
use super::sizing::{Budget, LONGEST, Pace, Room, SHORT, Sizing};
use super::stack::{NO_BLOCKS, Slot, Stacks};
use crate::address::{Block, Pages};
use crate::arena::{Arena, Arenas};
use crate::class::{CLASSES, Class};
use crate::extent::Age;
use crate::os::{System, Thread};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, Cell, Guard, Lock, adopt_zeroed};
use std::ops::Range;
use std::ptr;

/// Each class has a short array among a cache's slots, and then a long one. This is where each long one
/// starts, and at the end, how many slots there are.
const LONG_ARRAYS: [u16; CLASSES + 1] = {
    let mut starts = [(CLASSES * SHORT) as u16; CLASSES + 1];
    let mut index = 0;
    while index < CLASSES {
        let is_needed = LONGEST[index] as usize > SHORT;
        starts[index + 1] = starts[index] + if is_needed { LONGEST[index] } else { 0 };
        index += 1;
    }
    starts
};

type Slots = [Slot; LONG_ARRAYS[CLASSES] as usize];

/// The first slot of the array that suits a capacity.
#[inline]
fn array_for(class: Class, capacity: usize) -> usize {
    match capacity > SHORT {
        true => LONG_ARRAYS[class.index()].into(),
        false => class.index() * SHORT,
    }
}

/// Which calls take the slow path even though the stack could serve them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Forced {
    None,
    NextAllocation,
    /// All of them, until further notice.
    Everything,
}

/// What another thread asks of the owner, who answers at its next slow path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Request {
    ShrinkIdle,
    FlushAll,
}

pub(super) struct State {
    pub(super) owner: Thread,
    pub(super) forced: Forced,
    pub(super) sizing: Sizing,
    /// While there is a request, no pop succeeds. With it goes the number that it drew once that was so.
    pub(super) request: Option<(Request, usize)>,
    /// How much the heap had taken when the owner last shrank its idle stacks for the peak's sake.
    pub(super) shrunk_at: usize,
    /// The first slot of each class's array. Only the owner moves a stack to its other array.
    arrays: [u16; CLASSES],
    /// The slots below these were drained.
    floors: [u16; CLASSES],
}

/// It has a mapping to itself, and is never unmapped: it waits for another thread instead.
#[repr(C)]
pub(crate) struct Cache {
    /// First, so that a pointer to these is a pointer to the cache.
    stacks: Stacks,
    /// For the layer above, which must know who is inside the heap when the process forks.
    pub(crate) calls_in_progress: AtomicUsize,
    arena: &'static Arena,
    growth: Growth,
    pub(super) pace: Pace,
    pub(super) state: Lock<State>,
    /// The next in the list of all caches. The registry's lock guards writing this, and the next field.
    pub(super) next: Cell<Option<&'static Cache>>,
    /// The next that has no thread.
    pub(super) next_idle: Cell<Option<&'static Cache>>,
    /// They cost memory only as far as they are used.
    slots: Slots,
}

// SAFETY: the slots follow the protocol in `stack`, and each other cell names who may use it.
unsafe impl Sync for Cache {}

impl Cache {
    pub(super) fn new(arena: &'static Arena, system: &impl System) -> Option<&'static Self> {
        let memory = system.map_metadata(size_of::<Self>())?;
        let cache = memory.first_block().as_ptr().cast::<Self>();
        let short_arrays = std::array::from_fn(|index| (index * SHORT) as u16);
        // SAFETY: the mapping is new, zeroed, large enough and never unmapped; every field is written.
        let cache = unsafe {
            (&raw mut (*cache).stacks).write(Stacks::empty());
            (&raw mut (*cache).calls_in_progress).write(AtomicUsize::new(0));
            (&raw mut (*cache).arena).write(arena);
            (&raw mut (*cache).growth).write(Growth::new());
            (&raw mut (*cache).pace).write(Pace::new());
            (&raw mut (*cache).state).write(Lock::new(State {
                owner: Thread::NONE,
                forced: Forced::None,
                sizing: Sizing::new(),
                request: None,
                shrunk_at: 0,
                arrays: short_arrays,
                floors: short_arrays,
            }));
            (&raw mut (*cache).next).write(Cell::new(None));
            (&raw mut (*cache).next_idle).write(Cell::new(None));
            adopt_zeroed(&raw mut (*cache).slots, || {
                std::array::from_fn(|_| Cell::new(Block(0)))
            });
            &*cache
        };
        Class::all().for_each(|class| cache.set_top(class, array_for(class, 0)));
        Some(cache)
    }

    #[inline]
    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    #[inline]
    pub(crate) fn arena(&self) -> &'static Arena {
        self.arena
    }

    #[inline]
    pub(crate) fn growth(&self) -> &Growth {
        &self.growth
    }

    #[inline]
    pub(super) fn slot(&self, index: usize) -> *mut Slot {
        self.slots.as_ptr().wrapping_add(index).cast_mut()
    }

    #[inline]
    pub(super) fn slots(&self, range: Range<usize>) -> &[Slot] {
        &self.slots[range]
    }

    pub(super) fn slot_memory(&self) -> Pages {
        Pages::at(self.slots.as_ptr().addr(), size_of::<Slots>())
    }

    /// Only the owner may, or anyone while there is none.
    #[inline]
    fn set_top(&self, class: Class, index: usize) {
        self.stacks.top[class.index()].store(self.slot(index), Release);
    }
}

/// A cache whose lock is held.
pub(super) struct Locked<'a, S> {
    pub(super) cache: &'a Cache,
    pub(super) state: Guard<'a, State>,
    pub(super) arenas: &'a Arenas<S>,
    pub(super) budget: &'a Budget,
}

impl<S: System> Locked<'_, S> {
    /// The slots that hold blocks. Unless the caller is the owner, that may be changing.
    #[inline]
    pub(super) fn blocks(&self, class: Class) -> Range<usize> {
        let floor = self.state.floors[class.index()].into();
        // Pairs with the owner's `Release`, which follows its writes to the slots below.
        let top = self.cache.stacks.top[class.index()].load(Acquire);
        // Half-way through a pop that misses, `top` is below the floor.
        let bytes = top.addr().saturating_sub(self.cache.slot(floor).addr());
        floor..floor + bytes / size_of::<Slot>()
    }

    /// The slots that the capacity allows.
    #[inline]
    pub(super) fn allowed_slots(&self, class: Class) -> Range<usize> {
        let start = self.state.arrays[class.index()].into();
        start..start + self.state.sizing.capacity(class)
    }

    pub(super) fn bytes(&self) -> usize {
        Class::all()
            .map(|class| self.blocks(class).len() * class.size())
            .sum()
    }

    /// Lets the fast path see a class's floor and capacity.
    #[inline]
    fn publish(&self, class: Class) {
        let (cache, state) = (self.cache, &self.state);
        let bottom = match (state.forced, state.request) {
            (Forced::None, None) => cache.slot(state.floors[class.index()].into()),
            _ => NO_BLOCKS,
        };
        let limit = match state.forced {
            Forced::Everything => ptr::null_mut(),
            _ => cache.slot(self.allowed_slots(class).end),
        };
        // The owner needs nothing of ours to use a slot that it wrote itself.
        cache.stacks.bottom[class.index()].store(bottom, Relaxed);
        cache.stacks.limit[class.index()].store(limit, Relaxed);
    }

    fn publish_all(&self) {
        Class::all().for_each(|class| self.publish(class));
    }

    pub(super) fn force(&mut self, forced: Forced) {
        if std::mem::replace(&mut self.state.forced, forced) != forced {
            self.publish_all();
        }
    }

    /// # Safety
    /// Nobody pops these blocks, and the caller takes them out of the stack.
    #[inline]
    unsafe fn give_back(&self, class: Class, blocks: &[Slot], age: Age) {
        // SAFETY: the blocks are the cache's, which gives them up.
        unsafe {
            match class.is_small() {
                _ if blocks.is_empty() => {}
                true => self.arenas.small().flush(class, blocks, age),
                false => self.arenas.large().flush(blocks, age),
            }
        }
    }

    /// Makes a request, which stops every pop. `number` is drawn after that.
    pub(super) fn ask(&mut self, request: Request, number: impl FnOnce() -> usize) {
        self.state.request = Some(match self.state.request {
            Some((earlier, number)) => (earlier.max(request), number),
            None => {
                self.state.request = Some((request, usize::MAX));
                self.publish_all();
                (request, number())
            }
        });
    }

    /// Takes away the capacity of an owner that has not answered a request, and with `is_fenced`, its
    /// blocks too. Otherwise it must flush them itself.
    ///
    /// # Safety
    /// If `is_fenced`, every thread has passed a fence since the request was made.
    pub(super) unsafe fn drain(&mut self, is_fenced: bool) {
        for class in Class::all() {
            // With no capacity, the owner's next free is a slow path, and can start a sweep.
            self.state.sizing.set(class, 0);
            if is_fenced {
                let blocks = self.blocks(class);
                self.state.floors[class.index()] = blocks.end as u16;
                // SAFETY: a pop before the fence has lowered the `top` that we read, and one after it
                // sees the request and misses.
                unsafe { self.give_back(class, self.cache.slots(blocks), Age::Old) };
            }
        }
        self.state.sizing.release_allowance(self.budget);
        let unanswered = self.state.request.filter(|_| !is_fenced);
        self.state.request = unanswered.map(|(_, number)| (Request::FlushAll, number));
        self.publish_all();
    }
}

/// What only the cache's owner may do, or anyone while it has none: these move `top`.
impl<S: System> Locked<'_, S> {
    /// Flushes all but the newest `keep` blocks, and moves those to the start of the array that suits the
    /// capacity. The result is their slots.
    ///
    /// # Safety
    /// No other thread is using the cache's stacks.
    #[inline]
    unsafe fn flush(&mut self, class: Class, keep: usize, age: Age) -> Range<usize> {
        let (blocks, capacity) = (self.blocks(class), self.state.sizing.capacity(class));
        let kept = blocks.len().min(keep).min(capacity);
        let (first_kept, start) = (blocks.end - kept, array_for(class, capacity));
        // SAFETY: only this thread pops, and the floor moves past these below.
        unsafe { self.give_back(class, self.cache.slots(blocks.start..first_kept), age) };
        if first_kept != start {
            let (from, to) = (first_kept..blocks.end, start..start + kept);
            let pairs = self.cache.slots(to).iter().zip(self.cache.slots(from));
            pairs.for_each(|(to, from)| to.set(from.get()));
        }
        self.state.arrays[class.index()] = start as u16;
        self.state.floors[class.index()] = start as u16;
        self.cache.set_top(class, start + kept);
        self.publish(class);
        start..start + kept
    }

    /// Mends a cache whose owner was caught by a fork half-way through a pop that would have missed.
    pub(super) fn undo_missed_pop(&self) {
        Class::all().for_each(|class| self.cache.set_top(class, self.blocks(class).end));
    }

    /// Does what is requested, and anything that was requested before.
    ///
    /// # Safety
    /// As for [`Locked::flush`].
    #[cold]
    pub(super) unsafe fn answer(&mut self, request: Request, age: Age) {
        let earlier = self.state.request.take();
        let everything =
            earlier.map_or(request, |(earlier, _)| earlier.max(request)) == Request::FlushAll;
        for class in Class::all() {
            if everything {
                self.state.sizing.set(class, 0);
            }
            if everything || self.state.sizing.shrink_if_idle(class) {
                // SAFETY: no other thread is using the stacks, as this function requires.
                unsafe { self.flush(class, usize::MAX, age) };
            } else if earlier.is_some() {
                self.publish(class);
            }
        }
        self.state.sizing.release_allowance(self.budget);
    }

    /// # Safety
    /// As for [`Locked::flush`].
    #[inline]
    unsafe fn answer_any_request(&mut self) {
        if let Some((request, _)) = self.state.request {
            // SAFETY: no other thread is using the stacks, as this function requires.
            unsafe { self.answer(request, Age::Young) };
        }
    }

    /// Answers a miss with a longer stack. The caller flushes
    /// that class next, which puts it in the array that it now needs.
    ///
    /// # Safety
    /// As for [`Locked::flush`].
    #[inline]
    unsafe fn grow(&mut self, class: Class, room: Room) {
        self.state.sizing.grow(class, self.budget, room);
        while let Some(victim) = self.state.sizing.shrink_next() {
            // SAFETY: no other thread is using the stacks, as this function requires.
            unsafe { self.flush(victim, usize::MAX, Age::Young) };
        }
    }

    /// A block from the stack, which is first refilled from memory that its arena has ready.
    ///
    /// # Safety
    /// The caller owns the cache.
    #[inline]
    pub(super) unsafe fn allocate(&mut self, class: Class, room: Room) -> Option<Block> {
        if self.state.forced == Forced::NextAllocation {
            self.force(Forced::None);
        }
        // SAFETY: the caller is the only thread that uses the stacks.
        let blocks = unsafe {
            self.answer_any_request();
            match self.blocks(class) {
                blocks if !blocks.is_empty() => blocks,
                _ => {
                    self.grow(class, room);
                    if self.state.sizing.capacity(class) == 0 {
                        // With no stack, a thread leaves the slots' memory untouched.
                        let slot = [Cell::new(Block(0))];
                        return (self.fill(class, self.cache.arena, &slot) > 0)
                            .then(|| slot[0].get());
                    }
                    let level = self.state.sizing.next_level(class, true);
                    self.refill(class, self.cache.arena, level.max(1))
                }
            }
        };
        let top = blocks.last()?;
        self.cache.set_top(class, top);
        Some(self.cache.slots(top..top + 1)[0].get())
    }

    /// Puts up to `count` blocks in a stack, in place of any that it has, and gives their slots.
    ///
    /// # Safety
    /// As for [`Locked::flush`]; and `count` is within the capacity.
    #[inline]
    unsafe fn refill(&mut self, class: Class, arena: &Arena, count: usize) -> Range<usize> {
        // SAFETY: no other thread is using the stacks, as this function requires.
        let start = unsafe { self.flush(class, 0, Age::Young) }.start;
        start..start + self.fill(class, arena, self.cache.slots(start..start + count))
    }

    #[inline]
    fn fill(&self, class: Class, arena: &Arena, slots: &[Slot]) -> usize {
        match class.is_small() {
            true => self.arenas.small().refill(arena, class, slots),
            false => self.arenas.large().refill(arena, class, slots),
        }
    }

    /// Fills an empty stack from `arena`, which has just been given a span.
    ///
    /// # Safety
    /// The caller owns the cache.
    pub(super) unsafe fn top_up(&mut self, class: Class, arena: &Arena) {
        let count = self.state.sizing.capacity(class) / 2;
        if count > 0 && self.blocks(class).is_empty() {
            // SAFETY: the caller is the only thread that uses the stacks.
            let blocks = unsafe { self.refill(class, arena, count) };
            self.cache.set_top(class, blocks.end);
        }
    }

    /// # Safety
    /// The caller owns the cache, and gives up the block, which is of this class.
    #[inline]
    pub(super) unsafe fn free(&mut self, class: Class, block: Block, room: Room) {
        // SAFETY: the caller is the only thread that uses the stacks.
        unsafe {
            self.answer_any_request();
            let mut top = self.blocks(class).end;
            if top >= self.allowed_slots(class).end {
                self.grow(class, room);
                let keep = match self.blocks(class).len() >= self.state.sizing.capacity(class) {
                    true => self.state.sizing.next_level(class, false),
                    false => usize::MAX,
                };
                top = self.flush(class, keep, Age::Young).end;
            }
            if top < self.allowed_slots(class).end {
                self.cache.slots(top..top + 1)[0].set(block);
                self.cache.set_top(class, top + 1);
            } else {
                self.give_back(class, &[Cell::new(block)], Age::Young);
            }
        }
    }
}
