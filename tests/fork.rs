//! A process may fork at any moment, and go on allocating on both sides.

#![cfg(all(unix, target_pointer_width = "64"))]

mod common;

use common::concurrent::{fork, while_threads_run};
use common::{EMULATED, Filled, MIB, alone, eventually, fill, resident, threads};
use std::alloc::{GlobalAlloc, Layout};
use std::mem::ManuallyDrop;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, mpsc};
use std::thread;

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

/// What the handler below does, once.
static BEFORE_FORK: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

/// This comes before ndalloc registers its handlers, as a library's that was loaded earlier would. So
/// the handler runs after ours.
#[used]
#[unsafe(link_section = ".init_array.00001")]
static REGISTER: extern "C" fn() = {
    extern "C" fn before_fork() {
        let work = BEFORE_FORK.lock().unwrap().take();
        work.into_iter().for_each(|work| work());
    }
    extern "C" fn register() {
        // SAFETY: the handler is a safe function.
        unsafe { libc::pthread_atfork(Some(before_fork), None, None) };
    }
    register
};

/// Forks, with a handler that allocates, lets a thread do `work` with what it holds, and waits for its end.
fn fork_waiting_for<T>(work: fn(Vec<Filled>) -> T) -> T
where
    T: Send + 'static,
{
    let ((go, has_to_go), (done, is_done)) = (mpsc::channel(), mpsc::channel());
    let worker = thread::spawn(move || {
        let held = fill(2, 30 * MIB, 16, MIB);
        done.send(None).unwrap();
        has_to_go.recv().unwrap();
        done.send(Some(work(held))).unwrap();
    });
    is_done.recv().unwrap();
    *BEFORE_FORK.lock().unwrap() = Some(Box::new(move || {
        drop(fill(1, MIB, 16, MIB / 4));
        go.send(()).unwrap();
        worker.join().unwrap();
    }));
    // SAFETY: this only turns a deadlock into a failure.
    unsafe { libc::alarm(120) };
    fork(|| drop(fill(3, MIB, 16, 4096)), || ());
    is_done.recv().unwrap().unwrap()
}

/// The blocks that it makes are used, resized and freed after the fork.
fn wait_for_a_thread_that_uses_the_heap() {
    let mut made = fork_waiting_for(|mut held| {
        held.truncate(held.len() / 2);
        held.iter_mut()
            .step_by(3)
            .for_each(|block| block.resize(700));
        held.extend([8, 100, 5000, 3 * MIB].map(|size| Filled::new(size, 64, true, 7)));
        held.extend(thread::spawn(|| fill(4, MIB / 8, 16, 4096)).join().unwrap());
        ndalloc::set_cache_limit(Some(500 * MIB));
        assert!(ndalloc::trim() > 0 && ndalloc::stats().live_bytes > MIB);
        held
    });
    made.iter_mut()
        .step_by(2)
        .for_each(|block| block.resize(24));
    drop(made);
    drop(fill(5, MIB, 16, 4096));
    ndalloc::trim();
}

#[test]
fn an_earlier_handler_may_wait_for_a_thread_that_uses_the_heap() {
    alone(&[], || {
        wait_for_a_thread_that_uses_the_heap();
        assert!(ndalloc::stats().live_bytes < MIB, "{:?}", ndalloc::stats());
    });
}

#[test]
fn during_a_slow_fork_frees_do_not_pile_up_and_the_limit_holds() {
    alone(&[], || {
        fork_waiting_for(|_held| {
            let before = resident();
            (0..20).for_each(|_| drop(Filled::new(10 * MIB, 8, false, 1)));
            assert!(resident() < before + 20 * MIB);
            ndalloc::set_limit(Some(60 * MIB));
            let held: Vec<_> = (0..10)
                .map(|_| Filled::try_new(10 * MIB, 8, false, 1))
                .collect();
            ndalloc::set_limit(None);
            assert_eq!(held.iter().flatten().count(), 2);
        });
    });
}

#[cfg(feature = "track")]
mod while_tracking {
    use super::*;
    use ndalloc::track::{Allocation, HeapProfile, Hook, add_hook};

    #[test]
    fn an_earlier_handler_may_wait_for_a_thread_in_checked_mode() {
        alone(
            &[("NDALLOC_CHECK", "1")],
            wait_for_a_thread_that_uses_the_heap,
        );
    }

    #[test]
    fn a_child_in_checked_mode_knows_every_block_that_it_inherits() {
        let variables = [("NDALLOC_HELPER_THREAD", "0"), ("NDALLOC_CHECK", "1")];
        alone(&variables, fork_beside_a_stopped_thread);
    }

    #[test]
    fn an_earlier_handler_may_wait_for_a_thread_that_frees_sampled_blocks() {
        alone(&[], || {
            let profile = HeapProfile::with_interval(4096).unwrap();
            wait_for_a_thread_that_uses_the_heap();
            assert!(profile.totals().live_bytes < MIB as u64);
        });
    }

    #[test]
    fn a_hook_that_is_added_during_a_fork_hears_of_calls_after_it() {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        struct Counter;
        // SAFETY: it uses only an atomic of its own.
        unsafe impl Hook for Counter {
            fn allocated(&self, _: Allocation) {
                CALLS.fetch_add(1, Relaxed);
            }
        }
        alone(&[], || {
            let _hook = fork_waiting_for(|_| add_hook(Counter).unwrap());
            let before = CALLS.load(Relaxed);
            (0..100).for_each(|_| drop(Filled::new(8, 8, false, 1)));
            assert!(CALLS.load(Relaxed) >= before + 100);
        });
    }
}

/// Forks while a signal holds up a thread that is busy in the process's heap and in a separate one.
fn fork_beside_a_stopped_thread() {
    static IS_STOPPED: AtomicBool = AtomicBool::new(false);
    extern "C" fn stop(_: i32) {
        IS_STOPPED.store(true, SeqCst);
        // The parent's own calls may need a lock that this thread holds, so it goes on in the end.
        let start = std::time::Instant::now();
        while IS_STOPPED.load(SeqCst) && start.elapsed().as_millis() < 300 {
            thread::yield_now();
        }
    }
    let heap = ndalloc::Heap::builder().build().unwrap();
    let work = move |seed| {
        drop(fill(seed, MIB / 2, 16, MIB / 8));
        let layout = Layout::from_size_align(2000, 8).unwrap();
        // SAFETY: each block is freed once, with its layout.
        unsafe {
            let blocks = [(); 300].map(|()| heap.alloc(layout));
            assert!(!blocks.contains(&std::ptr::null_mut()));
            blocks.iter().for_each(|&block| heap.dealloc(block, layout));
        }
        ndalloc::stats();
    };
    let inherited = ManuallyDrop::new(fill(0, 12 * MIB, 1000, MIB / 16));
    let childs_work = work.clone();
    let busy = thread::spawn(move || (0..u64::MAX).for_each(work));
    for seed in 0..25 {
        thread::sleep(std::time::Duration::from_micros(500));
        // SAFETY: the handler only uses an atomic, and the thread never ends.
        unsafe {
            libc::signal(libc::SIGUSR1, stop as *const () as usize);
            libc::pthread_kill(busy.as_pthread_t() as _, libc::SIGUSR1);
        }
        while !IS_STOPPED.load(SeqCst) {
            thread::yield_now();
        }
        let child = || {
            // SAFETY: this only turns a deadlock into a failure, and the child never returns to
            // where the blocks would be dropped again.
            unsafe {
                libc::alarm(60);
                childs_work(seed);
                drop(std::ptr::read(&*inherited));
            }
            let is_checked = std::env::var_os("NDALLOC_CHECK").is_some();
            ndalloc::trim();
            assert!(is_checked || ndalloc::stats().live_bytes < 6 * MIB);
        };
        fork(child, || IS_STOPPED.store(false, SeqCst));
    }
}

#[test]
fn a_child_takes_over_from_a_thread_that_was_stopped_anywhere() {
    alone(
        &[("NDALLOC_HELPER_THREAD", "0")],
        fork_beside_a_stopped_thread,
    );
}

#[test]
fn several_threads_may_fork_at_once() {
    alone(&[], || {
        let fork_and_allocate = |seed| {
            let allocate = || drop(fill(seed, MIB / 4, 16, MIB / 4));
            fork(allocate, allocate);
        };
        while_threads_run(fork_and_allocate, || (0..40).for_each(fork_and_allocate));
    });
}

#[test]
fn no_background_thread_outlives_a_fork_and_each_side_gets_its_memory_back() {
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
