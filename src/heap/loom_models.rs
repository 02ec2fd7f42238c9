//! Loom models of the heap that ships, with its geometry shrunk: two classes, stacks of two blocks and
//! spans of four. Block addresses are mere numbers here, which works as the heap never touches a block.

use super::{Caller, Heap};
use crate::address::{Block, PAGE, Pages};
use crate::class::Class;
use crate::os::{System, Thread};
use crate::settings::Setting;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, Cell, explore, fence};
use loom::thread::{self, JoinHandle};
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Duration;

/// Its own state is hidden from loom, so that it adds no ordering that the kernel would not.
#[derive(Default)]
struct Model {
    mapped: std::sync::atomic::AtomicUsize,
    records: Mutex<Vec<Vec<[u128; 4]>>>,
}

impl System for Model {
    fn page_size(&self) -> usize {
        PAGE
    }

    fn address_space_is_scarce(&self) -> bool {
        false
    }

    fn map(&self, bytes: usize) -> Option<Pages> {
        Some(Pages::at(
            PAGE + self.mapped.fetch_add(bytes, Relaxed),
            bytes,
        ))
    }

    fn map_records(&self, bytes: usize) -> Option<Pages> {
        let mut memory = vec![[0; 4]; bytes / 64 + 2];
        let start = memory.as_mut_ptr().expose_provenance().next_multiple_of(64);
        self.records.lock().unwrap().push(memory);
        Some(Pages::at(start, bytes))
    }

    unsafe fn unmap(&self, _: Pages) -> bool {
        true
    }

    unsafe fn remap(&self, _: Pages, _: usize) -> Option<Pages> {
        None
    }

    unsafe fn purge(&self, _: Pages) -> bool {
        true
    }

    fn advise_huge(&self, _: Pages, _: bool) -> bool {
        false
    }

    fn page_faults(&self) -> usize {
        0
    }

    fn fence_all_threads(&self) -> bool {
        fence(SeqCst);
        true
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn current_thread(&self) -> Thread {
        Thread::numbered(2)
    }

    fn is_gone(&self, _: Thread) -> bool {
        false
    }
}

/// Loom's own threads have too little stack for a heap.
fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new()
        .stack_size(1 << 16)
        .spawn(body)
        .unwrap()
}

/// Explores `model` on a new heap. It frees what it allocates, and then nothing may be left.
fn on_a_heap(preemptions: usize, model: fn(&'static Heap<Model>)) {
    let run = move || {
        let owner = Box::into_raw(Box::new(Heap::new(Model::default())));
        // SAFETY: every model joins its threads, so nothing uses the heap after it is freed below.
        let heap = unsafe { &*owner };
        heap.store(Setting::CacheLimit(None));
        heap.store(Setting::IdleTime(None));
        model(heap);
        heap.trim_for(None);
        assert_eq!(heap.extents().totals().held, 0, "a block is lost");
        // SAFETY: as above.
        drop(unsafe { Box::from_raw(owner) });
    };
    explore(preemptions, move || spawn(run).join().unwrap());
}

/// A thread with a cache, making its calls as `entry` does.
#[derive(Clone, Copy)]
struct Client(&'static Heap<Model>, &'static crate::cache::Cache);

impl Client {
    fn new(heap: &'static Heap<Model>) -> Self {
        Self(heap, heap.acquire_cache().unwrap())
    }

    fn caller(self) -> Caller {
        Some(self.1)
    }

    fn allocate(self) -> Block {
        // SAFETY: each model uses a client on one thread at a time.
        let fast = unsafe { self.1.stacks.pop(Class::of(16, 8).unwrap()) };
        // SAFETY: as above.
        fast.or_else(|| unsafe { self.0.allocate(self.caller(), 16, 8, false) })
            .unwrap()
    }

    /// A block that was handed out twice is freed twice, which stops the test.
    fn free(self, block: Block) {
        // SAFETY: as above, and the models give the block up.
        unsafe {
            if !self.1.stacks.push(self.0.page_map().class(block), block) {
                self.0.free(self.caller(), block);
            }
        }
    }

    fn free_all(self, blocks: impl IntoIterator<Item = Block>) {
        blocks.into_iter().for_each(|block| self.free(block));
    }

    /// One whose stack holds two blocks.
    fn with_full_stack(heap: &'static Heap<Model>) -> Self {
        let client = Self::new(heap);
        client.free_all([client.allocate(), client.allocate()]);
        client
    }
}

/// What a sweep does to the caches, without the long walk through the layers below.
fn sweep_caches(heap: &'static Heap<Model>) -> JoinHandle<usize> {
    // SAFETY: it claims to own no cache.
    spawn(move || unsafe { heap.caches.sweep(None, true) })
}

#[test]
fn spill_against_refill() {
    on_a_heap(3, |heap| {
        let (producer, consumer) = (Client::new(heap), Client::new(heap));
        let blocks = [(); 3].map(|()| producer.allocate());
        let spilling = spawn(move || {
            consumer.free_all(blocks);
            // SAFETY: the consumer makes no more calls.
            unsafe { heap.retire_cache(consumer.1) };
        });
        let [first, second] = [producer.allocate(), producer.allocate()];
        assert_ne!(first, second);
        spilling.join().unwrap();
        producer.free_all([first, second]);
    });
}

#[test]
fn sweep_against_an_owner_that_pops() {
    on_a_heap(3, |heap| {
        let owner = Client::with_full_stack(heap);
        let sweeping = sweep_caches(heap);
        let blocks = [owner.allocate(), owner.allocate()];
        sweeping.join().unwrap();
        assert_ne!(blocks[0], blocks[1]);
        assert_eq!(heap.stats().live_bytes, 32, "a block is both live and free");
        owner.free_all(blocks);
    });
}

#[test]
fn sweep_against_an_owner_that_pops_and_pushes() {
    on_a_heap(3, |heap| {
        let owner = Client::new(heap);
        let [cached, held] = [owner.allocate(), owner.allocate()];
        owner.free(cached);
        let sweeping = sweep_caches(heap);
        let popped = owner.allocate();
        owner.free(held);
        sweeping.join().unwrap();
        assert_eq!(heap.stats().live_bytes, 16, "a block is both live and free");
        owner.free(popped);
    });
}

#[test]
fn thread_exit_and_its_successor_against_the_sweep() {
    on_a_heap(2, |heap| {
        let leaver = Client::with_full_stack(heap);
        let sweeping = sweep_caches(heap);
        // SAFETY: the leaver makes no more calls.
        unsafe { heap.retire_cache(leaver.1) };
        let successor = Client::new(heap);
        successor.free(successor.allocate());
        let block = successor.allocate();
        sweeping.join().unwrap();
        assert_eq!(heap.stats().live_bytes, 16);
        successor.free(block);
    });
}

#[test]
fn address_map_growth_against_a_lookup() {
    on_a_heap(3, |heap| {
        // SAFETY: the cache, if any, is this thread's.
        let old = unsafe { heap.allocate(None, PAGE, 8, false) }.unwrap();
        let (in_new_leaf, foreign) = (Block(9 * PAGE), Block(14 * PAGE));
        let looking = spawn(move || {
            assert!(heap.page_map().owns(old.0) && !heap.page_map().owns(foreign.0));
            assert_eq!(heap.page_map().class(in_new_leaf), Class::NONE);
        });
        // SAFETY: the cache, if any, is this thread's.
        let new = unsafe { heap.allocate(None, 10 * PAGE, 8, false) }.unwrap();
        looking.join().unwrap();
        assert!(heap.page_map().owns(in_new_leaf.0));
        // SAFETY: both are live.
        unsafe {
            heap.free(None, old);
            heap.free(None, new);
        }
    });
}

#[test]
fn limit_under_threads_that_race_for_cached_and_fresh_pages() {
    on_a_heap(2, |heap| {
        // Either request fits once the cached page has gone, but not both.
        heap.store(Setting::Limit(Some(3 * PAGE)));
        let extents = heap.extents();
        // SAFETY: the block is given up.
        unsafe { extents.free_large(extents.allocate_large(PAGE, 8, false).unwrap()) };
        let race = move || {
            let block = extents.allocate_large(3 * PAGE, 8, false).ok();
            assert!(extents.totals().held <= 3 * PAGE);
            block
        };
        let other = spawn(race);
        let blocks = [race(), other.join().unwrap()];
        assert_eq!(blocks.iter().flatten().count(), 1);
        // SAFETY: the block is given up.
        unsafe { extents.free_large(blocks[0].or(blocks[1]).unwrap()) };
    });
}

#[test]
fn limit_under_threads_that_need_each_others_caches() {
    on_a_heap(2, |heap| {
        // The limit has room for one of the two, and only once a span that a cache pins has gone.
        heap.store(Setting::Limit(Some(3 * PAGE)));
        let clients = [Client::with_full_stack(heap), Client::new(heap)];
        let race = move |client: Client| {
            // SAFETY: the cache, if any, is this thread's.
            let block = unsafe { heap.allocate(client.caller(), 3 * PAGE, 8, false) };
            assert!(heap.extents().totals().held <= 3 * PAGE);
            block
        };
        let other = spawn(move || race(clients[0]));
        let blocks = [race(clients[1]), other.join().unwrap()];
        assert_eq!(blocks.iter().flatten().count(), 1);
        clients[0].free_all(blocks.into_iter().flatten());
    });
}
