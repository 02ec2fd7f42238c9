//! What the heap keeps and what it returns, on a clock that only the tests move.

use super::Driver;
use crate::address::{Block, KIB, MIB, PAGE, Pages};
use crate::class::Class;
use crate::os::fake::Call;
use crate::settings::Setting;
use std::time::Duration;

impl Driver {
    pub(crate) fn fill(&mut self, total: usize, size: usize) {
        (0..total / size).for_each(|_| _ = self.allocate(size, 8, false).expect("memory"));
    }

    pub(crate) fn free_all_but_one_in(&mut self, spared: usize) {
        let doomed = (0..self.live.len())
            .rev()
            .filter(|index| index % spared > 0);
        doomed.for_each(|index| self.free(index));
    }

    /// A block that the model does not know of, whose first `touched` bytes are written.
    pub(super) fn use_block(&mut self, size: usize, zeroed: bool, touched: usize) -> Block {
        let block = self.obtain(size, 8, zeroed).expect("memory");
        // SAFETY: the block is new and this long.
        unsafe {
            assert!(!zeroed || block.as_ptr().read() == 0);
            block.as_ptr().write_bytes(1, size.min(touched));
        }
        self.unmodelled.push(block);
        block
    }

    pub(super) fn free_unmodelled(&mut self) {
        for block in std::mem::take(&mut self.unmodelled) {
            // SAFETY: the block has left the list.
            unsafe { self.release(block, None) };
        }
    }

    pub(crate) fn use_and_free(&mut self, size: usize) {
        self.use_block(size, false, size);
        self.free_unmodelled();
    }

    /// Has each thread use small and medium blocks until it caches them. The heap must hold no others.
    pub(crate) fn fill_every_threads_cache(&mut self) {
        for thread in 0..super::THREADS {
            self.thread = thread;
            let before = self.heap.caches.granted();
            for _ in 0..20 {
                for size in [48, 2000, 20 * KIB, 100 * KIB] {
                    self.fill(4 * size, size);
                }
                self.free_all();
            }
            assert!(self.heap.caches.granted() > before + 100 * KIB);
        }
    }

    fn advised(&self) -> usize {
        self.system().advised.len() * 2 * MIB
    }

    fn cached(&self) -> usize {
        self.check();
        self.heap.stats().cached_bytes
    }

    fn resident(&self) -> usize {
        self.heap.resident()
    }
}

#[test]
fn a_loop_of_temporaries_maps_and_purges_nothing() {
    let mut driver = Driver::new(PAGE);
    let pass = |driver: &mut Driver| {
        for size in [40 * MIB, 100 * KIB, 9 * MIB, 48] {
            driver.fill(3 * size, size);
            driver.free_all();
        }
    };
    // The smallest class gets its stack in the third pass.
    (0..5).for_each(|_| pass(&mut driver));
    let calls = driver.system().calls.len();
    (0..5).for_each(|_| pass(&mut driver));
    // glibc would unmap the three largest, so their advice is reset.
    assert_eq!(driver.system().calls[calls..], [Call::Reset; 5 * 3]);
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
    assert!(driver.resident() <= 110 * MIB, "{}", driver.resident());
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
    assert!(driver.resident() < driver.heap.stats().peak_live_bytes * 7 / 5);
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
    (1..9).for_each(|doublings| _ = driver.resize(0, MIB << doublings, 8).unwrap());
    assert!(driver.system().count(Call::Remap) >= 3);
    assert!(driver.cached() < 20 * MIB);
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
    assert!(driver.heap.stats().mapped_bytes < driver.resident() + 400 * MIB);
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
    assert!(driver.resident() <= 32 * MIB);
    driver.finish();
}

#[test]
fn at_the_limit_a_resident_block_is_found_behind_purged_spans() {
    let mut driver = Driver::new(PAGE);
    driver.thread = super::THREADS;
    driver.fill(2 * MIB, 256);
    let full = driver.live.split_off(driver.live.len() - 512);
    driver.free_all_but_one_in(128);
    driver.live.extend(full);
    driver.trim();
    driver.configure(Setting::Limit(Some(driver.resident())));
    driver.free(driver.live.len() - 256);
    driver.trim();
    assert!(driver.allocate(256, 8, false).is_some());
    driver.finish();
}

#[test]
fn room_to_grow_takes_little_of_the_limit() {
    let mut driver = Driver::new(PAGE);
    driver.configure(Setting::Limit(Some(100 * MIB)));
    driver.fill(64 * MIB, 64 * MIB);
    driver.fill(2 * MIB, 2 * MIB);
    assert!(
        driver.resize(0, 65 * MIB, 8).is_some() && driver.allocate(30 * MIB, 8, false).is_some()
    );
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
fn under_a_limit_on_addresses_what_is_freed_is_unmapped() {
    for size in [60 * MIB, MIB, 100 * KIB, 2000] {
        let mut driver = Driver::new(PAGE);
        driver.system().address_limit = Some(128 * MIB);
        driver.fill(60 * MIB, size);
        let doomed = driver.live.len();
        driver.fill(2 * MIB, MIB);
        (0..doomed).rev().for_each(|index| driver.free(index));
        assert!(driver.system().mapped_for_blocks() <= 14 * MIB, "{size}");
        driver.finish();
    }
}

#[test]
fn a_block_shrinks_though_no_memory_is_left() {
    let steps = [
        (9 * MIB, 1000),
        (MIB, 20_000),
        (100_000, 3000),
        (20_000, 10_000),
        (2000, 200),
    ];
    for (is_limit, (from, to)) in [true, false]
        .into_iter()
        .flat_map(|is| steps.map(|step| (is, step)))
    {
        let mut driver = Driver::new(PAGE);
        driver.allocate(from, 8, false);
        match is_limit {
            true => driver.configure(Setting::Limit(Some(0))),
            // Only `malloc` can leave this one where it is, as it never frees by size.
            false if from == 2000 => continue,
            false => driver.system().broken = vec![Call::Reserve, Call::Commit],
        }
        while driver.allocate(to, 8, false).is_some() {}
        assert!(driver.resize(0, to, 8).is_some(), "{from} to {to}");
        driver.check();
        driver.finish();
    }
}

#[test]
fn a_peak_is_seen_though_each_thread_has_held_more_before() {
    let mut driver = Driver::new(PAGE);
    for thread in 0..3 {
        driver.thread = thread;
        driver.fill(20 * MIB, MIB);
        driver.free_all();
    }
    for thread in 0..3 {
        driver.thread = thread;
        driver.fill(15 * MIB, MIB);
    }
    driver.free_all();
    assert!((43 * MIB..=45 * MIB).contains(&driver.heap.stats().peak_live_bytes));
}

#[test]
fn zeroed_block_is_zero_after_a_failed_purge() {
    for size in [200 * KIB, 40 * MIB] {
        let mut driver = Driver::new(PAGE);
        driver.system().broken = vec![Call::Purge, Call::Decommit];
        let used = driver.allocate(size, 8, false);
        driver.free_all();
        assert_eq!(driver.trim(), 0);
        assert_eq!(driver.allocate(size, 8, true), used);
        driver.finish();
    }
}

#[test]
fn pages_that_cannot_be_purged_are_decommitted_and_can_be_used_again() {
    let mut driver = Driver::new(PAGE);
    driver.system().broken = vec![Call::Purge];
    driver.fill(30 * MIB, 3 * MIB);
    driver.free_all_but_one_in(2);
    driver.trim();
    assert_eq!(driver.cached(), 0);
    (0..5).for_each(|_| _ = driver.allocate(3 * MIB, 8, true).unwrap());
    driver.finish();
}

#[test]
fn a_very_large_zeroed_block_keeps_its_pages_only_while_such_blocks_are_filled() {
    let mut driver = Driver::new(PAGE);
    let mut drops = |touched: usize| {
        let before = driver.system().count(Call::Purge);
        driver.use_block(40 * MIB, true, touched);
        driver.free_unmodelled();
        driver.system().count(Call::Purge) > before
    };
    let all = usize::MAX;
    let rounds = [1, 1, all, 1, all, all, all, 1, 1].map(&mut drops);
    assert_eq!(
        rounds,
        [false, true, true, true, true, true, false, false, true]
    );
}

#[test]
fn zeroing_makes_system_calls_only_for_a_long_block_that_was_barely_used() {
    for (size, touched, calls) in [
        (MIB, 1, &[][..]),
        (8 * MIB, 1, &[Call::Query, Call::Purge]),
        (8 * MIB, 2 * MIB, &[Call::Query, Call::Query]),
        (8 * MIB, usize::MAX, &[]),
    ] {
        let mut driver = Driver::new(PAGE);
        driver.configure(Setting::HugePages(false));
        let first = driver.use_block(size, true, touched);
        driver.free_unmodelled();
        let before = driver.system().calls.len();
        assert_eq!(driver.use_block(size, true, 1), first);
        assert_eq!(driver.system().calls[before..], *calls);
    }
}

#[test]
fn a_streak_of_barely_used_blocks_is_seldom_checked_and_ends_when_they_fill() {
    for (touched, most_purges) in [(usize::MAX, 1), (2 * MIB, 31)] {
        let mut driver = Driver::new(PAGE);
        driver.configure(Setting::HugePages(false));
        let mut count = |call, rounds, touched| {
            let before = driver.system().calls.len();
            for _ in 0..rounds {
                driver.use_block(8 * MIB, true, touched);
                driver.free_unmodelled();
            }
            let calls = &driver.system().calls[before..];
            calls.iter().filter(|&&made| made == call).count()
        };
        assert!((8..=12).contains(&count(Call::Query, 100, 1)));
        assert!(count(Call::Purge, 60, touched) <= most_purges);
    }
}

#[test]
fn without_a_fence_a_thread_empties_its_own_cache_when_asked() {
    let mut driver = Driver::new(PAGE);
    driver.system().broken = vec![Call::Fence];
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
        driver.advised() > 0
    };
    assert!(advised(true, 6 * MIB, 6 * MIB) && advised(true, 32 * MIB, 4 * KIB));
    assert!(!advised(true, MIB, 4 * KIB));
    assert!(!advised(false, 6 * MIB, 6 * MIB) && !advised(false, 32 * MIB, 4 * KIB));
}

#[test]
fn huge_pages_go_to_blocks_that_the_program_fills_and_to_few_others() {
    for (size, zeroed) in [
        (24 * KIB, false),
        (256 * KIB, true),
        (4 * MIB, false),
        (8 * MIB, true),
    ] {
        let advised = |touched| {
            let mut driver = Driver::new(PAGE);
            (0..128 * MIB / size).for_each(|_| _ = driver.use_block(size, zeroed, touched));
            driver.advised()
        };
        let (filled, barely_used) = (advised(usize::MAX), advised(1));
        assert!(
            filled >= 96 * MIB && barely_used <= 20 * MIB,
            "{size}: {filled}, {barely_used}"
        );
    }
}

#[test]
fn a_long_block_gets_huge_pages_for_about_as_much_as_was_filled_before() {
    for zeroed in [false, true] {
        for (touched, expected) in [(1, 0..=0), (3 * MIB, 0..=0), (40 * MIB, 40..=50)] {
            let mut driver = Driver::new(PAGE);
            driver.use_block(40 * MIB, zeroed, touched);
            driver.use_block(500 * MIB, zeroed, 1);
            assert!(expected.contains(&(driver.advised() / MIB)), "{touched}");
        }
    }
}

#[test]
fn huge_pages_follow_a_first_block_as_it_is_filled_and_not_as_it_is_barely_used() {
    for (step, expected) in [(PAGE, 100..=128), (64 * KIB, 0..=0)] {
        let mut driver = Driver::new(PAGE);
        let block = driver.use_block(128 * MIB, false, 0);
        assert!(driver.heap.take_summons());
        let mut on_huge_pages = 0;
        for chunk in Pages::at(block.0, 128 * MIB).steps(2 * MIB) {
            driver.heap.follow_writes();
            on_huge_pages += 2 * usize::from(driver.system().advised.contains(&chunk));
            assert!(driver.advised() <= 2 * (chunk - block.0) + 8 * MIB);
            // SAFETY: the addresses lie within the block.
            (Pages::at(chunk, 2 * MIB).steps(step))
                .for_each(|at| unsafe { Block(at).as_ptr().write(1) });
        }
        assert!(expected.contains(&on_huge_pages), "{on_huge_pages}");
        driver.system().now += Duration::from_secs(2);
        driver.heap.follow_writes();
        assert!(!driver.heap.is_watching_blocks());
        driver.free_unmodelled();
        driver.finish();
    }
}

#[test]
fn a_filled_block_that_grows_far_gets_no_huge_pages() {
    for (size, is_advised) in [(80 * MIB, true), (400 * MIB, false)] {
        let mut driver = Driver::new(PAGE);
        let block = driver.use_block(40 * MIB, false, usize::MAX);
        (0..2).for_each(|_| _ = driver.use_block(40 * MIB, false, 1));
        let before = driver.advised();
        // SAFETY: the block is live, and is not used again.
        unsafe { driver.heap.reallocate(driver.caller(), block, size, 8) }.unwrap();
        assert_eq!(driver.advised() > before, is_advised);
    }
}

#[test]
fn an_array_gets_huge_pages_with_no_evidence() {
    let mut driver = Driver::new(PAGE);
    let block = driver.allocate(32 * MIB, 8, true).unwrap();
    assert_eq!(driver.advised(), 0);
    driver.heap.advise_huge_pages(Pages::at(block.0, 32 * MIB));
    assert!(driver.advised() >= 30 * MIB);
    driver.finish();
}

#[test]
fn a_block_that_cannot_be_remapped_is_purged_as_it_is_copied() {
    let mut driver = Driver::new(PAGE);
    driver.system().broken = vec![Call::Remap];
    driver.fill(40 * MIB, 20 * MIB);
    driver.resize(0, 60 * MIB, 8).unwrap();
    assert!(driver.system().count(Call::Purge) >= 5 && driver.cached() < 3 * MIB);
}

#[test]
fn advice_is_reset_on_each_block_that_glibc_would_have_unmapped() {
    let mut driver = Driver::new(PAGE);
    let is_reset = |size| {
        let before = driver.system().count(Call::Reset);
        driver.use_block(size, false, 1);
        driver.free_unmodelled();
        driver.system().count(Call::Reset) > before
    };
    let sizes = [100, 200, 200, 2000, 1000, 40_000, 40_000, 3000, 3000].map(|kib| kib * KIB);
    assert_eq!(
        sizes.map(is_reset),
        [false, true, false, true, false, true, true, true, false]
    );
}

#[test]
fn a_growing_block_is_oversized_and_few_such_blocks_are_kept() {
    let mut driver = Driver::new(PAGE);
    let grow_to = |driver: &mut Driver, kib: usize| {
        driver.allocate(64, 8, false);
        let index = driver.live.len() - 1;
        let sizes = (3..=kib.ilog2()).map(|doublings| KIB << doublings);
        let mut places: Vec<_> = sizes
            .map(|size| driver.resize(index, size, 8).unwrap())
            .collect();
        places.dedup();
        places.len()
    };
    for round in 0..20 {
        assert!(grow_to(&mut driver, 256) == 1 || round < 10);
        driver.free_all();
    }
    for _ in 0..500 {
        grow_to(&mut driver, 256);
        driver.free(driver.live.len() - 1);
        grow_to(&mut driver, 8);
    }
    driver.check();
    assert!(driver.heap.stats().live_bytes <= 500 * 8 * KIB + 10 * 256 * KIB);
}

#[test]
fn blocks_that_grow_once_and_stay_get_little_more_than_they_ask_for() {
    for size in [5500, 20 * KIB, 70 * KIB] {
        let mut driver = Driver::new(PAGE);
        let sizes = std::iter::repeat_n(40 * KIB, 12).chain(std::iter::repeat_n(size, 500));
        for (index, size) in sizes.enumerate() {
            driver.allocate(size / 2, 8, false);
            driver.resize(index, size, 8).unwrap();
        }
        assert!(driver.heap.stats().live_bytes < 500 * size * 9 / 8 + 3 * MIB);
    }
}

#[test]
fn a_running_thread_keeps_its_cache_and_sleeping_ones_lose_theirs_behind_one_fence() {
    let mut driver = Driver::new(PAGE);
    let work = |driver: &mut Driver, thread| {
        driver.thread = thread;
        driver.fill(64 * KIB, 64);
        driver.free_all();
    };
    (0..3).for_each(|thread| work(&mut driver, thread));
    let before = driver.heap.caches.totals().0;
    for _ in 0..4 {
        driver.sweep();
        work(&mut driver, 0);
    }
    assert!((before / 6..=before / 2).contains(&driver.heap.caches.totals().0));
    assert_eq!(driver.system().count(Call::Fence), 1);
}

#[test]
fn a_thread_uses_what_another_has_freed_before_the_peak_rises() {
    for (size, spared) in [(10 * MIB, usize::MAX), (256, usize::MAX), (256, 8)] {
        let mut driver = Driver::new(PAGE);
        driver.fill(40 * MIB, size);
        driver.free_all_but_one_in(spared);
        driver.thread = 1;
        driver.fill(30 * MIB, size);
        assert!(
            driver.resident() <= 48 * MIB,
            "{size}: {}",
            driver.resident()
        );
        assert!(driver.heap.backend().usage().taken() <= 50 * MIB);
        driver.finish();
    }
}

#[test]
fn pinned_bytes_are_what_a_trim_leaves() {
    let mut driver = Driver::new(PAGE);
    driver.thread = super::THREADS;
    driver.fill(8 * MIB, 200);
    driver.fill(8 * MIB, 3000);
    driver.fill(8 * MIB, MIB);
    driver.free_all_but_one_in(7);
    let (cached, pinned) = (driver.cached(), driver.heap.pinned_bytes());
    assert!(pinned > 7 * MIB && cached > pinned + 8 * MIB);
    assert_eq!(driver.trim(), cached - pinned);
    assert_eq!(
        (driver.cached(), driver.heap.pinned_bytes()),
        (pinned, pinned)
    );
}

/// Looks at a process whose RSS is the heap's memory and `outside` bytes more.
fn watch(driver: &Driver, outside: usize) {
    driver.system().rss = Some(driver.resident() + outside);
    let wait = driver.heap.watch_outside_growth();
    driver.system().now += wait;
}

#[test]
fn the_cache_gives_way_as_the_rest_of_the_process_grows_and_only_then() {
    let mut driver = Driver::new(PAGE);
    for _ in 0..3 {
        driver.use_block(200 * MIB, false, 1);
        watch(&driver, 10 * MIB);
        driver.free_unmodelled();
        (0..20).for_each(|step| watch(&driver, 10 * MIB + step % 2 * MIB));
        assert!(driver.cached() >= 200 * MIB);
        for outside in (10..=210).step_by(8).map(|mib| mib * MIB) {
            assert!(driver.resident() + outside <= 210 * MIB * 11 / 10);
            watch(&driver, outside);
        }
    }
}

#[test]
fn growth_before_the_first_look_counts_too() {
    let mut driver = Driver::new(PAGE);
    driver.use_block(200 * MIB, false, 1);
    driver.free_unmodelled();
    driver.system().rss = Some(driver.resident());
    driver.heap.note_peak_rss();
    watch(&driver, 60 * MIB);
    assert!(driver.cached() <= 150 * MIB);
}

#[test]
fn the_cache_gives_way_as_the_container_fills() {
    let mut driver = Driver::new(PAGE);
    driver.use_block(100 * MIB, false, 1);
    driver.free_unmodelled();
    for (used, kept) in [(600, 100), (740, 60), (800, 0)] {
        driver.system().container = Some((used * MIB, 800 * MIB));
        driver.system().now += Duration::from_millis(50);
        watch(&driver, 0);
        assert_eq!(driver.cached().div_ceil(4 * MIB) * 4, kept);
    }
}

#[test]
fn huge_pages_that_only_survivors_use_are_split_and_not_asked_for_again() {
    for (size, spared) in [(700, 1500), (12 * KIB, 100), (150 * KIB, 11)] {
        let mut driver = Driver::new(PAGE);
        driver.fill(32 * MIB, size);
        assert!(driver.advised() >= 16 * MIB, "{size}");
        driver.free_all_but_one_in(spared);
        // The fake system objects to purging part of a huge page that was not split first.
        (0..2).for_each(|_| driver.sweep());
        assert!(driver.system().count(Call::Split) >= 8, "{size}");
        assert_eq!(driver.advised(), 0, "{size}");
    }
}

#[test]
fn a_parent_purges_whole_huge_pages_for_a_fork_and_sweeps_return_the_rest() {
    let mut driver = Driver::new(PAGE);
    driver.fill(16 * MIB, 2000);
    assert!(driver.advised() >= 8 * MIB);
    driver.free_all_but_one_in(8);
    driver.heap.before_fork();
    assert!(driver.system().count(Call::Purge) <= 2);
    let loose = driver.cached();
    (0..10).for_each(|_| _ = driver.use_block(3 * MIB, false, 1));
    driver.free_unmodelled();
    driver.heap.before_fork();
    assert!(driver.cached() <= loose + 4 * MIB);
    (0..2).for_each(|_| driver.sweep());
    assert_eq!(driver.cached(), driver.heap.pinned_bytes());
}

#[test]
fn a_block_made_without_locks_can_be_freed_in_every_way() {
    let mut driver = Driver::new(PAGE);
    driver.fill(KIB, 24);
    driver.free_all();
    let sizes = [(24, 8), (24, 8), (50 * KIB, 8), (3 * MIB, MIB)];
    let heap = driver.heap;
    let log = crate::sync::audit::log(|| {
        driver.unmodelled = sizes
            .map(|(size, align)| heap.allocate_without_locks(size, align).unwrap())
            .into();
    });
    assert!(log.locks.is_empty() && driver.unmodelled[3].0.is_multiple_of(MIB));
    // SAFETY: each block is given up once.
    unsafe {
        let block = driver.unmodelled.remove(0);
        driver.release(block, Class::exact(24, 8));
        driver.unmodelled[1] = heap
            .reallocate(driver.caller(), driver.unmodelled[1], MIB, 8)
            .unwrap();
    }
    driver.free_unmodelled();
    driver.finish();
}

#[test]
fn sizes_and_ownership_are_found_with_no_lock() {
    let mut driver = Driver::new(PAGE);
    for size in [24, 100 * KIB, 5 * MIB] {
        let (block, heap) = (driver.allocate(size, 8, false).unwrap(), driver.heap);
        let log = crate::sync::audit::log(|| {
            assert!(heap.usable_size(block) >= Some(size) && heap.page_map().owns(block.0));
        });
        assert!(log.locks.is_empty() && log.writes.is_empty());
    }
}
