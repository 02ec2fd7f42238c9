#[cfg(unix)]
use crate::common::concurrent::fork;
use crate::common::{Filled, KIB, MIB, alone};
use crate::{allocate, churn, free, unzipped, while_threads_run};
use ndalloc::track::{Error, HeapProfile};
use std::hint::black_box;
use std::process::Command;
use std::sync::Barrier;
use std::thread;

/// Allows six standard deviations for `bytes` sampled at this interval, and one interval for what the
/// test itself allocates.
#[track_caller]
fn assert_estimates(estimate: u64, bytes: usize, interval: usize) {
    let allowed = 6.0 * (bytes as f64 * interval as f64).sqrt() + interval as f64;
    let error = estimate as f64 - bytes as f64;
    assert!(error.abs() <= allowed, "{estimate} for {bytes}");
}

#[test]
fn estimates_match_known_totals_for_blocks_of_every_size() {
    alone(&[], || {
        const INTERVAL: usize = 8 * KIB;
        const TOTAL: usize = 64 * MIB;
        for size in [40, 1000, 4096, INTERVAL, 20_000, 33_000, MIB] {
            let count = TOTAL / size;
            let mut kept = Vec::with_capacity(count);
            let profile = HeapProfile::with_interval(INTERVAL).unwrap();
            for index in 0..count {
                match (allocate(size), index % 4) {
                    (block, 0) => kept.push(block),
                    // SAFETY: it was allocated just now.
                    (block, _) => unsafe { free(block, size) },
                }
            }
            let totals = profile.totals();
            assert_estimates(totals.allocated_bytes, count * size, INTERVAL);
            assert_estimates(
                totals.allocated_blocks * size as u64,
                count * size,
                INTERVAL,
            );
            assert_estimates(totals.live_bytes, kept.len() * size, INTERVAL);
            assert_estimates(
                totals.live_blocks * size as u64,
                kept.len() * size,
                INTERVAL,
            );
            // SAFETY: these were kept.
            kept.iter().for_each(|&block| unsafe { free(block, size) });
            assert_estimates(profile.totals().live_bytes, 0, INTERVAL);
        }
    });
}

#[test]
fn a_rhythm_that_matches_the_interval_does_not_hide_a_site() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(4096).unwrap();
        for _ in 0..10_000 {
            allocate(1024);
            // SAFETY: it was allocated just now.
            unsafe { free(allocate(3072), 3072) };
        }
        assert_estimates(profile.totals().live_bytes, 10_000 * 1024, 4096);
    });
}

#[test]
fn reallocations_count_at_their_new_sizes() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(4096).unwrap();
        // The second step stays within a class.
        let sizes = [900, 1000, 3000, 40_000, 100];
        for _ in 0..2000 {
            let mut block = Filled::new(sizes[0], 8, false, 1);
            sizes[1..].iter().for_each(|&size| block.resize(size));
            std::mem::forget(block);
        }
        let totals = profile.totals();
        assert_estimates(
            totals.allocated_bytes,
            2000 * sizes.iter().sum::<usize>(),
            4096,
        );
        assert_estimates(totals.live_bytes, 2000 * 100, 4096);

        let mut block = Filled::new(900, 8, false, 1);
        (0..20_000).for_each(|step| block.resize(900 + step % 2 * 100));
        let more = profile.totals().allocated_bytes - totals.allocated_bytes;
        assert_estimates(more, 20_000 * 950, 4096);
    });
}

#[test]
fn a_failed_reallocation_keeps_its_sample() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(KIB).unwrap();
        let mut block = Filled::new(10 * MIB, 8, false, 1);
        assert!(!block.try_resize(1 << 60));
        assert_eq!(profile.totals().live_bytes as usize / MIB, 10);
    });
}

#[test]
fn threads_that_were_running_and_threads_that_live_briefly_are_sampled_fairly() {
    alone(&[], || {
        static TURN: Barrier = Barrier::new(2);
        let pairs = |count| (0..count).for_each(|_| drop(black_box(Box::new([0_u8; 64]))));
        let old = thread::spawn(move || {
            pairs(100);
            _ = (TURN.wait(), TURN.wait());
            pairs(100_000);
        });
        TURN.wait();
        let profile = HeapProfile::with_interval(4096).unwrap();
        TURN.wait();
        old.join().unwrap();
        assert_estimates(profile.totals().allocated_bytes, 6_400_000, 4096);

        drop(profile);
        let profile = HeapProfile::start().unwrap();
        (0..200).for_each(|_| thread::spawn(move || pairs(10)).join().unwrap());
        assert!(profile.totals().allocated_bytes < 20 * MIB as u64);
    });
}

#[test]
fn sampled_blocks_keep_their_contents_and_outlive_their_profile() {
    alone(&[], || {
        let before = ndalloc::stats().live_bytes;
        while_threads_run(
            |seed| churn(seed, 300),
            || {
                for seed in 0..20 {
                    let profile = HeapProfile::with_interval(1 << seed).unwrap();
                    let mut blocks = [8, 100, 4096].map(|size| Filled::new(size, 8, true, 1));
                    churn(seed, 200);
                    drop(profile);
                    blocks[1].resize(101);
                }
            },
        );
        assert!(ndalloc::stats().live_bytes < before + 64 * KIB);
    });
}

#[test]
fn being_sampled_does_not_make_a_request_fail_at_the_limit() {
    alone(&[], || {
        // There is room for small blocks between those that stay, and none for a page more.
        let blocks: Vec<_> = (0..1000).map(|_| allocate(16)).collect();
        // SAFETY: these were allocated just now.
        (blocks.iter().step_by(2)).for_each(|&block| unsafe { free(block, 16) });
        let _profile = HeapProfile::with_interval(1).unwrap();
        ndalloc::set_limit(Some(0));
        let served = (0..100).filter(|_| !allocate(16).is_null()).count();
        ndalloc::set_limit(None);
        assert_eq!(served, 100);
    });
}

#[test]
fn a_profile_is_saved_with_no_room_left_under_the_limit() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(KIB).unwrap();
        let (_kept, file) = (keeps_memory(), tempfile::NamedTempFile::new().unwrap());
        ndalloc::set_limit(Some(ndalloc::stats().live_bytes));
        let (saved, bytes) = (profile.save(&file), profile.to_pprof());
        let is_limited = allocate(MIB).is_null();
        ndalloc::set_limit(None);
        assert!(saved.is_ok() && bytes.len() > 100 && is_limited);
    });
}

#[test]
fn saving_a_profile_near_the_limit_fails_no_other_thread() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(KIB).unwrap();
        let _kept = keeps_memory();
        ndalloc::set_limit(Some(ndalloc::stats().live_bytes + 6 * MIB));
        let saver = thread::spawn(move || profile.to_pprof());
        while !saver.is_finished() {
            black_box(vec![1_u8; MIB]);
            assert!(allocate(1 << 30).is_null());
        }
        ndalloc::set_limit(None);
        assert!(saver.join().unwrap().len() > 100);
    });
}

#[test]
fn the_variable_profiles_the_whole_run_into_a_file_named_by_the_process_id() {
    let folder = tempfile::tempdir().unwrap();
    let pattern = folder.path().join("heap.{pid}.pb.gz");
    let pid = alone(&[("NDALLOC_PROFILE", pattern.to_str().unwrap())], || {
        assert_eq!(HeapProfile::start().unwrap_err(), Error::ProfileRunning);
        (0..5).for_each(|_| std::mem::forget(keeps_memory()));
        eprint!("{}", std::process::id());
    });
    let file = std::fs::read(folder.path().join(format!("heap.{pid}.pb.gz"))).unwrap();
    assert!(unzipped(&file).contains("keeps_memory"));
}

#[test]
fn a_second_profile_and_a_bad_interval_are_refused() {
    alone(&[], || {
        for interval in [0, 64 * MIB + 1, usize::MAX] {
            let error = HeapProfile::with_interval(interval).unwrap_err();
            assert_eq!(error, Error::BadInterval);
        }
        let profile = HeapProfile::with_interval(64 * MIB).unwrap();
        assert_eq!(HeapProfile::start().unwrap_err(), Error::ProfileRunning);
        assert!(profile.save("/no/such/directory/heap.pb.gz").is_err());
        drop(profile);
        assert_eq!(HeapProfile::start().unwrap().totals().live_blocks, 0);
    });
}

#[test]
fn writing_a_profile_does_not_show_in_it() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(KIB).unwrap();
        allocate(MIB);
        let before = profile.totals().allocated_bytes;
        assert!(profile.to_pprof().starts_with(&[0x1f, 0x8b]));
        assert_estimates(profile.totals().allocated_bytes - before, 0, 16 * KIB);
    });
}

#[test]
#[cfg(unix)]
fn a_profile_goes_on_in_a_child_forked_while_threads_are_sampled() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(KIB).unwrap();
        let child = || {
            let before = profile.totals().live_bytes;
            allocate(MIB);
            assert!(profile.totals().live_bytes.abs_diff(before + MIB as u64) <= 1);
        };
        while_threads_run(
            |seed| churn(seed, 100),
            || (0..20).for_each(|_| fork(child, || ())),
        );
    });
}

#[test]
#[cfg(unix)]
fn a_child_forked_while_a_profile_is_being_written_can_write_its_own() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(MIB).unwrap();
        allocate(64 * MIB);
        let write = || assert!(profile.to_pprof().len() > 100);
        let writes = |thread| match thread {
            0 => write(),
            _ => thread::sleep(std::time::Duration::from_millis(10)),
        };
        while_threads_run(writes, || (0..4).for_each(|_| fork(write, || ())));
    });
}

#[inline(never)]
fn keeps_memory() -> Vec<Vec<u8>> {
    let mut kept = Vec::new();
    for _ in 0..20_000 {
        kept.push(vec![1; 1000]);
    }
    kept
}

#[inline(never)]
fn makes_temporaries() {
    for _ in 0..2000 {
        black_box(vec![1_u8; 50_000]);
    }
}

#[test]
#[ignore = "needs Go's pprof; `tests/run track` installs it"]
fn the_pprof_tool_finds_the_functions_and_their_bytes() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(8 * KIB).unwrap();
        let _kept = keeps_memory();
        makes_temporaries();
        let file = tempfile::NamedTempFile::new().unwrap();
        profile.save(&file).unwrap();
        drop(profile);

        let top = |options: &[&str]| {
            let mut pprof = Command::new("go");
            pprof
                .args(["tool", "pprof", "-top", "-unit=B"])
                .args(options);
            let output = pprof.arg(file.path()).output().unwrap();
            assert!(
                output.status.success() && output.stderr.is_empty(),
                "{output:?}"
            );
            String::from_utf8(output.stdout).unwrap()
        };
        // The first column leaves out callees, so the allocator's own frames must have been dropped.
        let flat = |table: &str, name: &str| {
            let row = table.lines().find(|row| row.contains(name))?;
            row.trim_start().split('B').next()?.parse().ok()
        };
        let (live, all) = (top(&[]), top(&["-alloc_space"]));
        println!("{live}{all}");
        assert!(live.contains("Type: inuse_space"));
        let kept = flat(&live, "track::profile::keeps_memory").unwrap();
        assert_estimates(kept, 20_000 * 1000 + 32_768 * 24, 8 * KIB);
        assert_eq!(flat(&live, "makes_temporaries"), None);
        assert_estimates(
            flat(&all, "makes_temporaries").unwrap(),
            100_000_000,
            8 * KIB,
        );

        let mut lines = include_str!("profile.rs").lines();
        let line = 1 + lines
            .position(|line| line.contains("vec![1; 1000]"))
            .unwrap();
        let by_line = flat(&top(&["-lines"]), &format!("profile.rs:{line}"));
        assert_estimates(by_line.unwrap(), 20_000 * 1000, 8 * KIB);
    });
}
