//! Memory goes back by itself, and the thread that returns it surprises nobody.

#![cfg(target_pointer_width = "64")]

mod common;

use common::{Filled, KIB, MIB, alone, eventually, fill, resident, threads};
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

/// A short idle time keeps the tests quick, and changes nothing else.
const SOON: &[(&str, &str)] = &[("NDALLOC_IDLE_MS", "100"), ("NDALLOC_HUGE_PAGES", "0")];

/// Runs `work`, and then, with no further call, waits until at most `allowed` bytes more are resident
/// than before and the background thread has gone. What `work` gives is kept until then.
fn comes_back_to<T>(allowed: usize, work: impl FnOnce() -> T) {
    let (before, threads_before) = (resident(), threads());
    let kept = work();
    // Only Linux counts anonymous memory apart from the code that the work has run.
    let allowed = allowed + if cfg!(target_os = "linux") { 0 } else { MIB };
    eventually("memory is returned", || resident() <= before + allowed);
    eventually("the background thread leaves", || {
        threads() == threads_before
    });
    drop(kept);
}

/// Runs `work` on 16 threads, which then sleep while `meanwhile` has their results.
fn with_sleepers<T: Send>(work: fn(u64) -> T, meanwhile: impl FnOnce(&mut dyn FnMut() -> Vec<T>)) {
    let (steps, results) = (&Barrier::new(17), &std::sync::Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for seed in 0..16 {
            scope.spawn(move || {
                steps.wait();
                steps.wait();
                let result = work(seed);
                results.lock().unwrap().push(result);
                steps.wait();
                steps.wait();
            });
        }
        // All have started, and have their stacks.
        steps.wait();
        // A failure must not wait for the sleepers.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(101);
        }));
        meanwhile(&mut || {
            steps.wait();
            steps.wait();
            std::mem::take(&mut results.lock().unwrap())
        });
        steps.wait();
    });
}

fn free_in_random_order(seed: u64) {
    fastrand::Rng::with_seed(seed).shuffle(&mut fill(seed, 8 * MIB, 16, KIB));
}

#[test]
fn after_freeing_all_sizes() {
    alone(SOON, || {
        comes_back_to(MIB, || {
            drop([
                fill(1, 200 * MIB, 16, 16 * MIB),
                fill(2, 50 * MIB, 16, 32 * KIB),
            ])
        });
    });
}

#[test]
fn after_freeing_all_sizes_on_huge_pages_with_the_default_idle_time() {
    alone(&[], || {
        comes_back_to(2 * MIB, || {
            let _blocks = fill(1, 200 * MIB, 16, MIB);
            #[cfg(target_os = "linux")]
            common::assert_huge_pages_asked_for(100 * MIB);
        })
    });
}

#[test]
fn after_freeing_what_sleeping_threads_allocated() {
    alone(SOON, || {
        with_sleepers(
            |seed| fill(seed, 8 * MIB, 16, 64 * KIB),
            |run| comes_back_to(5 * MIB, || drop(run())),
        );
    });
}

#[test]
fn after_threads_free_in_random_order_and_sleep() {
    alone(SOON, || {
        with_sleepers(free_in_random_order, |run| comes_back_to(5 * MIB, run))
    });
}

#[test]
fn after_freeing_all_but_a_few() {
    alone(SOON, || {
        // Each of about 256 survivors keeps at most two pages.
        comes_back_to(2 * MIB + 512 * common::PAGE, || {
            let mut survivors = Vec::new();
            survivors.extend(fill(1, 100 * MIB, 32, 4 * KIB).into_iter().step_by(500));
            survivors
        });
    });
}

#[test]
fn a_busy_program_sheds_what_it_has_stopped_using() {
    alone(SOON, || {
        let before = resident();
        drop(fill(1, 200 * MIB, 16, MIB));
        eventually("memory is returned", || {
            drop(fill(2, 8 * MIB, 16, MIB));
            resident() <= before + 20 * MIB
        });
    });
}

#[test]
#[cfg(target_os = "linux")]
fn phases_in_other_sizes_reuse_each_others_memory() {
    alone(&[], || {
        // Like the peak, and unlike `resident`, this counts an emulator's own memory.
        let before = common::status("RssAnon:") * KIB;
        for (seed, size) in (0..).zip([512, 4 * KIB, 100 * KIB, 2 * MIB, 16 * KIB]) {
            drop(fill(seed, 200 * MIB, size, 2 * size));
        }
        let peak = common::status("VmHWM:") * KIB - common::status("RssFile:") * KIB - before;
        assert!(peak <= 230 * MIB, "{peak}");
    });
}

#[test]
fn trim_returns_everything_at_once_for_every_thread() {
    alone(&[("NDALLOC_IDLE_MS", "never")], || {
        with_sleepers(free_in_random_order, |run| {
            run();
            let before = resident();
            assert!(ndalloc::trim() > 8 * MIB && resident() < before - 8 * MIB);
            assert!(
                ndalloc::stats().cached_bytes < 512 * KIB,
                "{:?}",
                ndalloc::stats()
            );
        });
    });
}

#[test]
fn a_small_program_has_no_background_thread() {
    alone(&[], || {
        let before = threads();
        (0..200).for_each(|seed| drop(fill(seed, 200 * KIB, 16, 4 * KIB)));
        drop(Filled::new(MIB, 8, false, 1));
        assert_eq!(threads(), before);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_background_thread_blocks_every_signal_and_can_be_sent_away() {
    use std::fs;
    alone(&[("NDALLOC_IDLE_MS", "1h")], || {
        let before = threads();
        drop(fill(1, 50 * MIB, KIB, MIB));
        let status = || {
            let tasks = fs::read_dir("/proc/self/task").unwrap();
            let mut statuses =
                tasks.map(|task| fs::read_to_string(task.unwrap().path().join("status")).unwrap());
            statuses.find(|status| status.contains("ndalloc-sweep"))
        };
        eventually("the background thread starts", || status().is_some());
        let status = status().unwrap();
        let blocked = status
            .lines()
            .find_map(|line| line.strip_prefix("SigBlk:"))
            .unwrap();
        let blocked = u64::from_str_radix(blocked.trim(), 16).unwrap();
        for signal in [
            libc::SIGINT,
            libc::SIGTERM,
            libc::SIGCHLD,
            libc::SIGALRM,
            libc::SIGRTMIN() + 2,
        ] {
            assert_eq!(blocked >> (signal - 1) & 1, 1, "signal {signal}");
        }
        ndalloc::set_helper_thread(false);
        assert_eq!(threads(), before);
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu", not(ndalloc_posix)))]
fn freeing_in_a_listing_of_libraries_beside_dlopen_neither_hangs_nor_keeps_memory() {
    unsafe extern "C" fn free_much(
        _: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> i32 {
        // By now the other threads hold the loader's locks, and wait for this callback.
        thread::sleep(Duration::from_millis(20));
        drop(Filled::new(48 * MIB, 8, false, 1));
        1
    }
    let open_and_close = |_| {
        // SAFETY: the library is part of glibc, and nothing of it is used.
        unsafe { libc::dlclose(libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW)) };
    };
    alone(SOON, || {
        // SAFETY: this only turns a deadlock into a failure.
        unsafe { libc::alarm(120) };
        comes_back_to(16 * MIB, || {
            common::concurrent::while_threads_run(open_and_close, || {
                for _ in 0..5 {
                    ndalloc::set_helper_thread(false);
                    ndalloc::trim();
                    ndalloc::set_helper_thread(true);
                    // SAFETY: the callback ignores its arguments.
                    unsafe { libc::dl_iterate_phdr(Some(free_much), std::ptr::null_mut()) };
                }
            });
        });
    });
}

#[test]
fn a_new_idle_time_reaches_a_sleeping_background_thread() {
    alone(&[("NDALLOC_IDLE_MS", "1h")], || {
        comes_back_to(2 * MIB, || {
            drop(fill(1, 50 * MIB, KIB, MIB));
            ndalloc::set_idle_time(Some(Duration::from_millis(20)));
        });
    });
}

#[test]
fn with_the_background_thread_switched_off_slow_paths_sweep() {
    alone(&[SOON[0], ("NDALLOC_HELPER_THREAD", "off")], || {
        let (before, threads_before) = (resident(), threads());
        drop(fill(1, 100 * MIB, 16, MIB));
        eventually("memory is returned", || {
            drop(Filled::new(64 * KIB, 8, false, 1));
            assert_eq!(threads(), threads_before);
            resident() <= before + 9 * MIB
        });
    });
}
