//! A process may fork at any moment, and go on allocating on both sides.

mod common;

use common::{EMULATED, MIB, alone, eventually, fill, resident, threads};
use std::mem::ManuallyDrop;
use std::panic::{UnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Runs `child` in a new process while `parent` runs here. Both must succeed.
fn fork(child: impl FnOnce() + UnwindSafe, parent: impl FnOnce()) {
    // SAFETY: the children here use only the allocator and system calls, and never return.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::_exit(catch_unwind(child).is_err().into());
        }
        parent();
        let (start, mut status) = (Instant::now(), -1);
        while libc::waitpid(process, &mut status, libc::WNOHANG) == 0 {
            // A deadlock must fail the test and not hang it, also one before `fork` has returned.
            if start.elapsed().as_secs() >= 180 {
                libc::kill(process, libc::SIGKILL);
            }
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(status, 0);
    }
}

#[test]
fn two_hundred_forks_while_other_threads_allocate() {
    alone(&[("NDALLOC_IDLE_MS", "5")], || {
        let stop = &AtomicBool::new(false);
        let inherited = &fill(0, MIB, 16, MIB / 16);
        thread::scope(|scope| {
            for thread in 0..3 {
                scope.spawn(move || {
                    for seed in (thread..).step_by(3).take_while(|_| !stop.load(Relaxed)) {
                        match seed % 16 {
                            0 => _ = ndalloc::trim(),
                            1 => thread::spawn(move || drop(fill(seed, MIB, 16, 4096)))
                                .join()
                                .unwrap(),
                            kind => drop(fill(seed, 2 * MIB, 16, 64 << kind)),
                        }
                    }
                });
            }
            let forks = catch_unwind(|| {
                for seed in 0..200 {
                    let child = move || {
                        // QEMU 7.2 does not hold its `clone_lock` across a fork, so a child may hang
                        // in starting a thread if the parent was starting one too.
                        if EMULATED {
                            ndalloc::set_helper_thread(false);
                        }
                        // SAFETY: the child never returns to where these would be dropped again.
                        drop(unsafe { std::ptr::read(inherited) });
                        drop(fill(seed, MIB, 16, MIB / 4));
                        ndalloc::trim();
                    };
                    fork(child, || drop(fill(seed, MIB / 4, 16, MIB / 4)));
                }
            });
            stop.store(true, Relaxed);
            forks.unwrap();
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
