//! Zeroed blocks are zero, and cost little where they are used sparsely.

use crate::block::{Block, many};
use crate::common::{KIB, MIB, alone};
use crate::compare::{Judge, judged};
use crate::kernel::{page_faults, resident_in};
use crate::madvise::{IGNORE_PURGES, IGNORED};
use std::sync::atomic::Ordering::Relaxed;

/// The time of such a loop goes on page faults, and on clearing the pages that are resident.
fn check_sparse_loop(judge: &mut Judge, size: usize, first: impl Fn()) {
    const ROUNDS: usize = 20;
    let writes = (size / (512 * KIB)).clamp(1, 12);
    // Either way is cheap for a small block: to clear it all, or to fault in just what is written.
    let limits =
        |[faults, bytes]: [usize; 2]| [faults.max(writes) * 13 / 10 + 2, bytes * 13 / 10 + MIB];
    let named = ["faults in a round", "bytes of the block resident"];
    judge.against_glibc(&format!("{size} bytes"), named, limits, |_| {
        first();
        let mut random = fastrand::Rng::with_seed(1);
        let mut round = || {
            let places = (0..writes).map(|_| random.usize(..size));
            places.fold(Block::zeroed(size), |block, at| block.written(at..at + 1))
        };
        (0..ROUNDS).for_each(|_| drop(round()));
        let before = page_faults();
        (0..ROUNDS).for_each(|_| drop(round()));
        let faults = (page_faults() - before) / ROUNDS;
        let last = round();
        [faults, resident_in(last.start, size).unwrap()]
    });
}

const SIZES: [usize; 7] = [
    64 * KIB,
    200 * KIB,
    640 * KIB,
    3 * MIB,
    40 * MIB,
    130 * MIB,
    1024 * MIB,
];

#[test]
fn a_sparse_loop_pays_only_for_what_it_writes() {
    judged(&[], |judge| {
        for size in SIZES {
            check_sparse_loop(judge, size, || ());
        }
    });
}

#[test]
fn so_it_does_after_a_dense_block() {
    judged(&[], |judge| {
        for size in SIZES {
            let dense = size.min(130 * MIB);
            check_sparse_loop(judge, size, || drop(Block::zeroed(dense).written(0..dense)));
        }
    });
}

fn check_zeros_when_purges_do_nothing(idle: &str, after_freeing: fn()) {
    alone(&[IGNORE_PURGES, ("NDALLOC_IDLE_MS", idle)], || {
        let sizes = [48, 5000, 40 * KIB, 300 * KIB, 3 * MIB, 40 * MIB];
        for (old, new) in sizes.into_iter().zip(sizes.into_iter().rev()) {
            for size in [old, new] {
                drop(many(old, old.max(8 * MIB)));
                after_freeing();
                let zeroed: Vec<_> = (0..(8 * MIB).div_ceil(size))
                    .map(|_| Block::zeroed(size))
                    .collect();
                assert!(
                    zeroed.iter().all(|block| block.holds(0..size, 0)),
                    "{size} bytes after {old}"
                );
            }
        }
        assert!(IGNORED.load(Relaxed) > 0, "no purge came through `madvise`");
    });
}

#[test]
fn zeros_after_a_trim_that_does_nothing() {
    check_zeros_when_purges_do_nothing("never", || _ = ndalloc::trim());
}

#[test]
fn zeros_when_every_free_purges_and_that_does_nothing() {
    check_zeros_when_purges_do_nothing("0", || ());
}
