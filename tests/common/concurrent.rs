//! Other threads and processes that run beside a test.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

/// Runs `body` while three threads call `work` with their number, again and again.
pub fn while_threads_run(work: impl Fn(u64) + Sync, body: impl FnOnce()) {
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

/// Runs `child` in a new process while `parent` runs here. Both must succeed.
#[cfg(unix)]
pub fn fork(child: impl FnOnce(), parent: impl FnOnce()) {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::time::{Duration, Instant};
    // SAFETY: the child runs only `child`, which the allocator's handlers make safe, and never returns.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        parent();
        let (start, mut status) = (Instant::now(), -1);
        while libc::waitpid(process, &mut status, libc::WNOHANG) == 0 {
            // A deadlock must fail the test and not hang it, also one before `fork` has returned.
            if start.elapsed().as_secs() >= 120 {
                libc::kill(process, libc::SIGKILL);
            }
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(status, 0);
    }
}
