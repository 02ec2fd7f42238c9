//! Separate heaps, in real processes.

mod common;

use allocator_api2::{alloc::Allocator, boxed::Box as BoxIn, vec::Vec as VecIn};
#[cfg(unix)]
use common::concurrent::fork;
use common::concurrent::while_threads_run;
use common::{KIB, MIB, alone, eventually, log_uniform, output_of, resident, threads};
use fastrand::Rng;
use ndalloc::array::{Buffer, DType};
use ndalloc::{Heap, HeapError};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::{slice, thread};

fn heap() -> Heap {
    Heap::builder().build().unwrap()
}

fn limited(bytes: usize) -> Heap {
    Heap::builder().limit(bytes).build().unwrap()
}

fn fixed(bytes: usize) -> Heap {
    let memory = Box::leak(Box::new_uninit_slice(bytes));
    Heap::builder().memory(memory).build().unwrap()
}

/// A heap in a new mapping, which is never unmapped, and the mapping's address.
#[cfg(unix)]
fn mapped(bytes: usize, access: i32, sharing: i32) -> (Heap, *mut u8) {
    let flags = sharing | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new and the heap's alone. A test that forbids access makes none itself.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0).cast();
        let builder = Heap::builder().raw_memory(NonNull::new(start).unwrap(), bytes, ());
        (builder.build().unwrap(), start)
    }
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

/// A block full of one byte, which is checked whenever it is resized or dropped.
struct Filled<'a> {
    heap: &'a Heap,
    start: *mut u8,
    layout: Layout,
    byte: u8,
}

// SAFETY: it owns its block.
unsafe impl Send for Filled<'_> {}

impl<'a> Filled<'a> {
    fn new(heap: &'a Heap, layout: Layout, zeroed: bool, byte: u8) -> Option<Self> {
        // SAFETY: no test asks for size 0.
        let start = unsafe {
            match zeroed {
                true => heap.alloc_zeroed(layout),
                false => heap.alloc(layout),
            }
        };
        let mut block = Self {
            heap,
            start: NonNull::new(start)?.as_ptr(),
            layout,
            byte: 0,
        };
        block.check(if zeroed { layout.size() } else { 0 });
        block.byte = byte;
        block.fill();
        Some(block)
    }

    fn of(heap: &'a Heap, size: usize) -> Option<Self> {
        Self::new(heap, layout(size), false, 7)
    }

    fn resize(&mut self, size: usize) -> bool {
        // SAFETY: this is the block's heap and layout.
        let start = unsafe { self.heap.realloc(self.start, self.layout, size) };
        if !start.is_null() {
            self.start = start;
            self.check(size.min(self.layout.size()));
            self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
            self.fill();
        }
        !start.is_null()
    }

    fn fill(&mut self) {
        assert!(self.start.addr().is_multiple_of(self.layout.align()));
        // SAFETY: this stays within the block.
        unsafe { self.start.write_bytes(self.byte, self.layout.size()) };
    }

    fn check(&self, length: usize) {
        // SAFETY: this much of the block has been written.
        let bytes = unsafe { slice::from_raw_parts(self.start, length) };
        let is_same = length == 0 || bytes[0] == self.byte && bytes[1..] == bytes[..length - 1];
        assert!(is_same, "a block of {:?} has changed", self.layout);
    }
}

impl Drop for Filled<'_> {
    fn drop(&mut self) {
        self.check(self.layout.size());
        // SAFETY: this is the block's heap and layout.
        unsafe { self.heap.dealloc(self.start, self.layout) };
    }
}

/// Random calls on blocks that any thread may have made. Only a heap with bounds may refuse one.
fn exercise<'a>(heap: &'a Heap, pool: &Mutex<Vec<Filled<'a>>>, seed: u64, steps: usize) {
    let random = &mut Rng::with_seed(seed);
    let may_refuse = heap.limit().is_some();
    for _ in 0..steps {
        let largest = [256, 256, 4 * KIB, 64 * KIB, 512 * KIB][random.usize(..5)];
        let size = log_uniform(random, 1, largest);
        let old = {
            let mut pool = pool.lock().unwrap();
            let index = random.usize(..600);
            (index < pool.len()).then(|| pool.swap_remove(index))
        };
        let block = match (old, random.u32(..64)) {
            (Some(mut block), ..16) => {
                assert!(block.resize(size) || may_refuse);
                Some(block)
            }
            (Some(_), 16) => (heap.trim(), None).1,
            (Some(_), _) => None,
            (None, kind) => {
                let align = 1 << random.u32(..if kind < 4 { 17 } else { 5 });
                let layout = Layout::from_size_align(size, align).unwrap();
                let block = Filled::new(heap, layout, random.bool(), random.u8(1..));
                assert!(block.is_some() || may_refuse);
                block
            }
        };
        pool.lock().unwrap().extend(block);
    }
}

#[track_caller]
fn assert_empties(heap: &Heap) {
    assert_eq!(heap.stats().live_bytes, 0);
    heap.trim();
    assert_eq!(heap.stats().cached_bytes, 0);
}

fn each_kind(test: impl Fn(&Heap)) {
    let crowded = fixed(2 * MIB);
    crowded.set_limit(Some(4 * MIB));
    [heap(), limited(2 * MIB), fixed(64 * MIB), crowded]
        .iter()
        .for_each(test);
}

#[test]
fn random_calls_keep_every_block_whole_and_counted() {
    each_kind(|heap| {
        let pool = Mutex::default();
        for seed in 0..20 {
            exercise(heap, &pool, seed, 500);
            let (stats, pool) = (heap.stats(), pool.lock().unwrap());
            let asked: usize = pool.iter().map(|block| block.layout.size()).sum();
            assert!(asked <= stats.live_bytes && stats.live_bytes <= stats.peak_live_bytes);
            assert!(stats.live_bytes + stats.cached_bytes <= heap.limit().unwrap_or(usize::MAX));
            assert!(heap.owns(pool[0].start.wrapping_add(pool[0].layout.size() - 1)));
            assert!(!heap.owns(&stats));
        }
        drop(pool);
        assert_empties(heap);
    });
}

#[test]
fn threads_pass_blocks_around_while_sweeps_and_trims_run() {
    alone(&[("NDALLOC_IDLE_MS", "1")], || {
        each_kind(|heap| {
            let (pool, seeds) = (Mutex::default(), AtomicU64::new(0));
            let work = || exercise(heap, &pool, seeds.fetch_add(1, Relaxed), 300);
            while_threads_run(
                |_| work(),
                || {
                    for _ in 0..20 {
                        thread::scope(|scope| _ = scope.spawn(work));
                        ndalloc::trim();
                    }
                },
            );
            drop(pool);
            assert_empties(heap);
        });
    });
}

#[test]
fn heaps_end_while_a_trim_visits_them() {
    alone(&[], || {
        ndalloc::trim();
        let before = ndalloc::stats().live_bytes;
        let live = |_| {
            let heap = heap();
            (1..100).for_each(|size| std::mem::forget(Filled::of(&heap, size)));
        };
        while_threads_run(live, || (0..2000).for_each(|_| _ = ndalloc::trim()));
        assert!(ndalloc::stats().live_bytes < before + 8 * KIB);
    });
}

#[test]
fn a_full_heap_refuses_and_hurts_no_other() {
    let (full, other) = (limited(MIB), limited(MIB));
    for size in [24, 1000, 30_000, 100_000] {
        let mut blocks: Vec<_> = std::iter::from_fn(|| Filled::of(&full, size)).collect();
        assert!(
            (MIB * 4 / 5..=MIB).contains(&(blocks.len() * size)),
            "{size}"
        );
        assert!(!blocks[0].resize(MIB / 2));
        assert!(Filled::of(&other, MIB).is_some());
    }
    for size in [MIB + 1, isize::MAX as usize - 7] {
        assert!(Filled::of(&full, size).is_none());
    }
    #[cfg(target_pointer_width = "64")]
    assert!(Filled::of(&heap(), isize::MAX as usize - 7).is_none());
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn at_the_limit_a_sleeping_threads_cache_is_taken() {
    let (heap, barrier) = (&limited(MIB), &Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            drop(Vec::from_iter((0..5000).map(|_| Filled::of(heap, 100))));
            barrier.wait();
            barrier.wait();
        });
        barrier.wait();
        let (cached, whole) = (heap.stats().cached_bytes, Filled::of(heap, MIB));
        barrier.wait();
        assert!(cached > 0 && whole.is_some(), "{cached} {:?}", heap.stats());
    });
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_lower_limit_only_refuses_growth() {
    let heap = heap();
    let mut block = Filled::of(&heap, 4 * MIB).unwrap();
    heap.set_limit(Some(MIB));
    assert!(Filled::of(&heap, 8).is_none() && !block.resize(5 * MIB));
    assert!(block.resize(2 * MIB) && block.resize(MIB / 2));
    assert!(Filled::of(&heap, 8).is_some());
    assert!(heap.stats().peak_live_bytes >= 4 * MIB);
    heap.reset_peak();
    assert_eq!(heap.stats().peak_live_bytes, MIB / 2);
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_large_block_grows_with_no_room_for_a_copy() {
    for heap in [limited(40 * MIB), fixed(41 * MIB)] {
        let mut block = Filled::of(&heap, MIB).unwrap();
        assert!([3, 17, 30, 40].iter().all(|size| block.resize(size * MIB)));
    }
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn the_processs_limit_covers_its_heaps_and_takes_what_they_cache() {
    alone(
        &[("NDALLOC_LIMIT", "16MiB"), ("NDALLOC_IDLE_MS", "never")],
        || {
            let heaps: Vec<_> = (0..80).map(|_| heap()).collect();
            assert!(Filled::of(&heaps[0], 16 * MIB).is_none());
            let cache = || {
                for heap in &heaps {
                    drop(Vec::from_iter(
                        (0..10).map(|_| Filled::of(heap, 8000).unwrap()),
                    ));
                }
                assert!(ndalloc::stats().live_bytes > 8 * MIB);
            };
            cache();
            assert!(Vec::<u8>::new().try_reserve(10 * MIB).is_ok());
            cache();
            assert!(Filled::of(&heaps[0], 10 * MIB).is_some());

            let mut more = Vec::with_capacity(1000);
            more.extend(std::iter::from_fn(|| Heap::builder().build().ok()));
            let refusal = Heap::builder().build().err();
            drop(more);
            assert_eq!(refusal, Some(HeapError::OutOfMemory));
        },
    );
}

#[test]
fn ending_a_heap_frees_all_its_blocks_and_records() {
    alone(&[], || {
        let memory = Box::leak(Box::new_uninit_slice(64 * MIB));
        let before = ndalloc::stats().live_bytes;
        for heap in [heap(), Heap::builder().memory(memory).build().unwrap()] {
            let pool = Mutex::default();
            exercise(&heap, &pool, 0, 5000);
            (pool.into_inner().unwrap().into_iter()).for_each(std::mem::forget);
        }
        assert_eq!(ndalloc::stats().live_bytes, before);
    });
}

#[test]
fn a_thousand_heaps_take_under_64_kib_each() {
    alone(&[], || {
        let before = (resident(), ndalloc::stats().live_bytes);
        let heaps: Vec<_> = (0..1000).map(|_| heap()).collect();
        let _blocks: Vec<_> = heaps.iter().map(|heap| Filled::of(heap, 100)).collect();
        assert!(resident() - before.0 < 1000 * 64 * KIB);
        assert!(ndalloc::stats().live_bytes - before.1 < 1000 * 64 * KIB);
    });
}

#[test]
fn one_thread_returns_what_many_idle_heaps_hold() {
    alone(&[("NDALLOC_IDLE_MS", "50")], || {
        let heaps: Vec<_> = (0..200).map(|_| heap()).collect();
        let (before, threads_before) = (resident(), threads());
        let survivors = heaps.iter().map(|heap| {
            let blocks: Vec<_> = (0..256).map(|_| Filled::of(heap, 2 * KIB)).collect();
            blocks.into_iter().step_by(32).collect()
        });
        let _survivors: Vec<Vec<_>> = survivors.collect();
        // Spans hold 50 MiB or more. Each survivor needs one page of its own.
        eventually("the memory is returned", || {
            assert!(threads() <= threads_before + 1);
            resident() < before + 17 * MIB + 200 * 8 * common::PAGE
        });
        eventually("the thread leaves", || threads() == threads_before);
    });
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_trim_returns_what_the_heap_has_freed() {
    alone(&[("NDALLOC_IDLE_MS", "never")], || {
        let (heap, before) = (heap(), resident());
        let large = Filled::of(&heap, 20 * MIB);
        let small: Vec<_> = (0..20 * KIB).map(|_| Filled::of(&heap, KIB)).collect();
        let survivors: Vec<_> = small.into_iter().step_by(256).collect();
        drop(large);
        assert!(resident() > before + 38 * MIB);
        assert!(heap.trim() > 38 * MIB);
        assert!(resident() < before + 5 * MIB);
        assert_eq!(heap.stats().live_bytes, survivors.len() * KIB);
        assert_eq!(heap.pinned_bytes(), heap.stats().cached_bytes);
    });
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn collections_and_buffers_keep_their_heap_alive() {
    let (heap, owner) = (limited(MIB), Arc::new(()));
    let mut numbers = VecIn::new_in(&heap);
    numbers.extend(0..10_000_u32);
    assert!(heap.owns(numbers.as_ptr()) && numbers.try_reserve(MIB).is_err());
    numbers.truncate(3);
    numbers.shrink_to_fit();
    assert_eq!(
        (&numbers[..], heap.stats().live_bytes),
        (&[0, 1, 2][..], 16)
    );

    let memory = NonNull::from(Box::leak(Box::<[u8]>::new_uninit_slice(MIB))).cast();
    // SAFETY: the memory is leaked, and nothing else uses it.
    let builder = unsafe { Heap::builder().raw_memory(memory, MIB, owner.clone()) };
    let heap = builder.build().unwrap();
    let boxed = BoxIn::new_in(5, heap.clone());
    let buffer = (heap.handler()).scope(|| Buffer::zeros(&[1000], DType::Int32).unwrap());
    assert!(heap.stats().live_bytes > 4000);
    drop((heap, boxed));
    assert_eq!(Arc::strong_count(&owner), 2);
    thread::spawn(move || drop(buffer)).join().unwrap();
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn a_block_can_have_no_bytes() {
    each_kind(|heap| {
        let empty = Layout::from_size_align(0, 64).unwrap();
        // SAFETY: each call is given the block and the layout of the one before.
        unsafe {
            let mut block = heap.allocate(empty).unwrap().cast();
            for size in [10, MIB] {
                block = heap.grow(block, empty, layout(size)).unwrap().cast();
                block = heap.shrink(block, layout(size), empty).unwrap().cast();
                assert!(block.addr().get().is_multiple_of(64));
            }
            heap.deallocate(block, empty);
        }
        assert_empties(heap);
    });
}

#[test]
fn a_heaps_blocks_and_records_are_not_in_the_threads_figures() {
    alone(&[("NDALLOC_HELPER_THREAD", "0")], || {
        let before = ndalloc::thread_stats();
        let heap = heap();
        for size in [64, 100 * KIB, MIB] {
            (0..50).for_each(|_| assert!(Filled::of(&heap, size).unwrap().resize(3 * size)));
        }
        drop(heap);
        assert_eq!(ndalloc::thread_stats(), before);
    });
}

#[cfg(unix)]
#[test]
fn the_callers_memory_is_neither_touched_nor_given_to_the_system() {
    let cycle = |heap: Heap| {
        // SAFETY: each block is freed once, with its layout.
        unsafe {
            let sizes = (0..1000).map(|index| layout(1 << (index % 16)));
            let blocks: Vec<_> = sizes.map(|layout| (heap.alloc(layout), layout)).collect();
            for &(block, layout) in blocks.iter().skip(1) {
                assert!(!block.is_null());
                heap.dealloc(block, layout);
            }
        }
        assert_eq!(heap.trim(), 0);
        ndalloc::trim();
    };
    cycle(mapped(16 * MIB, libc::PROT_NONE, libc::MAP_PRIVATE).0);

    let (heap, start) = mapped(
        16 * MIB,
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE,
    );
    // SAFETY: the mapping is this long, and has no block while it is written or read.
    unsafe {
        start.write_bytes(9, 16 * MIB);
        cycle(heap);
        assert!(slice::from_raw_parts(start, 16 * MIB) == vec![9; 16 * MIB]);
    }
}

#[cfg(unix)]
#[test]
fn a_child_cannot_overwrite_its_parents_blocks_in_shared_memory() {
    alone(&[], || {
        let (heap, _) = mapped(MIB, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED);
        (0..100).for_each(|_| drop(Filled::of(&heap, 64)));
        let kept = Filled::of(&heap, 64).unwrap();
        let child = || {
            assert!(Filled::of(&heap, 64).is_none());
            // SAFETY: the child never returns to where this would be dropped again.
            drop(unsafe { std::ptr::read(&kept) });
            assert!(Filled::of(&heap, 64).is_none() && Filled::of(&heap, MIB / 2).is_none());
        };
        fork(child, || assert!(Filled::of(&heap, 64).is_some()));
        // SAFETY: the child, for which no handler runs, only calls the heap and exits.
        #[cfg(all(target_os = "linux", target_pointer_width = "64", not(ndalloc_posix)))]
        unsafe {
            let (pid, mut status) = (libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0), 0);
            if pid == 0 {
                libc::_exit(heap.alloc(layout(64)).is_null().into());
            }
            libc::waitpid(pid as i32, &mut status, 0);
            assert!(libc::WEXITSTATUS(status) == 1 || common::EMULATED);
        }
    });
}

#[cfg(unix)]
#[test]
fn a_process_forks_while_threads_use_heaps() {
    alone(&[("NDALLOC_IDLE_MS", "5")], || {
        let (shared, seeds) = (&heap(), AtomicU64::new(0));
        let work = |_| {
            for heap in [shared, &heap()] {
                exercise(heap, &Mutex::default(), seeds.fetch_add(1, Relaxed), 200);
            }
        };
        let child = || {
            // QEMU 7.2 may hang in starting a thread here.
            ndalloc::set_helper_thread(!common::EMULATED);
            work(0);
            ndalloc::trim();
        };
        while_threads_run(work, || (0..40).for_each(|_| fork(child, || work(0))));
    });
}

#[test]
fn threads_that_follow_each_other_share_one_cache() {
    alone(&[], || {
        let heap = &heap();
        let visit = || {
            let work = || (0..50).for_each(|_| drop(Filled::of(heap, 64)));
            thread::scope(|scope| scope.spawn(work).join().unwrap());
        };
        (0..1100).for_each(|_| visit());
        assert!(heap.stats().metadata_bytes < 64 * KIB);
        assert_empties(heap);
    });
}

#[test]
fn more_threads_than_there_are_caches_can_use_one_heap() {
    const THREADS: usize = 1100;
    alone(&[], || {
        let (heap, barrier) = (&heap(), &Barrier::new(THREADS));
        let work = || {
            let _block = Filled::of(heap, 64).unwrap();
            barrier.wait();
        };
        thread::scope(|scope| {
            for _ in 0..THREADS {
                let thread = thread::Builder::new().stack_size(64 * KIB);
                thread.spawn_scoped(scope, work).unwrap();
            }
        });
        assert_empties(heap);
    });
}

#[cfg(feature = "track")]
#[test]
fn heaps_work_in_checked_mode() {
    alone(&[("NDALLOC_CHECK", "1")], || {
        each_kind(|heap| {
            exercise(heap, &Mutex::default(), 0, 1000);
            assert_empties(heap);
        });
    });
}

#[cfg(feature = "track")]
#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn checked_mode_guards_each_block_of_a_heap() {
    let output = output_of(&[("NDALLOC_CHECK", "1")], || {
        let heap = heap();
        // SAFETY: none; this is the fault that checked mode is to catch, and it leaves room for it.
        unsafe { heap.alloc(layout(100)).add(100).write_volatile(0) };
    });
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("ndalloc: "));
    assert!(!output.status.success());
}

#[test]
fn a_double_free_stops_the_program() {
    let output = output_of(&[], || {
        let heap = heap();
        // SAFETY: none; this is the fault that the heap is to catch.
        unsafe {
            let [_kept, block] = [(); 2].map(|()| heap.alloc(layout(100)));
            (0..2).for_each(|_| heap.dealloc(block, layout(100)));
        }
        heap.trim();
    });
    assert!(String::from_utf8_lossy(&output.stderr).contains("invalid or double free"));
}

#[test]
fn a_double_free_that_a_sweep_finds_is_reported_too() {
    let output = output_of(&[("NDALLOC_IDLE_MS", "20")], || {
        let heap = heap();
        // SAFETY: none; this is the fault that the heap is to catch.
        unsafe {
            let blocks = [(); 100].map(|()| heap.alloc(layout(64)));
            (blocks[1..].iter()).for_each(|&block| heap.dealloc(block, layout(64)));
            let [first, second] = [(); 2].map(|()| heap.alloc(layout(64)));
            [first, second, first]
                .into_iter()
                .for_each(|block| heap.dealloc(block, layout(64)));
        }
        drop(std::hint::black_box(vec![1_u8; 64 * MIB]));
        eventually("a sweep", || ndalloc::stats().cached_bytes < MIB);
    });
    assert!(String::from_utf8_lossy(&output.stderr).contains("invalid or double free"));
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_heap_gives_its_handler_at_the_processs_limit() {
    alone(&[], || {
        let heap = heap();
        ndalloc::set_limit(Some(4 * MIB));
        for size in (1..64).rev() {
            // SAFETY: the size is not 0.
            while !unsafe { ndalloc::NdAlloc.alloc(layout(8 * size)) }.is_null() {}
        }
        let _handler = heap.handler();
        ndalloc::set_limit(None);
    });
}

#[test]
fn a_heap_owns_every_byte_of_its_blocks_and_none_of_anothers() {
    let (heaps, random) = ([heap(), heap()], &mut Rng::with_seed(1));
    let mut blocks = Vec::new();
    for turn in 0..300 {
        let (heap, size) = (&heaps[turn % 2], log_uniform(random, 1, 8 * MIB));
        let new_size = log_uniform(random, 1, 8 * MIB);
        // SAFETY: no size is 0, and the block has this layout.
        let start = unsafe { heap.realloc(heap.alloc(layout(size)), layout(size), new_size) };
        blocks.push((turn % 2, start, new_size));
    }
    for (owner, start, size) in blocks {
        for offset in [0, size - 1, random.usize(..size), random.usize(..size)] {
            let address = start.wrapping_add(offset);
            assert!(heaps[owner].owns(address) && !heaps[1 - owner].owns(address));
        }
    }
    let outside = vec![0_u8; MIB];
    assert!(!heaps[0].owns(&outside[MIB / 2]) && !heaps[0].owns(std::ptr::null::<u8>()));
}

#[test]
fn a_full_heap_still_shrinks_a_block() {
    for heap in [limited(MIB), fixed(MIB)] {
        let sizes = [(300 * KIB, 100), (20 * KIB, 3000), (900, 24)];
        let mut blocks = sizes.map(|(size, _)| Filled::of(&heap, size).unwrap());
        let rest: Vec<_> = std::iter::from_fn(|| Filled::of(&heap, 4 * KIB)).collect();
        for (block, (_, size)) in blocks.iter_mut().zip(sizes) {
            assert!(block.resize(size));
        }
        drop((blocks, rest));
        assert_empties(&heap);
    }
}

#[test]
fn a_hashbrown_map_lives_in_a_heap_and_under_its_limit() {
    let heap = Heap::builder().limit(1 << 20).build().unwrap();
    let mut map = hashbrown::HashMap::with_hasher_in(std::hash::RandomState::new(), &heap);
    map.extend((0..1000_u64).map(|key| (key, 2 * key)));
    assert!(heap.stats().live_bytes >= 16_000);
    assert!(map.try_reserve(1 << 20).is_err());
    assert_eq!(map[&999], 1998);
    drop(map);
    assert_eq!(heap.stats().live_bytes, 0);
}
