//! The figures for each thread and for each size.

#![cfg(target_pointer_width = "64")]

mod common;

use common::{Filled, KIB, MIB, alone, log_uniform};
use ndalloc::{ThreadStats, stats, stats_by_size, thread_stats};
use std::thread;

fn held(stats: ThreadStats) -> i64 {
    stats.allocated_bytes.wrapping_sub(stats.freed_bytes) as i64
}

#[test]
fn allocated_less_freed_follows_the_live_bytes_exactly() {
    alone(&[("NDALLOC_HELPER_THREAD", "0")], || {
        let (random, mut blocks) = (&mut fastrand::Rng::with_seed(0), Vec::new());
        let outside = || stats().live_bytes as i64 - held(thread_stats());
        // The test harness's other thread may still be on its way to sleep.
        thread::sleep(std::time::Duration::from_millis(200));
        let expected = outside();
        for step in 0..20_000 {
            let largest = if step % 8 == 0 { MIB } else { 300 };
            let (size, index) = (log_uniform(random, 1, largest), random.usize(..300));
            match random.u32(..3) {
                _ if index >= blocks.len() => blocks.push(Filled::new(size, 8, random.bool(), 1)),
                0 => blocks[index].resize(size),
                _ => drop(blocks.swap_remove(index)),
            }
            match step % 1000 {
                0 => _ = ndalloc::trim(),
                1 | 2 | 500 => assert_eq!(outside(), expected, "step {step}"),
                _ => {}
            }
        }
    });
}

#[test]
fn each_figure_is_exact_for_blocks_that_are_not_reused_between_readings() {
    thread::spawn(|| {
        for size in [64, 4 * KIB, 64 * KIB, MIB] {
            let mut blocks = Vec::with_capacity(100);
            let before = thread_stats();
            blocks.extend((0..100).map(|_| Filled::new(size, 8, false, 1)));
            let full = thread_stats();
            blocks.clear();
            let after = thread_stats();
            // Starting the background thread allocates a little.
            let is_total = |bytes| (100 * size..100 * size + KIB).contains(&(bytes as usize));
            assert!(is_total(full.allocated_bytes - before.allocated_bytes));
            assert!(is_total(after.freed_bytes - before.freed_bytes));
        }
    })
    .join()
    .unwrap();
}

#[cfg(feature = "track")]
#[test]
fn with_track_a_reused_block_counts_each_time() {
    alone(&[], || {
        let before = thread_stats();
        (0..10_000).for_each(|_| drop(Filled::new(64, 8, false, 1)));
        let after = thread_stats();
        assert_eq!(after.allocated_bytes - before.allocated_bytes, 640_000);
        assert_eq!(after.freed_bytes - before.freed_bytes, 640_000);
    });
}

#[test]
fn a_new_thread_starts_from_nothing_and_counts_what_it_frees_of_others() {
    for _ in 0..10 {
        let block = Filled::new(MIB, 8, false, 1);
        let free = move || {
            drop(block);
            thread_stats()
        };
        let stats = thread::spawn(free).join().unwrap();
        assert!(stats.allocated_bytes < 4096);
        assert!((MIB..MIB + 4096).contains(&(stats.freed_bytes as usize)));
    }
}

#[test]
fn sizes_add_up_to_the_heaps_figures_and_show_fragmentation() {
    alone(&[("NDALLOC_IDLE_MS", "never")], || {
        let row = |size| stats_by_size().into_iter().find(|row| row.size == size);
        let figures = |size| row(size).map_or([0; 2], |row| [row.live_bytes, row.free_bytes]);
        let before = figures(2 * KIB)[0];
        let blocks: Vec<_> = (0..8000)
            .map(|_| Filled::new(2 * KIB, 8, false, 1))
            .collect();
        let _kept: Vec<_> = blocks.into_iter().step_by(8).collect();
        let _large = [100_000, 3 * MIB].map(|size| Filled::new(size, 8, false, 1));
        drop(Filled::new(20 * MIB, 8, false, 1));

        let [live, free] = figures(2 * KIB);
        assert_eq!(live - before, 1000 * 2 * KIB);
        assert!(free > 6 * 1000 * 2 * KIB);
        assert_eq!(figures(104 * KIB)[0], 104 * KIB);
        assert_eq!(figures(4 * MIB)[0], 3 * MIB);
        assert!(figures(32 * MIB)[1] >= 20 * MIB);

        let (whole, sizes) = (stats(), stats_by_size());
        assert!(sizes.is_sorted_by_key(|row| row.size));
        assert_eq!(
            whole.live_bytes,
            sizes.iter().map(|row| row.live_bytes).sum()
        );
        let free: usize = sizes.iter().map(|row| row.free_bytes).sum();
        assert!(whole.cached_bytes.abs_diff(free) < 64 * KIB);

        // Each survivor shares its page with free blocks.
        ndalloc::trim();
        assert!(figures(2 * KIB)[1] < 1100 * (common::PAGE - 2 * KIB) && row(32 * MIB).is_none());
    });
}
