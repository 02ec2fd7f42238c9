//! How much memory an allocator holds. Sizes are in bytes above what the process started with.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::block::{Block, KIB, MIB, Sizes};
use crate::process::{mark, peak, resident};

pub const ALL: &[crate::Workload] = &[
    ("all-sizes", all_sizes),
    ("sleeping-allocators", sleeping_allocators),
    ("sleeping-freers", sleeping_freers),
    ("survivors", survivors),
    ("five-phases", five_phases),
    ("other-allocator", other_allocator),
    ("bursts", bursts),
    ("slowest-call", slowest_call),
];

const REST: Duration = Duration::from_secs(3);
const LONG_REST: Duration = Duration::from_secs(60);

/// Has memory measured 3 s after `work`, with no further call to the allocator, and with the
/// argument `--long` also after 60 s. What `work` returns stays alive.
fn after_rest<T>(work: impl FnOnce() -> T) -> Value {
    let long = std::env::args().any(|argument| argument == "--long");
    mark("start");
    let _alive = black_box(work());
    sleep(REST);
    mark("rested");
    if long {
        sleep(LONG_REST - REST);
        mark("long-rested");
    }
    json!({})
}

fn sleep_for_ever() -> ! {
    loop {
        thread::park();
    }
}

/// Frees 600 MiB in blocks of 16 bytes to 1 MiB.
fn all_sizes() -> Value {
    after_rest(|| drop(Sizes::new(16..MIB, 1).fill(600 * MIB)))
}

/// Frees 512 MiB, in blocks of 16 bytes to 64 KiB, that 16 sleeping threads allocated.
fn sleeping_allocators() -> Value {
    after_rest(|| {
        let (sender, receiver) = mpsc::channel();
        for seed in 0..16 {
            let sender = sender.clone();
            thread::spawn(move || {
                sender
                    .send(Sizes::new(16..64 * KIB, seed).fill(32 * MIB))
                    .unwrap();
                sleep_for_ever()
            });
        }
        let all: Vec<_> = receiver.iter().take(16).collect();
        drop(all);
    })
}

/// 16 threads each free 32 MiB, in blocks of 16 bytes to 1 KiB, in random order, then sleep.
fn sleeping_freers() -> Value {
    after_rest(|| {
        let barrier = Arc::new(Barrier::new(17));
        for seed in 0..16 {
            let barrier = barrier.clone();
            thread::spawn(move || {
                let mut blocks = Sizes::new(16..KIB, seed).fill(32 * MIB);
                Rng::with_seed(seed).shuffle(&mut blocks);
                barrier.wait();
                drop(blocks);
                barrier.wait();
                sleep_for_ever()
            });
        }
        barrier.wait();
        barrier.wait();
    })
}

/// Frees all but 1 block in 500 of 400 MiB, in blocks of 32 bytes to 4 KiB.
fn survivors() -> Value {
    after_rest(|| {
        let blocks = Sizes::new(32..4 * KIB, 1).fill(400 * MIB);
        // A list of their own: `collect` could keep the large one.
        let mut survivors = Vec::new();
        survivors.extend(blocks.into_iter().step_by(500));
        survivors
    })
}

/// Holds 200 MiB five times, in other sizes each time.
fn five_phases() -> Value {
    let start = resident();
    mark("start");
    for smallest in [64, 32 * KIB, 512, 512 * KIB, 4 * KIB] {
        let _blocks = Sizes::new(smallest..4 * smallest, 1).fill(200 * MIB);
        mark("peak");
    }
    json!({"peak": peak() - start})
}

/// Frees an array of 200 MiB, then uses as large a block from the C library.
fn other_allocator() -> Value {
    let start = resident();
    mark("start");
    drop(Block::new(200 * MIB, 1));
    let layout = Layout::new::<[u8; 200 * MIB]>();
    // SAFETY: the layout is not empty; the block is checked, written within it and freed once.
    unsafe {
        let block = System.alloc(layout);
        assert!(!block.is_null());
        block.write_bytes(1, layout.size());
        mark("peak");
        System.dealloc(black_box(block), layout);
    }
    json!({"peak": peak() - start})
}

/// Has the whole process sampled through three bursts of work, each followed by a rest.
fn bursts() -> Value {
    const PERIOD: Duration = Duration::from_secs(5);
    const BUSY: Duration = Duration::from_secs(2);

    mark("series");
    let start = Instant::now();
    let sleep_until = |time: Duration| sleep(time.saturating_sub(start.elapsed()));
    let bursts = [(16..MIB, 400), (32..4 * KIB, 150), (4 * KIB..4 * MIB, 300)];
    for (i, (range, mib)) in (0..).zip(bursts) {
        sleep_until(PERIOD * i);
        let mut sizes = Sizes::new(range, 1);
        let mut blocks = sizes.fill(mib * MIB);
        while start.elapsed() < PERIOD * i + BUSY {
            sizes.churn(&mut blocks, 100);
        }
    }
    sleep_until(3 * PERIOD);
    mark("rested");
    let busy = [0, 1, 2].map(|i| [PERIOD * i, PERIOD * i + BUSY].map(|time| time.as_secs_f64()));
    json!({"peak": peak(), "busy": busy})
}

/// Frees 1 GiB, then times each call of a small busy job while that memory is given back.
fn slowest_call() -> Value {
    /// Returning takes a fraction of the rest, so a tail over all of it could hide a stall.
    const SLICE: Duration = Duration::from_millis(100);

    let mut times = vec![Duration::MAX; 2_000_000];
    let mut sizes = Sizes::new(16..256 * KIB, 1);
    let mut blocks = sizes.blocks(500);
    sizes.churn(&mut blocks, 20_000);
    mark("start");
    drop(Sizes::new(16..MIB, 2).fill(1024 * MIB));

    let (mut rng, began) = (Rng::with_seed(3), Instant::now());
    let (mut tails, mut slowest) = (Vec::with_capacity(64), Duration::ZERO);
    while began.elapsed() < REST {
        times.clear();
        let slice = Instant::now();
        while slice.elapsed() < SLICE && times.len() < times.capacity() {
            let (old, size) = (blocks.swap_remove(rng.usize(..blocks.len())), sizes.size());
            let before = Instant::now();
            drop(old);
            let between = Instant::now();
            let new = black_box(Box::new_uninit_slice(size));
            times.extend([between - before, between.elapsed()]);
            blocks.push(Block::written(new, 1));
        }
        let rank = times.len() - 1 - times.len() / 10_000;
        let (_, &mut tail, above) = times.select_nth_unstable(rank);
        slowest = above.iter().fold(slowest.max(tail), |a, &b| a.max(b));
        tails.push(tail.as_secs_f64());
    }
    mark("rested");
    tails.sort_by(f64::total_cmp);
    json!({
        "usual-tail": tails[tails.len() / 2],
        "worst-tail": tails.last(),
        "slowest": slowest.as_secs_f64(),
    })
}
