//! Forks on the fake system, with another thread stopped at each of its writes, locks and unlocks.

use super::Driver;
use crate::address::{KIB, MIB, PAGE};
use crate::sync::audit::{simulate_fork, stop_after};

const SURVIVOR: usize = 0;
const VICTIM: usize = 1;

/// Each kind of block, with enough of the small ones to fill stacks and spans.
const BLOCKS: [(usize, usize); 4] = [(1500, 60), (20 * KIB, 6), (70 * KIB, 4), (300 * KIB, 3)];

fn allocate_each_kind(driver: &mut Driver) {
    for (size, count) in BLOCKS {
        (0..count).for_each(|_| _ = driver.allocate(size, 8, size > MIB / 4).unwrap());
    }
}

/// Takes every lock, and moves blocks of both threads. The model knows of none that it touches.
fn work(driver: &mut Driver, mut theirs: Vec<super::Live>) {
    driver.thread = VICTIM;
    for (size, count) in BLOCKS {
        let blocks: Vec<_> = (0..count).map(|_| driver.obtain(size, 8, false)).collect();
        // SAFETY: each block is live, and is freed once.
        unsafe {
            let mut blocks = blocks.into_iter().flatten();
            let first = blocks.next().unwrap();
            let grown = driver.heap.reallocate(driver.caller(), first, 3 * size, 8);
            let theirs = theirs.extract_if(.., |live| live.size == size);
            for block in blocks.chain(grown).chain(theirs.map(|live| live.block)) {
                driver.release(block, None);
            }
        }
    }
    (0..2).for_each(|_| driver.sweep());
    driver.trim();
    driver.exit_thread();
}

/// The result is how many steps the other thread took, if it finished.
fn fork_after(steps: usize) -> Option<usize> {
    let mut driver = Driver::new(PAGE);
    // The survivor's blocks share spans and regions with those that the other thread frees.
    allocate_each_kind(&mut driver);
    let mut turns = [true, true, false].into_iter().cycle();
    let theirs = driver.live.extract_if(.., |_| turns.next().unwrap());
    let theirs = theirs.collect();
    let finished = stop_after(steps, || work(&mut driver, theirs));

    simulate_fork();
    driver.caches[VICTIM] = None;
    driver.thread = SURVIVOR;
    driver.heap.in_child(driver.caller());
    // Memory is returned and then reused, by the survivor and by a new thread. A block that is handed
    // out twice, or purged while it is live, loses its marks.
    for thread in [SURVIVOR, VICTIM, SURVIVOR] {
        driver.thread = thread;
        allocate_each_kind(&mut driver);
        driver.trim();
    }
    driver.free_all();
    driver.trim();
    // What stays is less than the child has used since, and too little to keep a sweep going.
    assert!(driver.heap.resident() <= 4 * MIB, "after {steps} steps");
    assert!(driver.heap.reclaimable() <= MIB / 4, "after {steps} steps");
    finished
}

fn fork_at_every(stride: usize) {
    let steps = fork_after(usize::MAX / 2).unwrap();
    assert!(steps > 3000, "{steps}");
    (0..steps)
        .step_by(stride)
        .for_each(|step| _ = fork_after(step));
}

#[test]
fn a_child_has_a_whole_heap_wherever_another_thread_stopped() {
    fork_at_every(11);
}

#[test]
#[ignore = "slow"]
fn a_child_has_a_whole_heap_after_every_single_step() {
    fork_at_every(1);
}
