//! A word that threads can sleep on.

use super::keeping_errno;
use libc::c_int;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub(crate) struct Futex(AtomicU32);

impl Futex {
    #[allow(clippy::declare_interior_mutable_const, reason = "for `lock_api`")]
    pub(crate) const ZERO: Self = Self::new();

    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Sleeps if the word is `expected`. It may return early for no reason.
    pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) {
        let timeout = timeout.map(|timeout| libc::timespec {
            tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
            tv_nsec: timeout.subsec_nanos().into(),
        });
        self.call(libc::FUTEX_WAIT, expected, timeout.as_ref());
    }

    #[cold]
    pub(crate) fn wake_one(&self) {
        self.call(libc::FUTEX_WAKE, 1, None);
    }

    pub(crate) fn wake_all(&self) {
        self.call(libc::FUTEX_WAKE, i32::MAX as u32, None);
    }

    fn call(&self, operation: c_int, value: u32, timeout: Option<&libc::timespec>) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the word and the timeout outlive the call, and the kernel only reads them.
        keeping_errno(|| unsafe {
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, timeout)
        });
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        &self.0
    }
}
