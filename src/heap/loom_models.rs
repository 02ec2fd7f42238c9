//! Loom models of the heap that ships, with its geometry shrunk: two small classes and a medium one, stacks
//! of two blocks, spans of four, and two arenas. Block addresses are mere numbers here, which works as the
//! heap never touches a block.

use super::MainHeap;
use crate::address::{Block, PAGE, Pages};
use crate::backend::Deadline;
use crate::cache::Cache;
use crate::class::{Class, MAX_MEDIUM};
use crate::extent::Order;
use crate::os::{System, Thread};
use crate::settings::Setting;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{Cell, explore, fence};
use loom::thread::{self, JoinHandle};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::Duration;

/// Its own state is hidden from loom, so that it adds no ordering that the kernel would not.
struct Model {
    mapped: AtomicUsize,
    threads: AtomicI32,
    /// The one thread that has vanished, if any.
    gone: AtomicI32,
    metadata: Mutex<Vec<Vec<[u128; 8]>>>,
    /// One for each page. Loom objects if a page is purged while a block in it is being used.
    pages: [Cell<()>; 64],
}

// SAFETY: loom checks every use of the cells.
unsafe impl Sync for Model {}

impl Model {
    fn new() -> Self {
        Self {
            mapped: AtomicUsize::new(PAGE),
            threads: AtomicI32::new(0),
            gone: AtomicI32::new(0),
            metadata: Mutex::default(),
            pages: std::array::from_fn(|_| Cell::new(())),
        }
    }

    fn cells(&self, pages: Pages) -> impl Iterator<Item = &Cell<()>> {
        pages
            .outer(PAGE)
            .steps(PAGE)
            .filter_map(|page| self.pages.get(page / PAGE))
    }
}

impl System for Model {
    fn page_size(&self) -> usize {
        PAGE
    }

    fn cores(&self) -> usize {
        1
    }

    fn reserve(&self, bytes: usize) -> Option<Pages> {
        Some(Pages::at(self.mapped.fetch_add(bytes, Relaxed), bytes))
    }

    fn commit(&self, _: Pages) -> bool {
        true
    }

    unsafe fn decommit(&self, _: Pages) -> bool {
        false
    }

    fn map_metadata(&self, bytes: usize) -> Option<Pages> {
        let mut memory = vec![[0; 8]; bytes / 128 + 2];
        let start = memory
            .as_mut_ptr()
            .expose_provenance()
            .next_multiple_of(128);
        self.metadata.lock().unwrap().push(memory);
        Some(Pages::at(start, bytes))
    }

    unsafe fn unmap(&self, _: Pages) -> bool {
        true
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        self.cells(pages).for_each(|cell| cell.set(()));
        true
    }

    fn fence_all_threads(&self) -> bool {
        fence(SeqCst);
        true
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn current_thread(&self) -> Thread {
        Thread::numbered(self.threads.fetch_add(1, Relaxed) + 1)
    }

    fn is_gone(&self, thread: Thread) -> bool {
        thread == Thread::numbered(self.gone.load(Relaxed))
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
fn on_a_heap(preemptions: usize, model: fn(&'static MainHeap<Model>)) {
    let run = move || {
        let owner = Box::into_raw(Box::new(MainHeap::new(Model::new())));
        // SAFETY: every model joins its threads, so nothing uses the heap after it is freed below.
        let heap = unsafe { &*owner };
        for setting in [
            Setting::Limit(None),
            Setting::CacheLimit(None),
            Setting::IdleTime(None),
        ] {
            heap.store(setting);
        }
        model(heap);
        // SAFETY: we pass no cache, so we need not own one.
        unsafe { heap.trim(None) };
        assert_eq!(heap.resident(), 0, "a block is lost");
        // SAFETY: `owner` came from `Box::into_raw`, and the model has joined its threads.
        drop(unsafe { Box::from_raw(owner) });
    };
    explore(preemptions, move || spawn(run).join().unwrap());
}

const SMALL: usize = 16;
const LARGE: usize = MAX_MEDIUM + PAGE;

/// A thread, making its calls as `entry` does. Each model uses one on one thread at a time.
#[derive(Clone, Copy)]
struct Client(&'static MainHeap<Model>, Option<&'static Cache>);

impl Client {
    fn new(heap: &'static MainHeap<Model>) -> Self {
        Self(heap, heap.acquire_cache())
    }

    fn try_allocate(self, size: usize) -> Option<Block> {
        let Self(heap, cache) = self;
        // SAFETY: no other thread is using this cache.
        let block = unsafe {
            let fast = cache.and_then(|cache| cache.stacks().pop(Class::of(size, 8)?));
            fast.or_else(|| heap.allocate(cache, size, 8, false))
        }?;
        heap.backend()
            .system()
            .cells(Pages::at(block.0, size))
            .for_each(Cell::get);
        Some(block)
    }

    fn allocate(self, size: usize) -> Block {
        self.try_allocate(size).unwrap()
    }

    /// A block that was handed out twice is freed twice, which stops the test.
    fn free(self, block: Block) {
        let (map, mut stacks) = (self.0.page_map(), self.1.iter().map(|cache| cache.stacks()));
        // SAFETY: no other thread is using this cache, and the models give the block up.
        unsafe {
            if !stacks.any(|stacks| stacks.push(map.class(block), block)) {
                self.0.free(self.1, block);
            }
        }
    }

    fn free_all(self, blocks: impl IntoIterator<Item = Block>) {
        blocks.into_iter().for_each(|block| self.free(block));
    }

    /// A client whose stack holds two blocks.
    fn with_full_stack(heap: &'static MainHeap<Model>) -> Self {
        let client = Self::new(heap);
        client.free_all([client.allocate(SMALL), client.allocate(SMALL)]);
        client
    }

    fn exit(self) {
        // SAFETY: the client makes no more calls.
        unsafe { self.0.retire_cache(self.1.unwrap()) };
    }
}

/// What a trim does to the caches, without the long walk through the layers below.
fn drain_caches(heap: &'static MainHeap<Model>) -> JoinHandle<()> {
    // SAFETY: we pass no cache, so we need not own one.
    spawn(move || unsafe { heap.caches.trim(None) })
}

fn assert_live(heap: &MainHeap<Model>, bytes: usize) {
    assert_eq!(
        heap.stats().live_bytes,
        bytes,
        "a block is both live and free"
    );
}

#[test]
fn flush_against_refill() {
    on_a_heap(2, |heap| {
        let (producer, consumer) = (Client::new(heap), Client::new(heap));
        let blocks = [SMALL; 3].map(|size| producer.allocate(size));
        let flushing = spawn(move || {
            consumer.free_all(blocks);
            consumer.exit();
        });
        let [first, second] = [SMALL; 2].map(|size| producer.allocate(size));
        assert_ne!(first, second);
        flushing.join().unwrap();
        producer.free_all([first, second]);
    });
}

#[test]
fn drain_against_an_owner_that_pops() {
    on_a_heap(3, |heap| {
        let owner = Client::with_full_stack(heap);
        let draining = drain_caches(heap);
        let blocks = [SMALL; 2].map(|size| owner.allocate(size));
        draining.join().unwrap();
        assert_ne!(blocks[0], blocks[1]);
        assert_live(heap, 2 * SMALL);
        owner.free_all(blocks);
    });
}

#[test]
fn drain_against_an_owner_that_pops_and_pushes() {
    fn model<const SIZE: usize>(heap: &'static MainHeap<Model>) {
        let owner = Client::new(heap);
        let [cached, kept] = [SIZE; 2].map(|size| owner.allocate(size));
        owner.free(cached);
        let draining = drain_caches(heap);
        let popped = owner.allocate(SIZE);
        owner.free(kept);
        draining.join().unwrap();
        assert_live(heap, SIZE);
        owner.free(popped);
    }
    on_a_heap(3, model::<SMALL>);
    on_a_heap(2, model::<MAX_MEDIUM>);
}

#[test]
fn a_drain_leaves_a_request_that_came_after_its_fence() {
    on_a_heap(1, |heap| {
        let (owner, _sleeper) = (Client::with_full_stack(heap), Client::with_full_stack(heap));
        // Only the sleeper leaves this request unanswered, and so is due for a fence.
        heap.caches.sweep();
        owner.free(owner.allocate(SMALL));
        let sweeping = spawn(move || heap.caches.sweep());
        let popping = spawn(move || owner.allocate(SMALL));
        heap.caches.sweep();
        let block = popping.join().unwrap();
        sweeping.join().unwrap();
        assert_live(heap, SMALL);
        owner.free(block);
    });
}

#[test]
fn thread_exit_and_its_successor_against_a_drain() {
    on_a_heap(2, |heap| {
        let leaver = Client::with_full_stack(heap);
        let draining = drain_caches(heap);
        leaver.exit();
        let successor = Client::new(heap);
        successor.free(successor.allocate(SMALL));
        let block = successor.allocate(SMALL);
        draining.join().unwrap();
        assert_live(heap, SMALL);
        successor.free(block);
    });
}

#[test]
fn two_new_threads_do_not_adopt_one_orphan() {
    on_a_heap(2, |heap| {
        Client::new(heap);
        heap.backend().system().gone.store(1, Relaxed);
        let other = spawn(move || Client::new(heap));
        let caches = [Client::new(heap), other.join().unwrap()].map(|client| client.1.unwrap());
        assert!(!std::ptr::eq(caches[0], caches[1]));
    });
}

#[test]
fn two_threads_make_the_first_arena_and_the_first_leaf() {
    on_a_heap(2, |heap| {
        let client = Client(heap, None);
        let other = spawn(move || client.allocate(LARGE));
        let blocks = [client.allocate(LARGE), other.join().unwrap()];
        assert_eq!(
            blocks.map(|block| heap.usable_size(block)),
            [Some(LARGE); 2]
        );
        client.free_all(blocks);
    });
}

#[test]
fn page_map_growth_against_a_lookup() {
    on_a_heap(3, |heap| {
        let client = Client(heap, None);
        let old = client.allocate(LARGE);
        let (in_new_leaf, foreign) = (Block(17 * PAGE), Block(30 * PAGE));
        let looking = spawn(move || {
            assert!(heap.page_map().owns(old.0) && !heap.page_map().owns(foreign.0));
            assert_eq!(heap.page_map().class(in_new_leaf), Class::NONE);
        });
        let new = client.allocate(20 * PAGE);
        looking.join().unwrap();
        assert!(heap.page_map().owns(in_new_leaf.0));
        client.free_all([old, new]);
    });
}

#[test]
fn purging_an_extent_against_its_neighbours_free_and_a_new_block() {
    on_a_heap(3, |heap| {
        let client = Client(heap, None);
        client.free(client.allocate(3 * LARGE));
        let neighbour = client.allocate(LARGE);
        // The purge runs here, or loom would not see that it depends on the counter of dirty bytes.
        let reusing = spawn(move || {
            client.free(neighbour);
            client.allocate(3 * LARGE)
        });
        heap.arenas().purge(LARGE, Order::Oldest, Deadline::Never);
        client.free(reusing.join().unwrap());
    });
}

#[test]
fn two_leases_of_one_clean_extent() {
    on_a_heap(3, |heap| {
        let client = Client(heap, None);
        client.free(client.allocate(3 * LARGE));
        let survivor = client.allocate(LARGE);
        heap.arenas()
            .purge(usize::MAX, Order::Oldest, Deadline::Never);
        let other = spawn(move || client.allocate(LARGE));
        let blocks = [client.allocate(LARGE), other.join().unwrap()];
        assert!(blocks[0].0.abs_diff(blocks[1].0) >= LARGE);
        client.free_all([blocks[0], blocks[1], survivor]);
    });
}

#[test]
fn purging_within_a_span_against_its_last_free_and_the_reuse_of_its_pages() {
    on_a_heap(3, |heap| {
        let client = Client(heap, None);
        let last = client.allocate(SMALL);
        let sweeping = spawn(move || heap.arenas().small().sweep(true, Deadline::Never));
        client.free(last);
        let block = client.allocate(MAX_MEDIUM);
        sweeping.join().unwrap();
        client.free(block);
    });
}

#[test]
fn limit_under_threads_that_need_each_others_caches() {
    on_a_heap(1, |heap| {
        // The limit has room for only one of the two blocks, and only after the span that a cache
        // pins is freed.
        heap.store(Setting::Limit(Some(LARGE + PAGE)));
        let clients = [Client::with_full_stack(heap), Client::new(heap)];
        let race = move |client: Client| {
            let block = client.try_allocate(LARGE);
            assert!(heap.resident() <= LARGE + PAGE);
            block
        };
        let other = spawn(move || race(clients[0]));
        let blocks = [race(clients[1]), other.join().unwrap()];
        assert_eq!(blocks.iter().flatten().count(), 1);
        clients[0].free_all(blocks.into_iter().flatten());
    });
}
