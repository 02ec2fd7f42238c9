//! The limits, and the variables that set them.

#![cfg(target_pointer_width = "64")]

mod common;

use common::{Filled, KIB, MIB, alone, fill};
use std::thread;

fn held() -> usize {
    let stats = ndalloc::stats();
    stats.live_bytes + stats.cached_bytes
}

fn block(size: usize) -> Option<Filled> {
    Filled::try_new(size, 8, false, 1)
}

#[test]
fn cached_memory_goes_first_and_a_refusal_loses_nothing() {
    alone(&[("NDALLOC_LIMIT", " 64 mib ")], || {
        thread::spawn(|| drop(fill(1, 45 * MIB, 64, 8 * KIB)))
            .join()
            .unwrap();
        let mut large = block(60 * MIB).unwrap();
        assert!(block(5 * MIB).is_none() && !large.try_resize(65 * MIB));
        assert!(held() <= 64 * MIB);
        ndalloc::set_limit(None);
        large.resize(65 * MIB);
    });
}

#[test]
#[cfg(feature = "internal")]
fn only_the_thread_that_asks_passes_the_limits() {
    use ndalloc::entry::{Native, PastLimits, granting};
    fn past_limits<T>(call: impl FnOnce() -> T) -> (T, bool) {
        let past_limits = PastLimits::begin();
        (call(), past_limits.end())
    }
    alone(&[("NDALLOC_LIMIT", "16MiB")], || {
        assert!(!past_limits(|| block(MIB).unwrap()).1);
        let (large, has_passed) = past_limits(|| {
            assert!(thread::spawn(|| block(20 * MIB).is_none()).join().unwrap());
            block(20 * MIB)
        });
        assert!(large.is_some() && has_passed && block(MIB).is_none());
        drop(large);
        assert_eq!(ndalloc::stats().refusals, 2);

        let heap = ndalloc::Heap::builder().limit(MIB).build().unwrap();
        for (size, passes) in [(KIB, false), (2 * MIB, true), (20 * MIB, true)] {
            let attempt = || ndalloc::heap_entry::allocate::<Native>(&heap, size, 8);
            let (block, has_passed) = granting(attempt);
            assert!(!block.is_null() && has_passed == passes);
        }
        assert_eq!(heap.stats().refusals, 2);
    });
}

#[test]
fn racing_threads_stay_within_the_limit_and_fill_it() {
    alone(&[], || {
        let barrier = &std::sync::Barrier::new(5);
        thread::scope(|scope| {
            for seed in 0..4 {
                scope.spawn(move || {
                    let (mut random, mut blocks) =
                        (fastrand::Rng::with_seed(seed), Vec::with_capacity(20_000));
                    barrier.wait();
                    barrier.wait();
                    for _ in 0..5000 {
                        blocks.extend(block(common::log_uniform(&mut random, 16, MIB)));
                        if random.u8(..4) == 0 && !blocks.is_empty() {
                            blocks.swap_remove(random.usize(..blocks.len()));
                        }
                    }
                    barrier.wait();
                    barrier.wait();
                });
            }
            barrier.wait();
            ndalloc::set_limit(Some(40 * MIB));
            barrier.wait();
            barrier.wait();
            let (live, held) = (ndalloc::stats().live_bytes, held());
            ndalloc::set_limit(None);
            barrier.wait();
            assert!(live > 25 * MIB && held <= 40 * MIB, "{live} live of {held}");
        });
    });
}

#[test]
fn the_cache_limit_bounds_what_is_kept_and_refuses_nothing() {
    alone(
        &[("NDALLOC_CACHE_LIMIT", "16m"), ("NDALLOC_IDLE_MS", "never")],
        || {
            drop(fill(1, 200 * MIB, 64 * KIB, 8 * MIB));
            assert!((8 * MIB..=17 * MIB).contains(&ndalloc::stats().cached_bytes));
            ndalloc::set_cache_limit(Some(0));
            assert!(ndalloc::stats().cached_bytes < MIB);
        },
    );
}

#[test]
fn a_value_that_makes_no_sense_gets_one_line_and_is_ignored() {
    let variables = [
        ("NDALLOC_LIMIT", "2 gigs\n"),
        ("NDALLOC_HUGE_PAGES", "maybe"),
        ("NDALLOC_IDLE_MS", ""),
    ];
    let errors = alone(&variables, || drop(block(MIB).unwrap()));
    let lines: Vec<_> = errors.lines().collect();
    assert_eq!(
        lines,
        [
            "ndalloc: ignoring NDALLOC_LIMIT=\"2 gigs\\n\": the unit is unknown; expected a size such as \
             2GiB, 2 GB, 1.5g or 2000000, a share such as 80%, or none",
            "ndalloc: ignoring NDALLOC_HUGE_PAGES=\"maybe\": it is neither on nor off; expected 1 or 0 \
             (or on, off, true, false, yes, no)",
        ]
    );
}
