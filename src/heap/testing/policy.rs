//! What the heap keeps and what it returns, on a clock that only the tests move.

use super::Driver;
use crate::address::{Block, KIB, MIB, PAGE};
use crate::os::fake::Call;
use crate::settings::Setting;
use std::time::Duration;

impl Driver {
    fn fill(&mut self, total: usize, size: usize) {
        (0..total / size).for_each(|_| _ = self.allocate(size, 8, false).expect("memory"));
    }

    fn free_all_but_one_in(&mut self, spared: usize) {
        let doomed = (0..self.live.len())
            .rev()
            .filter(|index| index % spared > 0);
        doomed.for_each(|index| self.free(index));
    }

    fn cached(&self) -> usize {
        self.check();
        self.heap.stats().cached_bytes
    }

    fn held(&self) -> usize {
        self.heap.extents().totals().held
    }
}

#[test]
fn a_loop_of_temporaries_makes_no_system_calls() {
    let mut driver = Driver::new(PAGE);
    let pass = |driver: &mut Driver| {
        for size in [40 * MIB, 100 * KIB, 9 * MIB, 48] {
            driver.fill(3 * size, size);
            driver.free_all();
        }
    };
    (0..3).for_each(|_| pass(&mut driver));
    let calls = driver.system().calls.len();
    (0..5).for_each(|_| pass(&mut driver));
    assert_eq!(driver.system().calls[calls..], []);
}

#[test]
fn freed_memory_outlives_one_sweep_and_not_two() {
    let mut driver = Driver::new(PAGE);
    driver.fill(8 * MIB, 200);
    driver.fill(30 * MIB, MIB);
    driver.sweep();
    driver.free_all();
    driver.sweep();
    assert!(driver.cached() >= 38 * MIB);
    driver.sweep();
    assert_eq!(driver.cached(), 0);
    assert_eq!(driver.heap.stats().mapped_bytes, 0);
}

#[test]
fn a_busy_block_does_not_keep_the_memory_around_it() {
    let mut driver = Driver::new(PAGE);
    driver.fill(64 * MIB, 64 * MIB);
    for _ in 0..4 {
        driver.free_all();
        driver.sweep();
        driver.fill(4 * MIB, 4 * MIB);
    }
    driver.free_all();
    driver.sweep();
    assert!((2 * MIB..=6 * MIB).contains(&driver.cached()));
}

#[test]
fn free_pages_go_back_from_between_survivors_and_can_be_used_again() {
    let mut driver = Driver::new(PAGE);
    driver.fill(16 * MIB, 256);
    driver.free_all_but_one_in(128);
    (0..2).for_each(|_| driver.sweep());
    assert_eq!(driver.cached(), driver.live.len() * (PAGE - 256));

    let mapped = driver.heap.stats().mapped_bytes;
    driver.fill(15 * MIB, 256);
    assert_eq!(driver.heap.stats().mapped_bytes, mapped);
    driver.finish();
}

#[test]
fn memory_that_does_not_fit_is_returned_before_the_peak_rises() {
    let mut driver = Driver::new(PAGE);
    driver.fill(100 * MIB, 64 * KIB);
    driver.free_all_but_one_in(20);
    driver.fill(95 * MIB, 5 * MIB);
    assert!(driver.held() <= 110 * MIB, "{}", driver.held());
}

#[test]
fn a_heap_that_churns_stops_returning_and_refaulting_its_pages() {
    let (mut driver, mut random) = (Driver::new(PAGE), fastrand::Rng::with_seed(1));
    let mut churn = |driver: &mut Driver| {
        for _ in 0..10_000 {
            if driver.live.len() == 100 {
                driver.free(random.usize(..100));
            }
            driver.allocate(random.usize(33 * KIB..MIB), 8, false);
        }
        driver.system().count(Call::Purge)
    };
    let settled = churn(&mut driver);
    assert!(churn(&mut driver) <= settled + 4);
    assert!(driver.held() < driver.heap.stats().peak_live_bytes * 7 / 5);
}

#[test]
fn growing_by_small_steps_copies_each_byte_a_few_times() {
    let mut driver = Driver::new(PAGE);
    driver.fill(3, 1);
    let mut copied = 0;
    for size in (1000..4 * MIB).step_by(1000) {
        for index in 0..3 {
            let old = driver.live[index].block;
            // SAFETY: the block is live, and the model is not consulted again.
            let new = unsafe { driver.heap.reallocate(driver.caller(), old, size, 8) }.unwrap();
            driver.live[index].block = new;
            copied += if new == old { 0 } else { size };
        }
    }
    assert!(copied < 6 * 3 * 4 * MIB, "{copied}");
}

#[test]
fn a_very_large_block_grows_by_remapping() {
    let mut driver = Driver::new(PAGE);
    driver.fill(MIB, MIB);
    driver.fill(16, 16);
    (1..8).for_each(|doublings| _ = driver.resize(0, MIB << doublings, 8).unwrap());
    assert!(driver.system().count(Call::Remap) >= 3);
    assert!(driver.cached() < 10 * MIB);
}

#[test]
fn survivors_do_not_pin_the_addresses_of_blocks_that_grew() {
    let mut driver = Driver::new(PAGE);
    for survivors in 0..12 {
        // SAFETY: the block is live until it is freed, and the model does not know of it.
        unsafe {
            let mut block = driver.heap.allocate(driver.caller(), MIB, 8, false);
            for doublings in 1..8 {
                block =
                    driver
                        .heap
                        .reallocate(driver.caller(), block.unwrap(), MIB << doublings, 8);
            }
            driver.heap.free(driver.caller(), block.unwrap());
        }
        driver.allocate((survivors + 9) * MIB, 8, false);
        driver.trim();
    }
    assert!(driver.heap.stats().mapped_bytes < driver.held() + 400 * MIB);
}

#[test]
fn at_the_limit_cached_memory_goes_first_and_then_the_request_fails() {
    let mut driver = Driver::new(PAGE);
    driver.configure(Setting::Limit(Some(32 * MIB)));
    driver.fill(30 * MIB, 512);
    driver.free_all_but_one_in(100);
    driver.thread = 1;
    assert!(driver.allocate(28 * MIB, 8, false).is_some());
    assert!(driver.allocate(4 * MIB, 8, false).is_none());
    assert!(driver.resize(driver.live.len() - 1, 31 * MIB, 8).is_none());
    assert!(driver.held() <= 32 * MIB);
    driver.finish();
}

#[test]
fn a_limit_below_current_use_only_refuses_growth() {
    let mut driver = Driver::new(PAGE);
    driver.fill(20 * MIB, 10 * MIB);
    driver.configure(Setting::Limit(Some(MIB)));
    assert!(driver.allocate(100 * KIB, 8, false).is_none());
    assert!(driver.resize(0, 5 * MIB, 8).is_some());
    driver.free_all();
    assert!(driver.allocate(100 * KIB, 8, false).is_some());
}

#[test]
fn an_impossible_request_is_refused_without_touching_the_cache() {
    let mut driver = Driver::new(PAGE);
    driver.fill(4 * MIB, MIB);
    driver.free(0);
    let calls = driver.system().calls.len();
    for (size, align) in [
        (usize::MAX, 8),
        (isize::MAX as usize, 1),
        (1 << 50, 8),
        (8, 1 << 62),
    ] {
        assert!(driver.allocate(size, align, true).is_none());
        assert!(driver.resize(0, size, align).is_none());
    }
    assert_eq!(driver.system().calls.len(), calls);
}

#[test]
fn the_cache_limit_counts_extents_and_spans() {
    let mut driver = Driver::new(PAGE);
    driver.configure(Setting::CacheLimit(Some(8 * MIB)));
    driver.fill(64 * MIB, 8 * MIB);
    driver.free_all();
    assert!((4 * MIB..=8 * MIB).contains(&driver.cached()));
    driver.fill(64 * MIB, 4 * KIB);
    driver.free_all_but_one_in(16);
    assert!(driver.cached() <= 9 * MIB);
}

#[test]
fn an_idle_time_of_zero_returns_a_block_as_it_is_freed() {
    let mut driver = Driver::new(PAGE);
    driver.configure(Setting::IdleTime(Some(Duration::ZERO)));
    driver.fill(6 * MIB, 3 * MIB);
    driver.free(0);
    assert_eq!(driver.cached(), 0);
}

#[test]
fn when_addresses_run_out_the_holes_between_survivors_are_unmapped() {
    let mut driver = Driver::new(PAGE);
    driver.system().address_limit = Some(64 * MIB);
    driver.fill(60 * MIB, 128 * KIB);
    driver.free_all_but_one_in(24);
    assert!(driver.allocate(48 * MIB, 8, true).is_some());
    assert!(driver.allocate(16 * MIB, 8, true).is_none());
    driver.finish();
}

#[test]
fn zeroed_block_is_zero_after_a_failed_purge() {
    for size in [200 * KIB, 40 * MIB] {
        let mut driver = Driver::new(PAGE);
        driver.system().broken = Some(Call::Purge);
        let used = driver.allocate(size, 8, false);
        driver.free_all();
        assert_eq!(driver.trim(), 0);
        assert_eq!(driver.allocate(size, 8, true), used);
        driver.finish();
    }
}

#[test]
fn zeroing_drops_a_sparse_blocks_pages_only_if_they_were_never_touched() {
    for (faults, purges) in [(7, 1), (0, 0)] {
        let mut driver = Driver::new(PAGE);
        driver.system().faults_per_look = faults;
        // The driver writes to one page in fifty of so large a block.
        let sparse = driver.allocate(8 * MIB, 8, false);
        driver.free_all();
        assert_eq!(driver.allocate(8 * MIB, 8, true), sparse);
        assert_eq!(driver.system().count(Call::Purge), purges);
        driver.finish();
    }
}

#[test]
fn without_a_fence_a_thread_empties_its_own_cache_when_asked() {
    let mut driver = Driver::new(PAGE);
    driver.system().broken = Some(Call::Fence);
    driver.fill(64 * KIB, 64);
    driver.free_all();
    driver.thread = 1;
    driver.trim();
    assert!(driver.heap.caches.totals().0 > 0);
    driver.thread = 0;
    driver.fill(16 * KIB, 16 * KIB);
    assert_eq!(driver.heap.caches.totals().0, 0);
    driver.finish();
}

#[test]
fn the_cache_of_a_thread_that_vanished_goes_to_the_next() {
    let mut driver = Driver::new(PAGE);
    let orphan = driver.caller().unwrap();
    driver.system().gone.insert(1);
    driver.system().thread = 2;
    assert!(std::ptr::eq(driver.heap.acquire_cache().unwrap(), orphan));
    assert!(!std::ptr::eq(driver.heap.acquire_cache().unwrap(), orphan));
}

#[test]
fn an_aged_span_hands_out_blocks_in_address_order() {
    let mut driver = Driver::new(PAGE);
    driver.fill(32 * KIB, 64);
    while driver.live.len() > 1 {
        driver.free(driver.live.len() * 7919 % 1021 % driver.live.len());
    }
    driver.trim();
    let blocks: Vec<Block> = (0..500)
        .map(|_| driver.allocate(64, 8, false).unwrap())
        .collect();
    assert!(blocks.is_sorted());
}

#[test]
fn huge_pages_are_for_large_blocks_and_big_heaps_unless_refused() {
    let advised = |allowed, total, size| {
        let mut driver = Driver::new(PAGE);
        driver.configure(Setting::HugePages(allowed));
        driver.fill(total, size);
        !driver.system().advised.is_empty()
    };
    assert!(advised(true, 6 * MIB, 6 * MIB) && advised(true, 32 * MIB, 4 * KIB));
    assert!(!advised(true, MIB, 4 * KIB));
    assert!(!advised(false, 6 * MIB, 6 * MIB) && !advised(false, 32 * MIB, 4 * KIB));
}

#[test]
fn middling_blocks_share_huge_pages_only_if_the_program_fills_them() {
    for (faults, shared) in [(256, true), (8, false)] {
        let mut driver = Driver::new(PAGE);
        driver.system().faults_per_look = faults;
        driver.fill(64 * MIB, 64 * KIB);
        assert_eq!(driver.system().advised.len() * 2 * MIB > 16 * MIB, shared);
    }
}

#[test]
fn a_first_very_large_zeroed_block_gets_huge_pages_only_as_an_array() {
    let mut driver = Driver::new(PAGE);
    driver.allocate(32 * MIB, 8, true);
    assert!(driver.system().advised.is_empty());
    driver.configure(Setting::ZerosAreArrays);
    driver.allocate(32 * MIB, 8, true);
    assert!(driver.system().advised.len() >= 15);
}
