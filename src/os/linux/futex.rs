//! Sleeping on a word, by the kernel's futex.

use super::keeping_errno;
use libc::c_int;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub(crate) fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    });
    call(word, libc::FUTEX_WAIT, expected, timeout.as_ref());
}

pub(crate) fn wake(word: &AtomicU32, all: bool) {
    let count = if all { i32::MAX as u32 } else { 1 };
    call(word, libc::FUTEX_WAKE, count, None);
}

fn call(word: &AtomicU32, operation: c_int, value: u32, timeout: Option<&libc::timespec>) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the word and the timeout outlive the call, and the kernel only reads them.
    keeping_errno(|| unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout)
    });
}
