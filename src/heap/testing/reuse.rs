//! Which memory a working program gets next, and what it is spared.

use super::Driver;
use crate::address::{KIB, MIB, PAGE};
use crate::os::fake::Call;
use crate::policy::WORTH_SPLITTING;
use crate::settings::Setting;
use std::time::Duration;

impl Driver {
    /// Has this thread build up a stack, and exit. The result is how many bytes its cache holds.
    fn run_a_short_thread(&mut self) -> usize {
        for _ in 0..10 {
            self.fill(64 * KIB, 256);
            self.free_all();
        }
        self.exit_thread();
        self.in_caches()
    }

    fn in_caches(&self) -> usize {
        self.heap.caches.totals().0
    }
}

#[test]
fn a_new_thread_inherits_the_blocks_of_one_that_has_exited() {
    let mut driver = Driver::new(PAGE);
    let left = driver.run_a_short_thread();
    assert!(left >= 16 * KIB);
    driver.fill(16 * KIB, 256);
    assert_eq!(driver.in_caches(), left - 16 * KIB);
    driver.finish();
}

#[test]
fn an_exited_threads_blocks_go_back_at_a_sweep_or_before_the_heap_grows() {
    let sweep: fn(&mut Driver) = Driver::sweep;
    for event in [sweep, |driver| driver.fill(8 * MIB, 4 * MIB)] {
        let mut driver = Driver::new(PAGE);
        driver.fill(MIB, MIB);
        driver.thread = 1;
        assert!(driver.run_a_short_thread() > 0);
        driver.thread = 0;
        event(&mut driver);
        assert_eq!(driver.in_caches(), 0);
        driver.finish();
    }
}

#[test]
fn an_exiting_thread_leaves_nothing_when_nothing_may_be_cached() {
    let mut driver = Driver::new(PAGE);
    driver.configure(Setting::CacheLimit(Some(0)));
    assert_eq!(driver.run_a_short_thread(), 0);
    assert_eq!(driver.heap.stats().cached_bytes, 0);
}

#[test]
fn huge_pages_are_split_to_hold_the_peak_only_for_a_large_gain() {
    let (mut was_tolerated, mut was_split) = (false, false);
    for holes in (48..128).step_by(8) {
        let mut driver = Driver::new(PAGE);
        driver.fill(20 * MIB, 64 * KIB);
        let last = driver.live.len() - 1;
        (0..holes).for_each(|hole| driver.free(last - 2 * hole));
        for _ in 0..20 {
            // None of the holes can hold this.
            driver.allocate(512 * KIB, 8, false);
            let excess = driver.heap.backend().usage().over_ceiling();
            assert!(excess < WORTH_SPLITTING, "{excess}");
            was_split |= driver.system().count(Call::Split) > 0;
            was_tolerated |= excess > 0 && !was_split;
        }
    }
    assert!(was_tolerated && was_split, "{was_tolerated} {was_split}");
}

#[test]
fn a_thread_caches_medium_blocks_by_how_often_it_needs_them() {
    let cached_after = |driver: &mut Driver, count: usize, size: usize, nanos_per_call: usize| {
        for _ in 0..100 {
            driver.fill(count * size, size);
            driver.free_all();
            driver.system().now += Duration::from_nanos((2 * count * nanos_per_call) as u64);
        }
        driver.in_caches()
    };
    let large_loop = |nanos| cached_after(&mut Driver::new(PAGE), 12, 256 * KIB, nanos);
    assert_eq!(large_loop(100), 3 * MIB);
    assert!((1..=MIB).contains(&large_loop(5_000)));
    assert_eq!(large_loop(1_000_000), 0);

    // A busy thread's next loop takes the room over.
    let mut driver = Driver::new(PAGE);
    for size in [256 * KIB, 224 * KIB, 192 * KIB] {
        assert!(cached_after(&mut driver, 3, size, 5_000) <= MIB);
        let before = driver.in_caches();
        driver.fill(3 * size, size);
        assert_eq!(driver.in_caches(), before - 3 * size);
        driver.free_all();
    }
}

#[test]
fn the_holes_that_aligned_blocks_leave_are_used_again() {
    for (size, align) in [
        (64 * KIB, 64 * KIB),
        (300 * KIB, 16 * KIB),
        (2 * MIB, 2 * MIB),
    ] {
        for is_purged in [false, true] {
            let mut driver = Driver::new(PAGE);
            let first: Vec<_> = (0..60)
                .map(|_| driver.allocate(size, align, false))
                .collect();
            driver.free_all_but_one_in(2);
            is_purged.then(|| driver.trim());
            let again = (0..20).map(|_| driver.allocate(size, align, false));
            assert!(
                again.filter(|block| first.contains(block)).count() >= 18,
                "{size}"
            );
        }
    }
}

#[test]
fn a_loop_of_temporaries_uses_no_more_addresses_than_it_needs_at_once() {
    for size in [800, 8 * KIB, 80 * KIB, 800 * KIB, 8 * MIB] {
        let mut driver = Driver::new(PAGE);
        // There is plenty of cached memory to stray into, which the CPU's cache would no longer hold.
        driver.fill(20 * size, size);
        driver.free_all();
        let mut used = std::collections::HashSet::new();
        for pass in 0..60 {
            driver.fill(3 * size, size);
            if pass >= 30 {
                used.extend(driver.live.iter().map(|live| live.block.0));
            }
            (0..3).for_each(|_| driver.free(0));
        }
        assert_eq!(used.len(), 3, "{size}");
    }
}
