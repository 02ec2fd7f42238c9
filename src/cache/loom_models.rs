//! Loom models of a separate heap's cache, whose owner replaces its slots while another thread drains
//! it. `heap::loom_models` has those of the process's heap.

use super::{ALL_SLOTS, Budget, Cache, CacheBackend, Request, Requests, SHORT_SLOTS, Slot};
use crate::address::Block;
use crate::class::Class;
use crate::extent::Age;
use crate::sync::Ordering::SeqCst;
use crate::sync::{explore, fence};
use loom::thread::{Builder, JoinHandle};
use std::ptr::NonNull;
use std::sync::Mutex;

/// Its own state is hidden from loom, so that it adds no ordering.
struct Heap {
    free: Mutex<Vec<Block>>,
    budget: Budget,
    requests: Requests,
    memory: Mutex<Vec<Vec<[u128; 8]>>>,
}

impl CacheBackend for &Heap {
    fn refill(&self, _: Class, slots: &[Slot]) -> usize {
        let free = &mut *self.free.lock().unwrap();
        let blocks = free.split_off(free.len().saturating_sub(slots.len()));
        let pairs = slots.iter().zip(blocks);
        pairs.map(|(slot, block)| slot.set(block)).count()
    }

    unsafe fn flush(&self, _: Class, blocks: &[Slot], _: Age) {
        let blocks: Vec<_> = blocks.iter().map(Slot::get).collect();
        self.free.lock().unwrap().extend(blocks);
    }

    fn note_bad_block(&self, _: Block) {
        panic!("a block is in two places");
    }

    fn budget(&self) -> &Budget {
        &self.budget
    }
}

impl Heap {
    fn zeroed<T>(&self, count: usize) -> NonNull<[T]> {
        let mut memory = vec![[0; 8]; count * size_of::<T>() / 128 + 1];
        let first = NonNull::new(memory.as_mut_ptr()).unwrap().cast();
        self.memory.lock().unwrap().push(memory);
        NonNull::slice_from_raw_parts(first, count)
    }
}

/// Loom's own threads have too little stack for a cache.
fn spawn(body: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}

/// One thread fences and drains. The request is its own, or else a third thread's.
fn beside_the_owner(another_asks: bool) {
    let (class, all) = (Class::of(8, 8).unwrap(), Vec::from_iter((1..=4).map(Block)));
    let owner = Box::into_raw(Box::new(Heap {
        free: Mutex::new(all.clone()),
        budget: Budget::new(),
        requests: Requests::new(),
        memory: Mutex::default(),
    }));
    // SAFETY: the heap outlives the threads. This one owns the cache, the other fences before it
    // drains, and each block that is freed was allocated.
    unsafe {
        let (heap, place) = (&*owner, (*owner).zeroed::<Cache<()>>(1).cast());
        Cache::build(place, (), heap.zeroed(SHORT_SLOTS));
        let cache: &'static Cache<()> = place.as_ref();
        let room = cache.note_miss().0;
        let refill = || cache.lock(heap).allocate(class, room);
        let allocate = || cache.stacks().pop(class).or_else(refill).unwrap();
        let free = |block| {
            if !cache.stacks().push(class, block) {
                cache.lock(heap).free(class, block, Some(room));
            }
        };
        free(allocate());

        let ask = move || _ = cache.lock(heap).ask(Request::FlushAll, &heap.requests);
        let asker = another_asks.then(|| spawn(ask));
        let sweeper = spawn(move || {
            (!another_asks).then(ask);
            let last = heap.requests.last();
            fence(SeqCst);
            if let Some(mut locked) = Some(cache.lock(heap)).filter(|one| one.is_waiting(last)) {
                locked.drain(true);
            }
        });
        free(allocate());
        if !another_asks {
            cache.lock(heap).replace_slots(heap.zeroed(ALL_SLOTS));
        }
        let mut found = vec![allocate()];
        (asker.into_iter().chain([sweeper])).for_each(|other| other.join().unwrap());
        cache.lock(heap).answer(Request::FlushAll, Age::Old);
        found.append(&mut heap.free.lock().unwrap());
        found.sort();
        assert_eq!((found, heap.budget.granted()), (all, 0));
        drop(Box::from_raw(owner));
    }
}

#[test]
fn a_drain_beside_the_owner_leaves_each_block_in_one_place() {
    explore(2, || spawn(|| beside_the_owner(false)).join().unwrap());
}

#[test]
fn a_fence_serves_only_the_requests_that_came_before_it() {
    explore(2, || spawn(|| beside_the_owner(true)).join().unwrap());
}
