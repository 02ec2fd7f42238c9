//! A huge block grows without a second copy, wherever in the heap it lies.

use crate::block::{Block, many};
use crate::common::{KIB, MIB};
use crate::compare::{Judge, judged};
use crate::kernel::Growth;

/// The blocks are large enough that a copy would be far over this.
fn check(judge: &mut Judge, what: &str, work: impl Fn()) {
    judge.against_glibc(
        what,
        ["peak"],
        |[glibc]| [glibc + 32 * MIB],
        |_| {
            let growth = Growth::from_now();
            work();
            [growth.peak()]
        },
    );
}

#[test]
fn in_the_place_of_freed_blocks() {
    judged(&[], |judge| {
        for freed in [180 * MIB, 3 * MIB] {
            check(judge, &format!("after blocks of {freed} bytes"), || {
                drop(many(freed, 180 * MIB));
                let size = 130 * MIB + 12345;
                let (table, _neighbour) = (Block::filled(size), Block::filled(35 * MIB));
                assert!(table.resized(400 * MIB).holds(0..size, 1));
            });
        }
    });
}

#[test]
fn by_several_steps_with_new_neighbours_between() {
    judged(&[], |judge| {
        for (first, percent) in [(100 * KIB, 200), (100 * MIB, 115)] {
            check(
                judge,
                &format!("from {first} bytes, to {percent}% each time"),
                || {
                    drop(Block::filled(120 * MIB));
                    let (mut table, mut neighbours) = (Block::filled(first), Vec::new());
                    while table.size() < 160 * MIB {
                        let (old, new) = (table.size(), table.size() * percent / 100);
                        neighbours.push(Block::filled(old / 32));
                        table = table.resized(new).written(old..new.min(130 * MIB).max(old));
                    }
                    assert!(table.holds(0..130 * MIB, 1));
                },
            );
        }
    });
}

#[test]
fn untouched_pages_stay_untouched() {
    judged(&[], |judge| {
        check(judge, "1 MiB written of 200", || {
            drop(Block::untouched(300 * MIB));
            let table = Block::untouched(200 * MIB).written(0..MIB);
            let _neighbour = Block::untouched(50 * MIB);
            assert!(
                table
                    .resized(700 * MIB)
                    .resized(1500 * MIB)
                    .holds(0..MIB, 1)
            );
        });
    });
}
