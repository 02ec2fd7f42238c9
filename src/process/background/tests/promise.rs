//! With the default settings, freed memory goes back within two seconds. Here the background thread's
//! own loop sweeps real heaps, on a clock that moves only when the thread sleeps.

use super::super::{Background, Environment};
use crate::address::{KIB, MIB, PAGE};
use crate::heap::testing::Driver;
use crate::process::sweeper::Process;
use crate::settings::Setting;
use crate::sync::Futex;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

const PROMISED: Duration = Duration::from_secs(2);

/// Enough to start the thread.
const TOTAL: usize = 32 * MIB;

/// When the program frees its memory, in milliseconds after a sweep. Just after one is the worst case.
const PHASES: [u64; 3] = [1, 500, 999];

/// A heap, and a program that holds memory in it.
trait Program {
    fn idle_time(&self) -> Option<Duration>;
    fn reclaimable(&self) -> usize;
    fn sweep(&mut self);
    /// Frees a block that is large enough to start the thread.
    fn wake_the_thread(&mut self);
    /// The program's last calls.
    fn free(&mut self);
    /// The bytes that the heap holds and could give to the system.
    fn returnable(&self) -> usize;
}

struct FakeClock<P> {
    program: RefCell<P>,
    now: Cell<Duration>,
    frees_at: Duration,
    /// When the last sweep that found something to return ended.
    returned_at: Cell<Duration>,
}

impl<P: Program> Environment for FakeClock<P> {
    fn now(&self) -> Duration {
        self.now.get()
    }

    fn idle_time(&self) -> Option<Duration> {
        self.program.borrow().idle_time()
    }

    fn reclaimable(&self) -> usize {
        self.program.borrow().reclaimable()
    }

    fn sweep(&self) {
        let mut program = self.program.borrow_mut();
        let before = program.returnable();
        program.sweep();
        if program.returnable() < before {
            self.returned_at.set(self.now());
        }
    }

    fn trim(&self) {
        unreachable!("the thread starts, and is welcome");
    }

    fn watch_outside_growth(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn fence_all_threads(&self) {}

    fn sleep(&self, _: &Futex, _: u32, time: Option<Duration>) {
        self.now.update(|now| now + time.unwrap());
        assert!(self.now() < self.frees_at + 5 * PROMISED, "it never leaves");
        if self.now() == self.frees_at {
            self.program.borrow_mut().free();
        }
    }

    fn has_had_threads(&self) -> bool {
        true
    }

    fn may_spawn(&self) -> bool {
        true
    }

    fn spawn(&self) -> bool {
        true
    }

    fn come_back_soon(&self) {}

    fn is_unwelcome(&self) -> bool {
        false
    }
}

/// Everything goes back at the second sweep after it was freed. A sweep sooner would take a loop's
/// temporaries, and a sweep later would break the promise.
#[track_caller]
fn keeps_the_promise<P: Program>(start_program: impl Fn() -> P) {
    for phase in PHASES.map(Duration::from_millis) {
        let (background, start) = (Background::new(), Duration::from_secs(1000));
        let env = FakeClock {
            program: RefCell::new(start_program()),
            now: Cell::new(start),
            // The thread sweeps as it starts.
            frees_at: start + phase,
            returned_at: Cell::new(start),
        };
        env.program.borrow_mut().wake_the_thread();
        background.after_call(&env);
        assert!(background.is_alive());
        background.run(&env);
        let took = env.returned_at.get().saturating_sub(env.frees_at);
        let left = env.program.borrow().returnable();
        assert_eq!((took, left), (PROMISED - phase, 0));
    }
}

/// On the fake system. The function makes the last calls.
struct OnFakeSystem(Driver, fn(&mut Driver));

impl OnFakeSystem {
    fn with_blocks_of(size: usize, free: fn(&mut Driver)) -> Self {
        let mut driver = Driver::new(PAGE);
        driver.fill(TOTAL, size);
        Self(driver, free)
    }
}

impl Program for OnFakeSystem {
    fn idle_time(&self) -> Option<Duration> {
        self.0.heap.idle_time()
    }

    fn reclaimable(&self) -> usize {
        self.0.heap.reclaimable()
    }

    fn sweep(&mut self) {
        self.0.heap.sweep(false);
    }

    fn wake_the_thread(&mut self) {
        self.0.use_and_free(TOTAL);
    }

    fn free(&mut self) {
        self.1(&mut self.0);
    }

    fn returnable(&self) -> usize {
        self.0.heap.stats().cached_bytes - self.0.heap.pinned_bytes()
    }
}

#[test]
fn large_blocks_are_back_in_two_seconds() {
    for size in [100 * KIB, MIB, TOTAL] {
        keeps_the_promise(|| OnFakeSystem::with_blocks_of(size, Driver::free_all));
    }
}

#[test]
fn small_blocks_are_back_in_two_seconds() {
    keeps_the_promise(|| OnFakeSystem::with_blocks_of(2000, Driver::free_all));
}

#[test]
fn the_pages_between_survivors_are_back_in_two_seconds() {
    keeps_the_promise(|| OnFakeSystem::with_blocks_of(2000, |heap| heap.free_all_but_one_in(20)));
}

#[test]
fn what_sleeping_threads_have_cached_is_back_in_two_seconds() {
    keeps_the_promise(|| {
        OnFakeSystem::with_blocks_of(8 * KIB, |heap| {
            heap.free_all();
            heap.fill_every_threads_cache();
        })
    });
}

/// A separate heap can borrow only from the process's heap, so this is that one, on the real system.
struct InSeparateHeap {
    heap: crate::Heap,
    blocks: Vec<*mut u8>,
}

impl InSeparateHeap {
    const BLOCK: Layout = Layout::new::<[u64; 250]>();

    fn new() -> Self {
        crate::trim();
        let heap = crate::Heap::builder().build().unwrap();
        // SAFETY: the size is not 0.
        let blocks = (0..TOTAL / Self::BLOCK.size()).map(|_| unsafe { heap.alloc(Self::BLOCK) });
        let blocks = blocks.collect();
        Self { heap, blocks }
    }
}

impl Program for InSeparateHeap {
    /// The default. The heap's own is "never", so that the real clock starts no sweep.
    fn idle_time(&self) -> Option<Duration> {
        (Setting::defaults(0).into_iter()).find_map(|setting| match setting {
            Setting::IdleTime(time) => time,
            _ => None,
        })
    }

    fn reclaimable(&self) -> usize {
        Process::default().reclaimable()
    }

    fn sweep(&mut self) {
        Process::default().sweep();
    }

    fn wake_the_thread(&mut self) {
        let layout = Layout::new::<[u8; TOTAL]>();
        // SAFETY: the size is not 0, and the block is freed with its own layout.
        unsafe { crate::NdAlloc.dealloc(crate::NdAlloc.alloc(layout), layout) };
    }

    /// The first half goes whole, and the second leaves survivors.
    fn free(&mut self) {
        for (index, &block) in self.blocks.iter().enumerate() {
            if index < self.blocks.len() / 2 || index % 20 > 0 {
                // SAFETY: it is a block of this heap, with this layout, and this is called once.
                unsafe { self.heap.dealloc(block, Self::BLOCK) };
            }
        }
    }

    fn returnable(&self) -> usize {
        let in_parent = crate::stats().cached_bytes - crate::pinned_bytes();
        in_parent + self.heap.stats().cached_bytes - self.heap.pinned_bytes()
    }
}

#[test]
fn what_a_separate_heap_has_freed_is_back_in_two_seconds() {
    const NEVER: (&str, &str) = ("NDALLOC_IDLE_MS", "never");
    const ALONE: &str = "TEST_RUNS_ALONE";
    if env::var_os(ALONE).is_some() {
        return keeps_the_promise(InSeparateHeap::new);
    }
    // Other tests use the process's heap, so this needs a process of its own, under the same emulator.
    let runner = env::var("TEST_RUNNER").unwrap_or_default();
    let mut words = (runner.split_whitespace().map(PathBuf::from)).chain(env::current_exe());
    let output = Command::new(words.next().unwrap())
        .args(words)
        .args([thread::current().name().unwrap(), "--exact"])
        .envs([NEVER, (ALONE, "1")])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}
