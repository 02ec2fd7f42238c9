//! Lets one thread pass every limit for a while, where its caller would not survive a refusal.
//!
//! The state is kept under a pthread key. A `thread_local!` would not do: it is read under locks,
//! and in a shared library that can call `malloc`.

use crate::os::ExitKey;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Overdraft {
    Forbidden,
    Allowed,
    /// It is allowed, and a limit has been passed.
    Used,
}

impl Overdraft {
    /// The calling thread's state.
    #[cold]
    fn get() -> Self {
        match KEY.get().and_then(|&key| Some(key?.get().addr())) {
            Some(1) => Self::Allowed,
            Some(2) => Self::Used,
            _ => Self::Forbidden,
        }
    }

    /// Sets the calling thread's state, and returns the old one.
    pub(crate) fn replace(self) -> Self {
        extern "C" fn at_exit(_: *mut c_void) {}
        let old = Self::get();
        if let Some(key) = KEY.get_or_init(|| ExitKey::new(at_exit)) {
            // SAFETY: `at_exit` accepts any value.
            unsafe { key.set(ptr::without_provenance(self as usize)) };
        }
        old
    }

    pub(crate) fn is_allowed() -> bool {
        Self::get() != Self::Forbidden
    }

    /// Whether the thread may pass a limit. If so, it is recorded as having done that.
    pub(crate) fn draw() -> bool {
        Self::is_allowed() && Self::Used.replace() != Self::Forbidden
    }
}
