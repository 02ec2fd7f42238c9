//! At rest, what the kernel holds is within 16 MiB of RSS.

use crate::block::{Block, many};
use crate::common::{KIB, MIB, assert_huge_pages_asked_for, skip};
use crate::compare::{Judge, SOON, in_child, judged, settled};
use crate::kernel::{Growth, hidden_in_huge_pages};

const TOTAL: usize = 160 * MIB;

/// `work` uses [`TOTAL`] bytes, and keeps a little of every huge page.
fn check(judge: &mut Judge, what: &str, work: impl FnOnce() -> Vec<Block>) {
    if hidden_in_huge_pages().is_none() {
        skip("only root can see what the kernel holds beyond RSS");
    }
    let [resident, hidden] = in_child(|| {
        let growth = Growth::from_now();
        let kept = work();
        let resident = settled(TOTAL / 5, || growth.now());
        let hidden = settled(16 * MIB, || hidden_in_huge_pages().unwrap_or(0));
        assert!(kept.iter().all(|block| block.holds(0..block.size(), 1)));
        [resident, hidden]
    });
    judge.at_most(&format!("{what}, bytes resident"), resident, TOTAL / 5);
    judge.at_most(
        &format!("{what}, bytes held beyond those"),
        hidden,
        16 * MIB,
    );
}

/// If these were on small pages, there would be nothing to hide.
fn on_huge_pages(size: usize) -> Vec<Block> {
    let blocks = many(size, TOTAL);
    assert_huge_pages_asked_for(TOTAL / 2);
    blocks
}

fn survivors(size: usize, one_in: usize) -> Vec<Block> {
    // A list of their own: `collect` could keep the large one.
    let mut kept = Vec::new();
    kept.extend(on_huge_pages(size).into_iter().step_by(one_in));
    kept
}

#[test]
fn a_few_survivors_do_not_hold_whole_huge_pages() {
    judged(SOON, |judge| {
        for (size, one_in) in [(700, 1500), (12 * KIB, 100), (150 * KIB, 11)] {
            check(judge, &format!("1 in {one_in} of {size} bytes"), || {
                survivors(size, one_in)
            });
        }
    });
}

#[test]
fn nor_do_they_after_a_trim() {
    judged(&[("NDALLOC_IDLE_MS", "never")], |judge| {
        check(judge, "trimmed", || {
            let kept = survivors(3000, 400);
            ndalloc::trim();
            kept
        });
    });
}

#[test]
fn shrunk_blocks_do_not_hold_whole_huge_pages() {
    judged(SOON, |judge| {
        for (from, to) in [(3 * MIB, 200 * KIB), (8 * MIB, 1100 * KIB)] {
            let shrink = || {
                on_huge_pages(from)
                    .into_iter()
                    .map(|block| block.resized(to))
                    .collect()
            };
            check(judge, &format!("from {from} to {to} bytes"), shrink);
        }
    });
}
