//! A fork is cheap, its child is small, and advice about forks ends with the block that it was for.

use crate::block::{Block, many};
use crate::common::concurrent::fork;
use crate::common::{KIB, MIB, eventually};
use crate::compare::{Judge, in_child, judged};
use crate::kernel::{Growth, resident_in};
use crate::madvise::CALLS;
use libc::{MADV_DONTFORK, MADV_WIPEONFORK, c_int};

const TOTAL: usize = 200 * MIB;

/// Forks once all blocks of [`TOTAL`] but the `kept` ones are freed. A system call for each hole would
/// cost the parent many times what copying its page tables does.
fn check_fork(
    judge: &mut Judge,
    size: usize,
    child_limit: usize,
    mut kept: impl FnMut(usize) -> bool,
) {
    let [calls, child] = in_child(|| {
        let growth = Growth::from_now();
        let (mut blocks, mut numbers) = (many(size, TOTAL), 0..);
        blocks.retain(|_| kept(numbers.next().unwrap()));
        let before = CALLS.get();
        let [child] = in_child(|| {
            // The child's first call sets about returning what the parent had cached.
            drop(std::hint::black_box(Box::new(1)));
            eventually("the child is small", || growth.now() <= child_limit);
            let child = growth.now();
            assert!(blocks.iter().all(|block| block.holds(0..size, 1)));
            [child]
        });
        [CALLS.get() - before, child]
    });
    judge.at_most(
        &format!("blocks of {size} bytes, calls of madvise"),
        calls,
        5 * TOTAL / MIB,
    );
    judge.at_most(
        &format!("blocks of {size} bytes, bytes in the child"),
        child,
        child_limit,
    );
}

#[test]
fn after_scattered_frees() {
    judged(&[], |judge| {
        // Each limit is a tenth over the pages that have a live block in them.
        for (size, child_limit) in [
            (1500, 124 * MIB),
            (10 * KIB, 54 * MIB),
            (70 * KIB, 46 * MIB),
        ] {
            let mut random = fastrand::Rng::with_seed(1);
            check_fork(judge, size, child_limit, |_| random.usize(..5) == 0);
        }
    });
}

#[test]
fn after_freeing_long_runs() {
    judged(&[], |judge| {
        for size in [900, 300 * KIB, 5 * MIB] {
            let period = 50 * MIB / size;
            check_fork(judge, size, TOTAL / 10 + 16 * MIB, |number| {
                number % period < period / 10
            });
        }
    });
}

fn advised(size: usize, advice: c_int) -> Block {
    let block = Block::page_aligned(size);
    // SAFETY: the range is the block, and this advice changes nothing in this process.
    let result = unsafe { libc::madvise(block.start.cast(), size, advice) };
    assert_eq!(result, 0);
    block
}

fn check_advice_ends_with_the_block(advice: c_int) {
    judged(&[], |_| {
        for size in [256 * KIB, 3 * MIB, 48 * MIB] {
            for reused_as in [100, 20 * KIB, size] {
                in_child(|| {
                    drop(advised(size, advice));
                    let blocks = many(reused_as, (2 * size).min(48 * MIB));
                    eprintln!("{size} bytes, reused in blocks of {reused_as}");
                    fork(
                        || assert!(blocks.iter().all(|block| block.holds(0..reused_as, 1))),
                        || (),
                    );
                    []
                });
            }
        }
        // Again and again in one process, with a trim in between.
        for round in 0..4 {
            drop(advised(40 * MIB, advice));
            if round % 2 == 1 {
                ndalloc::trim();
            }
            let blocks = many(MIB, 8 * MIB);
            fork(
                || assert!(blocks.iter().all(|block| block.holds(0..MIB, 1))),
                || (),
            );
        }
    });
}

#[test]
fn a_child_has_the_blocks_that_reuse_dontfork_memory() {
    check_advice_ends_with_the_block(MADV_DONTFORK);
}

#[test]
fn a_child_has_the_blocks_that_reuse_wipeonfork_memory() {
    check_advice_ends_with_the_block(MADV_WIPEONFORK);
}

#[test]
fn a_child_can_allocate_where_dontfork_memory_was_freed() {
    judged(&[], |_| {
        for size in [256 * KIB, 3 * MIB, 48 * MIB] {
            in_child(|| {
                drop(advised(size, MADV_DONTFORK));
                fork(|| drop([many(size, size), many(1000, size)]), || ());
                []
            });
        }
    });
}

/// Programs rely on it to keep keys, and memory that a device writes to, out of their children.
#[test]
fn advice_holds_while_its_block_lives() {
    judged(&[], |_| {
        for size in [256 * KIB, 3 * MIB, 48 * MIB] {
            let (wiped, absent) = (advised(size, MADV_WIPEONFORK), advised(size, MADV_DONTFORK));
            let child = || {
                assert!(resident_in(absent.start, 1).is_none());
                assert!(wiped.holds(0..size, 0));
            };
            fork(child, || ());
            std::mem::forget((wiped, absent));
        }
    });
}
