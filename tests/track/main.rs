//! Hooks, the heap profile and checked mode. Each test has a process to itself, as all three watch
//! every thread.

#![cfg(feature = "track")]

#[path = "../common/mod.rs"]
mod common;

mod checked;
mod hooks;
mod profile;

use ndalloc::NdAlloc;
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

const CHECKED: &[(&str, &str)] = &[("NDALLOC_CHECK", "1")];

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

fn allocate(size: usize) -> *mut u8 {
    // SAFETY: no test asks for size 0.
    black_box(unsafe { NdAlloc.alloc(layout(size)) })
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`].
unsafe fn free(block: *mut u8, size: usize) {
    // SAFETY: the caller's promise.
    unsafe { NdAlloc.dealloc(block, layout(size)) }
}

/// Makes, resizes and frees blocks of all kinds, whose contents are checked.
fn churn(seed: u64, steps: usize) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut blocks: [Option<common::Filled>; 32] = Default::default();
    for _ in 0..steps {
        let size = common::log_uniform(random, 1, 200_000);
        match &mut blocks[random.usize(..32)] {
            Some(block) if random.bool() => block.resize(size),
            place => {
                let (align, zeroed) = (1 << random.u32(..15), random.bool());
                *place = Some(common::Filled::new(size, align, zeroed, random.u8(1..)));
            }
        }
    }
}

/// Runs `body` while other threads call `work` again and again.
fn while_threads_run(work: impl Fn(u64) + Sync, body: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (done, work) = (&AtomicBool::new(false), &work);
    thread::scope(|scope| {
        for seed in 0..3 {
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    work(seed);
                }
            });
        }
        let _stop = Stop(done);
        body();
    });
}

/// Runs `child` in a fork, which must end well, and in time.
fn in_a_fork(child: impl FnOnce()) {
    // SAFETY: the child runs only `child`, and the allocator's handlers make that safe.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::alarm(120);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            libc::_exit(outcome.is_err().into());
        }
        let mut status = -1;
        assert_eq!(libc::waitpid(process, &mut status, 0), process);
        assert_eq!(status, 0);
    }
}
