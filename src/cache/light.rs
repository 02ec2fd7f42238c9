//! A thread's cache for one separate heap. There may be thousands, so it has only small classes, and a stack
//! gets its array, and then a longer one, only as it misses.
//!
//! The fast path uses the same [`Stacks`] as the process's heap. Another thread drains them in the
//! same way too: it [stops](LightCache::stop) every pop, fences all threads, and takes the blocks.
//! If the owner takes a slow path before that, it flushes all the blocks itself.

use super::stack::{NO_BLOCKS, Slot, Stacks};
use crate::address::Block;
use crate::class::{CLASSES, Class, SMALL_CLASSES, per_class};
use crate::policy::{MISSES_BEFORE_HEAP_STACK, STACK_BYTES};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, Cell, Counter, Lock, MODEL, Recover, constructor};
use std::ptr::{self, NonNull};
use std::slice;

const SHORTEST: usize = if MODEL { 2 } else { 8 };

/// An array lasts as long as its heap, so none takes more than a page.
const LONGEST: [u16; CLASSES] = per_class!(0, |size| match STACK_BYTES / size {
    ..SHORTEST => SHORTEST,
    blocks @ SHORTEST..512 => blocks,
    _ => 512,
} as u16);

/// The heap behind a cache.
pub(crate) trait Depot {
    /// Puts free blocks at the start of `slots`, and says how many. It is called under the cache's lock.
    fn refill(&self, class: Class, slots: &[Cell<Block>]) -> usize;

    /// It is called under the cache's lock.
    ///
    /// # Safety
    /// The caller gives the blocks up.
    unsafe fn flush(&self, class: Class, blocks: &[Cell<Block>]);

    /// The sum of all caches' capacities, in bytes.
    fn granted(&self) -> &Counter;

    fn new_array(&self, length: usize) -> Option<NonNull<[Cell<Block>]>>;

    /// # Safety
    /// It came from [`Depot::new_array`], and is not used again.
    unsafe fn free_array(&self, array: NonNull<[Cell<Block>]>);
}

/// The sequence number of the last stop of any cache. It lets one fence serve the stops of many caches.
///
/// It is incremented with `Release`. So if a thread reads it with `Acquire` and then fences, every
/// stop up to that number was made before the fence.
pub(crate) struct Stops(AtomicUsize);

/// Records that every thread has passed a fence since stop number `last_stop`. `is_done` is false
/// if the system refused the fence.
#[derive(Clone, Copy)]
pub(crate) struct Fence {
    last_stop: usize,
    is_done: bool,
}

impl Stops {
    constructor! {
        pub(crate) fn new() -> Self {
            Self(AtomicUsize::new(0))
        }
    }

    /// # Safety
    /// If `fence_all_threads` gives true, every other thread of the process passed a fence during it.
    pub(crate) unsafe fn fence(&self, fence_all_threads: impl FnOnce() -> bool) -> Fence {
        let last_stop = self.0.load(Acquire);
        let is_done = fence_all_threads();
        Fence { last_stop, is_done }
    }
}

/// The blocks are in the slots from `floor` up to `top`.
#[derive(Clone, Copy)]
struct Stack {
    array: NonNull<Slot>,
    length: u16,
    /// The slots below this were drained.
    floor: u16,
    /// Whether the fast path may use the array. A drain closes the stack until its next miss.
    is_open: bool,
}

struct State {
    stacks: [Stack; SMALL_CLASSES],
    /// The sequence number of a pending stop. No pop succeeds while there is one. The number is
    /// taken after pops are stopped.
    stopped: Option<usize>,
}

/// The arrays and their blocks are leaked. If the owner has survived the fork, it goes on with them
/// until its next slow path.
impl Recover for State {
    fn recover(&mut self) {
        (self.stacks, self.stopped) = ([Stack::NONE; SMALL_CLASSES], Some(0));
    }
}

// SAFETY: the arrays belong to no thread.
unsafe impl Send for State {}

pub(crate) struct LightCache {
    stacks: Stacks,
    /// How often each class has missed, until its array is at its longest. Only the owner uses these.
    misses: [Cell<u8>; SMALL_CLASSES],
    state: Lock<State>,
}

// SAFETY: the slots follow the protocol in `stack`, and only the owner uses the cells.
unsafe impl Sync for LightCache {}

fn classes() -> impl Iterator<Item = Class> {
    Class::all().take(SMALL_CLASSES - 1)
}

impl Stack {
    const NONE: Self = Self {
        array: NonNull::dangling(),
        length: 0,
        floor: 0,
        is_open: false,
    };

    fn slots(&self) -> &[Slot] {
        // SAFETY: an array is freed only after it has been replaced under the cache's lock, and
        // whoever has `self` holds that lock or is the only user of the array.
        unsafe { slice::from_raw_parts(self.array.as_ptr(), self.length.into()) }
    }

    fn slot(&self, index: usize) -> *mut Slot {
        self.array.as_ptr().wrapping_add(index)
    }

    fn set_open(&mut self, is_open: bool, class: Class, depot: &impl Depot) {
        let bytes = |is_open| usize::from(is_open) * usize::from(self.length) * class.size();
        depot.granted().shift(bytes(self.is_open), bytes(is_open));
        self.is_open = is_open;
    }
}

impl LightCache {
    pub(crate) fn new() -> Self {
        let stacks = Stacks::empty();
        for class in classes() {
            stacks.top[class.index()].store(Stack::NONE.slot(0), Relaxed);
        }
        Self {
            stacks,
            misses: std::array::from_fn(|_| Cell::new(0)),
            state: Lock::new(State {
                stacks: [Stack::NONE; SMALL_CLASSES],
                stopped: None,
            }),
        }
    }

    #[inline(always)]
    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// The slots that hold blocks. Unless the caller is the owner, the end of the slice may be out of date.
    fn blocks<'a>(&self, class: Class, stack: &'a Stack) -> &'a [Slot] {
        // Pairs with the owner's `Release`, which follows its writes to the slots below.
        let top = self.stacks.top[class.index()].load(Acquire);
        // Half-way through a pop that misses, `top` is below the floor.
        let bytes = (top.addr()).saturating_sub(stack.slot(stack.floor.into()).addr());
        let slots = &stack.slots()[stack.floor.into()..];
        &slots[..slots.len().min(bytes / size_of::<Slot>())]
    }

    /// Updates the `bottom` and `limit` that the fast path reads.
    fn publish(&self, class: Class, stack: &Stack) {
        let (bottom, limit) = match stack.is_open {
            true => (
                stack.slot(stack.floor.into()),
                stack.slot(stack.length.into()),
            ),
            false => (NO_BLOCKS, ptr::null_mut()),
        };
        // `Relaxed` is enough: the owner reads only slots that it wrote itself.
        self.stacks.bottom[class.index()].store(bottom, Relaxed);
        self.stacks.limit[class.index()].store(limit, Relaxed);
    }

    /// The bytes of its blocks, and of its arrays.
    pub(crate) fn totals(&self) -> (usize, usize) {
        let state = self.state.lock();
        classes().fold((0, 0), |(blocks, arrays), class| {
            let stack = &state.stacks[class.index()];
            let bytes = self.blocks(class, stack).len() * class.size();
            (blocks + bytes, arrays + size_of_val(stack.slots()))
        })
    }

    /// Stops every pop, and then takes a sequence number. False if there is nothing to drain.
    pub(crate) fn stop(&self, stops: &Stops) -> bool {
        let mut state = self.state.lock();
        let is_used = |class: Class| {
            let stack = &state.stacks[class.index()];
            stack.is_open || !self.blocks(class, stack).is_empty()
        };
        if state.stopped.is_none() && classes().any(is_used) {
            classes().for_each(|class| self.stacks.bottom[class.index()].store(NO_BLOCKS, Relaxed));
            state.stopped = Some(stops.0.fetch_add(1, Release) + 1);
        }
        state.stopped.is_some()
    }

    /// If the stacks were stopped before `fence`, closes them and takes their blocks. If the system
    /// refused the fence, the blocks stay until the owner flushes them.
    ///
    /// # Safety
    /// The fence is of the same [`Stops`] as every stop of this cache.
    pub(crate) unsafe fn drain(&self, fence: Fence, depot: &impl Depot) {
        let mut state = self.state.lock();
        if state.stopped.is_none_or(|number| number > fence.last_stop) {
            return;
        }
        for class in classes() {
            let stack = &mut state.stacks[class.index()];
            let blocks = self.blocks(class, stack);
            if fence.is_done && !blocks.is_empty() {
                // SAFETY: a pop before the fence has lowered the `top` that we read, and one after it misses.
                unsafe { depot.flush(class, blocks) };
                stack.floor += blocks.len() as u16;
            }
            stack.set_open(false, class, depot);
            self.publish(class, stack);
        }
        state.stopped = state.stopped.filter(|_| !fence.is_done);
    }

    /// # Safety
    /// The cache is not used again.
    pub(crate) unsafe fn free_arrays(&self, depot: &impl Depot) {
        let stacks = self.state.lock().stacks;
        for stack in stacks.iter().filter(|stack| stack.length > 0) {
            // SAFETY: it came from the depot, and nothing uses the stack again.
            unsafe { depot.free_array(stack.slots().into()) };
        }
    }
}

/// The methods that move `top`, which only the cache's owner may do.
impl LightCache {
    /// Flushes all but the newest `keep` blocks, moves those to the start of `to`'s array, and
    /// returns how many were kept.
    ///
    /// # Safety
    /// The caller owns the cache, the class is small, and the caller then calls
    /// [`LightCache::set_top`] for `to`.
    unsafe fn flush(
        &self,
        class: Class,
        [from, to]: [&Stack; 2],
        keep: usize,
        depot: &impl Depot,
    ) -> usize {
        let blocks = self.blocks(class, from);
        let (old, kept) = blocks.split_at(blocks.len().saturating_sub(keep));
        if !old.is_empty() {
            // SAFETY: only this thread pops, and it resets `top` before its next pop.
            unsafe { depot.flush(class, old) };
        }
        (to.slots().iter().zip(kept)).for_each(|(to, from)| to.set(from.get()));
        kept.len()
    }

    /// Records that the blocks are the first `count` of the array.
    fn set_top(&self, class: Class, stack: &mut Stack, count: usize) {
        stack.floor = 0;
        self.stacks.top[class.index()].store(stack.slot(count), Release);
        self.publish(class, stack);
    }

    /// # Safety
    /// The caller owns the cache.
    unsafe fn flush_all_locked(&self, state: &mut State, depot: &impl Depot) {
        for class in classes() {
            let stack = &mut state.stacks[class.index()];
            // SAFETY: the caller is the owner.
            unsafe { self.flush(class, [stack, stack], 0, depot) };
            stack.set_open(false, class, depot);
            self.set_top(class, stack, 0);
            if stack.length == 0 {
                self.misses[class.index()].set(0);
            }
        }
        state.stopped = None;
    }

    /// # Safety
    /// The caller owns the cache.
    pub(crate) unsafe fn flush_all(&self, depot: &impl Depot) {
        // SAFETY: the caller is the owner.
        unsafe { self.flush_all_locked(&mut self.state.lock(), depot) };
    }

    /// Counts a miss, which may give the stack an array four times as long. No lock is held while
    /// the depot allocates or frees an array.
    ///
    /// # Safety
    /// The caller owns the cache, and the class is small.
    pub(crate) unsafe fn note_miss(&self, class: Class, depot: &impl Depot) {
        let length_after =
            |misses: u8| match misses.checked_sub(if MODEL { 1 } else { MISSES_BEFORE_HEAP_STACK })
            {
                Some(steps) => (SHORTEST << (2 * steps)).min(LONGEST[class.index()].into()),
                None => 0,
            };
        let misses = &self.misses[class.index()];
        if length_after(misses.get()) == LONGEST[class.index()].into() {
            return;
        }
        misses.set(misses.get() + 1);
        let length = length_after(misses.get());
        let Some(array) = (length > 0).then(|| depot.new_array(length)).flatten() else {
            return;
        };
        let mut state = self.state.lock();
        let stack = &mut state.stacks[class.index()];
        stack.set_open(false, class, depot);
        let new = Stack {
            array: array.cast(),
            length: length as u16,
            ..Stack::NONE
        };
        let old = std::mem::replace(stack, new);
        // SAFETY: the caller is the owner. Once the lock is dropped, nobody can reach the old array.
        unsafe {
            let count = self.flush(class, [&old, stack], usize::MAX, depot);
            self.set_top(class, stack, count);
            drop(state);
            if old.length > 0 {
                depot.free_array(old.slots().into());
            }
        }
    }

    /// Opens a stack for `change`, which says how many blocks it leaves at the start of the array.
    ///
    /// # Safety
    /// The caller owns the cache, and the class is small.
    unsafe fn change(
        &self,
        class: Class,
        depot: &impl Depot,
        change: impl FnOnce(&Stack) -> usize,
    ) {
        let mut state = self.state.lock();
        if state.stopped.is_some() {
            // SAFETY: the caller is the owner.
            unsafe { self.flush_all_locked(&mut state, depot) };
        }
        let stack = &mut state.stacks[class.index()];
        stack.set_open(stack.length > 0, class, depot);
        let count = change(stack);
        self.set_top(class, stack, count);
    }

    /// A block from the stack, which is first refilled if it is empty. With `wants_block` false, it is only
    /// refilled.
    ///
    /// # Safety
    /// The caller owns the cache, and the class is small.
    pub(crate) unsafe fn allocate(
        &self,
        class: Class,
        wants_block: bool,
        depot: &impl Depot,
    ) -> Option<Block> {
        let mut block = None;
        let take = |stack: &Stack| {
            let single = [Cell::new(Block(0))];
            let slots = match stack.slots() {
                [] => &single[..wants_block.into()],
                slots => &slots[..slots.len() - slots.len() / 4],
            };
            // SAFETY: the caller is the owner, and `change` sets `top`.
            let count = match unsafe { self.flush(class, [stack, stack], slots.len(), depot) } {
                0 if !slots.is_empty() => depot.refill(class, slots),
                count => count,
            };
            block = (wants_block && count > 0).then(|| slots[count - 1].get());
            count - usize::from(block.is_some())
        };
        // SAFETY: the caller is the owner.
        unsafe { self.change(class, depot, take) };
        block
    }

    /// # Safety
    /// The caller owns the cache, and gives up the block, which is of this small class.
    pub(crate) unsafe fn free(&self, class: Class, block: Block, depot: &impl Depot) {
        // SAFETY: the caller is the owner and gives up the block, and `change` sets `top`.
        unsafe {
            self.change(class, depot, |stack| {
                let (length, count) = (stack.slots().len(), self.blocks(class, stack).len());
                let keep = if count < length { count } else { length / 4 };
                let count = self.flush(class, [stack, stack], keep, depot);
                let Some(slot) = stack.slots().get(count) else {
                    depot.flush(class, &[Cell::new(block)]);
                    return 0;
                };
                slot.set(block);
                count + 1
            });
        }
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::*;
    use crate::sync::Ordering::SeqCst;
    use crate::sync::{explore, fence};
    use std::rc::Rc;
    use std::sync::Mutex;

    /// Its own state is hidden from loom, so that it adds no ordering.
    struct Blocks {
        free: Mutex<Vec<Block>>,
        granted: Counter,
    }

    impl Depot for Blocks {
        fn refill(&self, _: Class, slots: &[Slot]) -> usize {
            let free = &mut *self.free.lock().unwrap();
            let blocks = free.split_off(free.len().saturating_sub(slots.len()));
            let pairs = slots.iter().zip(blocks);
            pairs.map(|(slot, block)| slot.set(block)).count()
        }

        unsafe fn flush(&self, _: Class, blocks: &[Slot]) {
            let blocks: Vec<_> = blocks.iter().map(Cell::get).collect();
            self.free.lock().unwrap().extend(blocks);
        }

        fn granted(&self) -> &Counter {
            &self.granted
        }

        fn new_array(&self, length: usize) -> Option<NonNull<[Slot]>> {
            let slots: Box<[_]> = (0..length).map(|_| Cell::new(Block(0))).collect();
            NonNull::new(Box::into_raw(slots))
        }

        unsafe fn free_array(&self, array: NonNull<[Slot]>) {
            // SAFETY: it is a box from `new_array`.
            drop(unsafe { Box::from_raw(array.as_ptr()) });
        }
    }

    #[test]
    fn a_drain_beside_the_owner_leaves_each_block_in_one_place() {
        beside_the_owner(3, false);
    }

    #[test]
    fn a_fence_serves_only_the_stops_that_came_before_it() {
        beside_the_owner(2, true);
    }

    /// One thread fences and drains. The stop is its own, or else a third thread's.
    fn beside_the_owner(preemptions: usize, another_stops: bool) {
        explore(preemptions, move || {
            let class = Class::of(8, 8).unwrap();
            let all: Vec<_> = (1..=4).map(Block).collect();
            let depot = Rc::new(Blocks {
                free: Mutex::new(all.clone()),
                granted: Counter::new(),
            });
            let cache = Rc::new(LightCache::new());
            // SAFETY: this thread is the owner, the other fences before it drains, and each block that is
            // freed was allocated.
            unsafe {
                cache.note_miss(class, &*depot);
                cache.allocate(class, false, &*depot);
                let stops = Rc::new(Stops::new());
                let stopper = another_stops.then(|| {
                    let (cache, stops) = (cache.clone(), stops.clone());
                    loom::thread::spawn(move || assert!(cache.stop(&stops)))
                });
                let sweeper = loom::thread::spawn({
                    let (cache, depot) = (cache.clone(), depot.clone());
                    move || {
                        assert!(another_stops || cache.stop(&stops));
                        let fence = stops.fence(|| (fence(SeqCst), true).1);
                        cache.drain(fence, &*depot);
                    }
                });
                let allocate = || {
                    let block = cache.stacks().pop(class).or_else(|| {
                        cache.note_miss(class, &*depot);
                        cache.allocate(class, true, &*depot)
                    });
                    block.unwrap()
                };
                let first = allocate();
                if !cache.stacks().push(class, first) {
                    cache.free(class, first, &*depot);
                }
                let mut found = vec![allocate()];
                (stopper.into_iter().chain([sweeper])).for_each(|other| other.join().unwrap());
                cache.flush_all(&*depot);
                cache.free_arrays(&*depot);
                found.append(&mut depot.free.lock().unwrap());
                found.sort();
                assert_eq!((found, depot.granted.get()), (all, 0));
            }
        });
    }
}
