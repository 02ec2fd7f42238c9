//! Work for separate heaps. Unlike the other workloads, these are compiled once for each kind of heap.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::ops::Range;
use std::thread;

use fastrand::Rng;

use crate::block::{KIB, Sizes};
use crate::process::timed;

/// Prints each workload's group and name. Those of the second group leave their blocks to the heap's end.
pub fn list() {
    for name in [
        "pair",
        "pair-mixed",
        "batch",
        "churn",
        "grow",
        "two-threads",
    ] {
        println!("blocks {name}");
    }
    for name in ["empty", "requests", "thousand", "large"] {
        println!("heaps {name}");
    }
}

/// Runs one workload on heaps from `new`, and prints its figures.
pub fn run<H: GlobalAlloc + Sync>(name: &str, new: impl Fn() -> H) {
    let heap = &new();
    let figures = match name {
        "pair" => timed(|| pairs(heap, (0..20_000_000).map(|_| 32))),
        "pair-mixed" => {
            let sizes = sizes(8..KIB, 100_000);
            timed(|| pairs(heap, (0..200).flat_map(|_| sizes.iter().copied())))
        }
        "batch" => timed(|| batches(heap, &sizes(16..256, 2_000), 6_000)),
        "churn" => timed(|| churn(heap)),
        "grow" => timed(|| batches(heap, &sizes(16..KIB, 200_000), 20)),
        "two-threads" => timed(|| {
            let work = || batches(heap, &sizes(16..256, 2_000), 6_000);
            thread::scope(|scope| {
                let other = scope.spawn(work);
                work() + other.join().unwrap()
            })
        }),
        "empty" => timed(|| lives(&new, &[], 100_000, 1)),
        "requests" => timed(|| lives(&new, &sizes(16..KIB, 1_000), 4_000, 1)),
        "thousand" => timed(|| lives(&new, &sizes(16..KIB, 100), 10, 1_000)),
        "large" => timed(|| lives(&new, &sizes(16..256, 1_000_000), 10, 1)),
        _ => panic!("no workload is named {name:?}"),
    };
    println!("{figures}");
}

struct Block(*mut u8, Layout);

impl Block {
    #[inline(always)]
    fn new(heap: &impl GlobalAlloc, size: usize) -> Self {
        // SAFETY: every size here is from 8 bytes to a few KiB, and the block is checked before it is written.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size, 8);
            let start = heap.alloc(layout);
            assert!(!start.is_null());
            start.write(size as u8);
            Self(black_box(start), layout)
        }
    }

    /// Reads its first byte back, and frees it to the heap that it came from.
    #[inline(always)]
    fn consume(self, heap: &impl GlobalAlloc) -> u64 {
        // SAFETY: `new` wrote the byte, and each workload passes the block's own heap.
        unsafe {
            let first = self.0.read();
            heap.dealloc(self.0, self.1);
            first.into()
        }
    }
}

fn sizes(range: Range<usize>, count: usize) -> Vec<usize> {
    let mut sizes = Sizes::new(range, 1);
    (0..count).map(|_| sizes.size()).collect()
}

/// Allocates and frees one block at a time.
fn pairs(heap: &impl GlobalAlloc, sizes: impl Iterator<Item = usize>) -> u64 {
    sizes.map(|size| Block::new(heap, size).consume(heap)).sum()
}

/// Allocates all the blocks, and then frees them.
fn batches(heap: &impl GlobalAlloc, sizes: &[usize], rounds: usize) -> u64 {
    let mut blocks = Vec::new();
    let once = |_| -> u64 {
        blocks.extend(sizes.iter().map(|&size| Block::new(heap, size)));
        blocks.drain(..).map(|block| block.consume(heap)).sum()
    };
    (0..rounds).map(once).sum()
}

/// Replaces random blocks among 20,000.
fn churn(heap: &impl GlobalAlloc) -> u64 {
    let (mut sizes, mut rng) = (Sizes::new(16..KIB, 1), Rng::with_seed(1));
    let mut blocks: Vec<_> = (0..20_000)
        .map(|_| Block::new(heap, sizes.size()))
        .collect();
    let replace = |_| {
        let slot = &mut blocks[rng.usize(..20_000)];
        std::mem::replace(slot, Block::new(heap, sizes.size())).consume(heap)
    };
    (0..4_000_000).map(replace).sum()
}

/// Makes `alive` heaps, gives each these blocks, and ends them with no block freed.
fn lives<H: GlobalAlloc>(new: impl Fn() -> H, sizes: &[usize], rounds: usize, alive: usize) -> u64 {
    let (mut heaps, mut sum) = (Vec::new(), 0);
    for _ in 0..rounds {
        heaps.extend((0..alive).map(|_| new()));
        for heap in &heaps {
            let blocks = sizes.iter().map(|&size| Block::new(heap, size));
            sum += blocks.map(|block| block.1.size() as u64).sum::<u64>();
        }
        heaps.clear();
    }
    sum
}
