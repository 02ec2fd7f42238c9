//! This program's own `madvise`, which the linker gives to ndalloc in place of the C library's.

use libc::{c_int, c_void};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// With this variable, purges report success and do nothing, as under qemu-user before 7.1. It is a
/// variable so that it holds from the first allocation on.
pub const IGNORE_PURGES: (&str, &str) = ("TEST_IGNORES_PURGES", "1");
pub static IGNORED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    pub static CALLS: Cell<usize> = const { Cell::new(0) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: *mut c_void, size: usize, advice: c_int) -> c_int {
    CALLS.set(CALLS.get() + 1);
    let purges = [
        libc::MADV_DONTNEED,
        libc::MADV_DONTNEED_LOCKED,
        libc::MADV_FREE,
    ]
    .contains(&advice);
    // SAFETY: no test changes its own environment. `std::env` would allocate.
    if purges && unsafe { !libc::getenv(c"TEST_IGNORES_PURGES".as_ptr()).is_null() } {
        IGNORED.fetch_add(1, Relaxed);
        return 0;
    }
    // SAFETY: this is the system call that the caller asked for, with its arguments.
    unsafe { libc::syscall(libc::SYS_madvise, start, size, advice) as c_int }
}
