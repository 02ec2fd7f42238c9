//! Lets one thread pass every limit for a while, where its caller would not survive a refusal.

use crate::os::thread_byte;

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
        match thread_byte::get() {
            1 => Self::Allowed,
            2 => Self::Used,
            _ => Self::Forbidden,
        }
    }

    /// Sets the calling thread's state, and returns the old one.
    pub(crate) fn replace(self) -> Self {
        let old = Self::get();
        thread_byte::set(self as u8);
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
