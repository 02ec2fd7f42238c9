//! No call of the program's does more than a millisecond of housekeeping, on a clock that system calls move.

use super::Driver;
use crate::address::{KIB, MIB, PAGE};
use crate::os::fake::Call;
use crate::settings::Setting;
use std::time::Duration;

impl Driver {
    fn with_slow_system(total: usize, size: usize) -> Self {
        let mut driver = Self::new(PAGE);
        driver.fill(total, size);
        driver.system().call_time = Duration::from_micros(20);
        driver
    }

    fn briefly(&mut self, call: impl FnOnce(&mut Self)) {
        let start = self.system().now;
        call(self);
        let taken = self.system().now - start;
        assert!(taken <= Duration::from_millis(1), "{taken:?}");
    }
}

#[test]
fn frees_over_the_cache_limit_leave_the_rest_to_the_background_thread() {
    let mut driver = Driver::with_slow_system(64 * MIB, 4 * KIB);
    driver.heap.note_helper(true);
    driver.configure(Setting::CacheLimit(Some(8 * MIB)));
    for index in (0..driver.live.len()).rev().filter(|index| index % 4 > 0) {
        driver.briefly(|driver| driver.free(index));
    }
    assert!(driver.heap.take_summons() && driver.system().count(Call::Split) == 0);
    driver.system().now += Duration::from_secs(1);
    driver.heap.catch_up();
    // Of the 48 MiB, dirty pages may keep half of the limit, and spans less than 8 MiB.
    assert!(driver.heap.stats().cached_bytes <= 12 * MIB);
    driver.finish();
}

#[test]
fn so_does_an_allocation_that_passes_the_ceiling() {
    let mut driver = Driver::with_slow_system(64 * MIB, 64 * KIB);
    driver.free_all_but_one_in(2);
    driver.briefly(|driver| driver.fill(30 * MIB, 30 * MIB));
    assert!(driver.heap.take_summons() && driver.heap.resident() > 80 * MIB);
    driver.heap.catch_up();
    assert!(driver.heap.resident() <= 72 * MIB);
    driver.finish();
}

#[test]
fn later_calls_finish_a_sweep_that_one_call_began() {
    let mut driver = Driver::with_slow_system(40 * MIB, 400 * KIB);
    driver.free_all_but_one_in(2);
    (0..2).for_each(|_| driver.briefly(|driver| driver.heap.sweep(true)));
    assert!(driver.heap.stats().cached_bytes > 10 * MIB);
    for _ in 0..30 {
        driver.briefly(|driver| _ = driver.allocate(usize::MAX, 8, false));
    }
    assert_eq!(driver.heap.stats().cached_bytes, 0);
}

#[test]
fn a_sweep_that_finishes_after_its_deadline_is_not_repeated() {
    let mut driver = Driver::with_slow_system(40 * MIB, 400 * KIB);
    driver.free_all_but_one_in(2);
    let cached = driver.heap.stats().cached_bytes;
    driver.system().call_time = Duration::from_millis(1);
    driver.heap.sweep(true);
    driver.heap.catch_up();
    assert_eq!(driver.heap.stats().cached_bytes, cached);
}

#[test]
fn a_sweep_that_is_cut_short_spares_what_was_freed_lately() {
    let mut driver = Driver::with_slow_system(16 * MIB, 4 * KIB);
    let young = driver.live.split_off(0);
    driver.fill(8 * MIB, 400 * KIB);
    driver.free_all_but_one_in(2);
    driver.sweep();
    let old = std::mem::replace(&mut driver.live, young);
    driver.free_all_but_one_in(2);
    driver.live.extend(old);
    driver.heap.sweep(true);
    (0..30).for_each(|_| _ = driver.allocate(usize::MAX, 8, false));
    assert!((7 * MIB..9 * MIB).contains(&driver.heap.stats().cached_bytes));
}

#[test]
fn the_free_of_a_large_block_meets_the_cache_limit_by_itself() {
    let mut driver = Driver::with_slow_system(400 * MIB, 400 * MIB);
    driver.configure(Setting::CacheLimit(Some(8 * MIB)));
    driver.free_all();
    assert!(driver.heap.stats().cached_bytes <= 8 * MIB);
}

#[test]
fn with_the_thread_forbidden_a_call_finishes_its_work() {
    let mut driver = Driver::with_slow_system(64 * MIB, 64 * KIB);
    driver.configure(Setting::HelperThread(false));
    driver.free_all_but_one_in(2);
    driver.fill(30 * MIB, 30 * MIB);
    assert!(driver.heap.resident() <= 72 * MIB);
}

/// Has 300 threads allocate and free this many `blocks` each, and then exit together.
fn after_many_threads(blocks: usize) -> Driver {
    let mut driver = Driver::new(PAGE);
    driver.caches = vec![None; 300];
    for thread in 0..driver.caches.len() {
        driver.thread = thread;
        driver.fill(blocks * 64, 64);
        driver.free_all();
    }
    for thread in 1..driver.caches.len() {
        driver.thread = thread;
        driver.exit_thread();
    }
    driver.thread = 0;
    driver
}

#[test]
fn threads_that_allocate_little_leave_few_mappings_for_a_fork_to_copy() {
    let driver = after_many_threads(1);
    let mappings = driver.system().count(Call::MapMetadata);
    assert!(mappings < 100, "{mappings}");
    driver.finish();
}

#[test]
fn a_growing_heap_unmaps_the_slots_of_exited_threads_a_few_at_a_time() {
    let mut driver = after_many_threads(40);
    let before = driver.system().count(Call::Unmap);
    driver.system().call_time = Duration::from_micros(20);
    for _ in 0..4 {
        driver.briefly(|driver| driver.fill(4 * MIB, 4 * MIB));
    }
    assert!(driver.system().count(Call::Unmap) > before);
    driver.trim();
    assert!(driver.system().count(Call::Unmap) >= before + 299);
    driver.finish();
}
