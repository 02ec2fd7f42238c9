//! Blocks that are barely used take at most twice what they do on glibc, plus 32 MiB.

use crate::block::{Block, many};
use crate::common::{KIB, MIB};
use crate::compare::{Judge, judged};
use crate::kernel::{Growth, Mapping};

/// Makes `count` blocks of `size` with `make`, which is also given each one's number.
fn check(judge: &mut Judge, count: usize, size: usize, make: impl Fn(usize) -> Block) {
    let limit = |[glibc]: [usize; 1]| [2 * glibc + 32 * MIB];
    judge.against_glibc(&format!("{count} of {size} bytes"), ["peak"], limit, |_| {
        let growth = Growth::from_now();
        let _blocks: Vec<_> = (0..count).map(&make).collect();
        [growth.peak()]
    });
}

const SHAPES: [(usize, usize); 5] = [
    (4000, 64 * KIB),
    (1000, 384 * KIB),
    (300, MIB + 1),
    (100, 6 * MIB),
    (50, 64 * MIB),
];

#[test]
fn buffers_written_at_the_front() {
    judged(&[], |judge| {
        for (count, size) in SHAPES {
            check(judge, count, size, |_| {
                Block::untouched(size).written(0..3000)
            });
        }
    });
}

#[test]
fn stacks_written_at_the_back() {
    judged(&[], |judge| {
        for (count, size) in SHAPES {
            check(judge, count, size, |_| {
                Block::untouched(size).written(size - 6000..size)
            });
        }
    });
}

#[test]
fn zeroed_blocks_written_at_both_ends() {
    judged(&[], |judge| {
        for (count, size) in SHAPES {
            check(judge, count, size, |_| {
                Block::zeroed(size).written(0..1).written(size - 1..size)
            });
        }
    });
}

fn here_and_there(block: Block) -> Block {
    let places = (0..block.size()).step_by(MIB);
    places.fold(block, |block, at| block.written(at..at + 1))
}

#[test]
fn tables_written_here_and_there() {
    judged(&[], |judge| {
        for (count, size) in [(100, 6 * MIB), (16, 64 * MIB), (1, 1024 * MIB)] {
            for make in [Block::untouched, Block::zeroed] {
                check(judge, count, size, |_| here_and_there(make(size)));
                check(judge, count, size, |_| {
                    here_and_there(make(size).written(0..size / 100))
                });
            }
        }
    });
}

#[test]
fn tables_between_filled_blocks() {
    judged(&[], |judge| {
        check(judge, 60, 64 * MIB, |i| match i % 2 {
            0 => Block::filled(4 * MIB),
            _ => here_and_there(Block::untouched(64 * MIB)),
        });
    });
}

#[test]
fn decompressors_that_fill_up_to_a_twentieth() {
    judged(&[], |judge| {
        for (count, size) in [(200, 2 * MIB), (60, 16 * MIB)] {
            check(judge, count, size, |i| {
                Block::untouched(size).written(0..size / 200 * (1 + i % 10))
            });
        }
    });
}

#[test]
fn while_the_program_takes_page_faults_elsewhere() {
    judged(&[], |judge| {
        for (count, size) in [(1500, 128 * KIB), (400, 512 * KIB)] {
            check(judge, count, size, |_| {
                drop(Mapping::filled(size * 3 / 4));
                Block::untouched(size).written(0..1)
            });
        }
    });
}

#[test]
fn among_and_after_filled_blocks_of_the_same_size() {
    judged(&[], |judge| {
        for (count, size) in [(800, 512 * KIB), (100, 5 * MIB)] {
            check(judge, count, size, |i| {
                Block::untouched(size).written(0..if i % 25 == 0 { size } else { 1 })
            });
            check(judge, count, size, |i| {
                if i == 0 {
                    drop(many(size, 30 * MIB));
                }
                Block::untouched(size).written(0..1)
            });
        }
    });
}
