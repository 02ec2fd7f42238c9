//! What threads share, by count. One real thread takes the part of many in turn, so these tests show which
//! locks and counters threads have in common. They say nothing of time, or of sharing within a cache line.

use super::Driver;
use crate::address::{Block, KIB, MIB, PAGE};
use crate::os::fake::Call;
use crate::settings::Setting;
use crate::sync::audit;
use std::collections::HashMap;
use std::ops::RangeInclusive;

const BLOCKS: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Pattern {
    Replace,
    Zeroed,
    Grow,
}

/// Threads that each keep a few blocks, and change one at random at each step.
struct Threads {
    driver: Driver,
    blocks: Vec<[Option<(Block, usize)>; BLOCKS]>,
    random: fastrand::Rng,
}

/// For each 1,000 steps: uses of a lock or a counter by any thread but the one that uses it most, and system
/// calls. That counts nearly every use of a process-wide one.
#[derive(Debug)]
struct Shared {
    locks: usize,
    writes: usize,
    system_calls: usize,
}

impl Threads {
    fn new(count: usize, cores: usize, memory: usize) -> Self {
        let mut driver = Driver::new(PAGE);
        driver.system().cores = cores;
        driver.caches = vec![None; count];
        Setting::defaults(memory)
            .into_iter()
            .for_each(|setting| driver.heap.store(setting));
        Self {
            driver,
            blocks: vec![[None; BLOCKS]; count],
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn step(&mut self, thread: usize, pattern: Pattern, sizes: &RangeInclusive<usize>) {
        let (driver, random) = (&mut self.driver, &mut self.random);
        driver.thread = thread;
        let place = &mut self.blocks[thread][random.usize(..BLOCKS)];
        // SAFETY: the block is in use until its place is written again.
        *place = unsafe {
            match (pattern, *place) {
                (Pattern::Grow, Some((block, size))) if size + size / 2 <= *sizes.end() => {
                    let size = size + random.usize(1..=size / 2);
                    (driver.heap.reallocate(driver.caller(), block, size, 8))
                        .map(|block| (block, size))
                }
                (_, old) => {
                    old.inspect(|&(block, _)| driver.release(block, None));
                    let (size, zeroed) = match pattern {
                        Pattern::Grow => (*sizes.start(), false),
                        _ => (
                            random.usize(sizes.clone()),
                            matches!(pattern, Pattern::Zeroed),
                        ),
                    };
                    driver.obtain(size, 8, zeroed).map(|block| (block, size))
                }
            }
        };
        assert!(place.is_some());
    }

    /// Each thread makes `steps` steps, a few at a time.
    fn run(&mut self, steps: usize, pattern: Pattern, sizes: &RangeInclusive<usize>) -> Shared {
        const TURN: usize = 20;
        let (threads, calls) = (self.blocks.len(), self.driver.system().calls.len());
        // How often each thread has used each address.
        let mut uses: [HashMap<usize, Vec<usize>>; 2] = Default::default();
        for thread in (0..threads).cycle().take(threads * steps / TURN) {
            let log = audit::log(|| (0..TURN).for_each(|_| self.step(thread, pattern, sizes)));
            for (uses, addresses) in uses.iter_mut().zip([log.locks, log.writes]) {
                for address in addresses {
                    uses.entry(address).or_insert_with(|| vec![0; threads])[thread] += 1;
                }
            }
        }
        let per_thousand = |count: usize| (count * 1000).div_ceil(threads * steps);
        let by_others =
            |counts: Vec<usize>| counts.iter().sum::<usize>() - counts.iter().max().unwrap();
        let [locks, writes] =
            uses.map(|uses| per_thousand(uses.into_values().map(by_others).sum()));
        let system_calls = per_thousand(self.driver.system().calls.len() - calls);
        Shared {
            locks,
            writes,
            system_calls,
        }
    }
}

fn assert_shares_next_to_nothing(pattern: Pattern, sizes: RangeInclusive<usize>, warm_up: usize) {
    for count in [4, 64] {
        let mut threads = Threads::new(count, count, count * 4096 * MIB);
        for thread in (0..count).cycle().take(count * warm_up) {
            threads.step(thread, pattern, &sizes);
        }
        let shared = threads.run(warm_up / 8, pattern, &sizes);
        println!("{pattern:?} {sizes:?} on {count} threads: {shared:?}");
        assert!(shared.locks <= 10 && shared.writes <= 20 && shared.system_calls <= 10);
    }
}

#[test]
fn threads_that_replace_blocks_share_next_to_nothing() {
    for sizes in [
        8..=KIB,
        KIB..=32 * KIB,
        33 * KIB..=256 * KIB,
        256 * KIB..=MIB,
        MIB..=8 * MIB,
    ] {
        assert_shares_next_to_nothing(Pattern::Replace, sizes, 16_000);
    }
}

#[test]
fn threads_that_grow_blocks_share_next_to_nothing() {
    for sizes in [8..=32 * KIB, 33 * KIB..=256 * KIB, 256 * KIB..=MIB] {
        assert_shares_next_to_nothing(Pattern::Grow, sizes, 8000);
    }
}

#[test]
fn threads_that_zero_blocks_share_next_to_nothing() {
    assert_shares_next_to_nothing(Pattern::Zeroed, 8..=32 * KIB, 12_000);
    for sizes in [33 * KIB..=256 * KIB, 256 * KIB..=MIB] {
        assert_shares_next_to_nothing(Pattern::Zeroed, sizes, 3200);
    }
}

#[test]
fn the_counts_do_show_threads_that_share_an_arena() {
    let (mut threads, sizes) = (Threads::new(64, 1, 8192 * MIB), 256 * KIB..=MIB);
    threads.run(200, Pattern::Replace, &sizes);
    assert!(threads.run(100, Pattern::Replace, &sizes).locks >= 1500);
}

#[test]
fn hundreds_of_threads_share_one_budget_for_their_caches() {
    let mut threads = Threads::new(300, 2, 8192 * MIB);
    threads.run(400, Pattern::Replace, &(8..=256 * KIB));
    let in_caches = threads.driver.heap.caches.totals().0;
    assert!((8 * MIB..=80 * MIB).contains(&in_caches), "{in_caches}");
}

#[test]
fn many_threads_in_a_small_container_purge_nothing_in_a_steady_state() {
    for sizes in [8..=KIB, 8..=64 * KIB] {
        let mut threads = Threads::new(200, 2, 512 * MIB);
        threads.run(600, Pattern::Replace, &sizes);
        let purges = threads.driver.system().count(Call::Purge);
        assert!(threads.run(200, Pattern::Replace, &sizes).system_calls <= 2);
        assert!(threads.driver.system().count(Call::Purge) <= purges + 4);
        assert!(threads.driver.heap.stats().cached_bytes <= 64 * MIB);
    }
}
