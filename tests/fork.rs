//! A process may fork at any moment, and go on allocating on both sides.

mod common;

use common::concurrent::{fork, while_threads_run};
use common::{EMULATED, MIB, alone, eventually, fill, resident, threads};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};

#[test]
fn two_hundred_forks_while_other_threads_allocate() {
    alone(&[("NDALLOC_IDLE_MS", "5")], || {
        let inherited = &fill(0, MIB, 16, MIB / 16);
        let seeds = AtomicU64::new(0);
        let work = |_| {
            let seed = seeds.fetch_add(1, Relaxed);
            match seed % 16 {
                0 => _ = ndalloc::trim(),
                1 => thread::spawn(move || drop(fill(seed, MIB, 16, 4096)))
                    .join()
                    .unwrap(),
                kind => drop(fill(seed, 2 * MIB, 16, 64 << kind)),
            }
        };
        let child = |seed| {
            // QEMU 7.2 does not hold its `clone_lock` across a fork, so a child may hang in starting
            // a thread if the parent was starting one too.
            if EMULATED {
                ndalloc::set_helper_thread(false);
            }
            // SAFETY: the child never returns to where these would be dropped again.
            drop(unsafe { std::ptr::read(inherited) });
            drop(fill(seed, MIB, 16, MIB / 4));
            ndalloc::trim();
        };
        while_threads_run(work, || {
            for seed in 0..200 {
                fork(|| child(seed), || drop(fill(seed, MIB / 4, 16, MIB / 4)));
            }
        });
    });
}

#[test]
fn a_handler_that_runs_under_our_locks_may_allocate_and_end_its_threads() {
    static STOP: AtomicBool = AtomicBool::new(true);
    static WORKER: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
    extern "C" fn end_worker() {
        if !STOP.swap(true, Relaxed) {
            drop(fill(1, MIB, 16, MIB / 4));
            WORKER.lock().unwrap().take().unwrap().join().unwrap();
        }
    }
    extern "C" fn register() {
        // SAFETY: the handler is a safe function.
        unsafe { libc::pthread_atfork(Some(end_worker), None, None) };
    }
    // It runs before ndalloc registers its own, as a library's that was loaded earlier would.
    #[used]
    #[unsafe(link_section = ".init_array.00001")]
    static REGISTER: extern "C" fn() = register;

    alone(&[], || {
        STOP.store(false, Relaxed);
        let (started, has_started) = mpsc::channel();
        *WORKER.lock().unwrap() = Some(thread::spawn(move || {
            drop(fill(2, MIB, 16, 4096));
            let many = vec![vec![3_u8; 40_000]; 3000];
            let held = (vec![1_u8; 5000], vec![2_u8; 20 * MIB], many);
            started.send(()).unwrap();
            while !STOP.load(Relaxed) {
                thread::yield_now();
            }
            drop(held);
        }));
        has_started.recv().unwrap();
        // SAFETY: this only turns a deadlock into a failure.
        unsafe { libc::alarm(60) };
        fork(|| drop(fill(3, MIB, 16, 4096)), || ());
        assert!(ndalloc::stats().live_bytes < MIB);
    });
}

#[test]
fn no_helper_outlives_a_fork_and_each_side_gets_its_memory_back() {
    alone(&[("NDALLOC_IDLE_MS", "300")], || {
        let (before, threads_before) = (resident(), threads());
        let kept = ManuallyDrop::new(fill(1, 50 * MIB, 16, MIB));
        drop(fill(2, 100 * MIB, 16, MIB));
        let side = |threads_expected| {
            assert_eq!(threads(), threads_expected);
            // SAFETY: each process drops it once, and never the original.
            drop(unsafe { std::ptr::read(&*kept) });
            eventually("memory is returned", || resident() <= before + 2 * MIB);
        };
        fork(|| side(1), || side(threads_before));
    });
}
