//! Blocks that pass between threads.

use std::sync::{Mutex, mpsc};
use std::thread;

use fastrand::Rng;
use serde_json::Value;

use crate::block::{KIB, Sizes, consume_all};
use crate::process::timed;

/// One thread allocates and another frees.
pub fn producer_consumer() -> Value {
    timed(|| {
        let (sender, receiver) = mpsc::sync_channel(16);
        thread::spawn(move || {
            let mut sizes = Sizes::new(16..512, 1);
            for _ in 0..3_000 {
                sender.send(sizes.blocks(1_000)).unwrap();
            }
        });
        receiver.into_iter().map(consume_all).sum()
    })
}

/// Threads, four at a time, that each do a little work and leave some blocks behind.
pub fn short_threads() -> Value {
    let task = |seed| {
        let mut sizes = Sizes::new(16..4 * KIB, seed);
        let mut blocks = sizes.blocks(200);
        let sum = sizes.churn(&mut blocks, 800);
        blocks.truncate(20);
        (sum, blocks)
    };
    let once = |round: u64| {
        let threads = [0, 1, 2, 3].map(|i| thread::spawn(move || task(4 * round + i)));
        let results = threads.into_iter().map(|thread| thread.join().unwrap());
        results
            .map(|(sum, blocks)| sum + consume_all(blocks))
            .sum::<u64>()
    };
    timed(|| (0..400).map(once).sum())
}

/// 64 threads churn blocks, and swap them through mailboxes, as a server's workers do.
pub fn many_threads() -> Value {
    let mailboxes: Vec<_> = (0..64)
        .map(|seed| Mutex::new(Sizes::new(16..2 * KIB, seed).blocks(500)))
        .collect();
    let worker = |seed| {
        let (mut rng, mut sizes) = (Rng::with_seed(seed), Sizes::new(16..2 * KIB, 64 + seed));
        let (mut blocks, mut sum) = (sizes.blocks(500), 0);
        for _ in 0..30 {
            sum += sizes.churn(&mut blocks, 2_000);
            std::mem::swap(&mut blocks, &mut mailboxes[rng.usize(..64)].lock().unwrap());
        }
        sum + consume_all(blocks)
    };
    timed(|| {
        let freed: u64 = thread::scope(|scope| {
            let threads: Vec<_> = (0..64).map(|i| scope.spawn(move || worker(i))).collect();
            threads.into_iter().map(|t| t.join().unwrap()).sum()
        });
        // Whichever thread frees a block, each is counted once.
        let left = mailboxes
            .iter()
            .map(|mailbox| consume_all(mailbox.lock().unwrap().drain(..)));
        freed + left.sum::<u64>()
    })
}
