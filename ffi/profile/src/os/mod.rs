//! What a profile needs of the system, beyond what the allocator asks of it.

mod memory;
mod quiet;

pub(crate) use memory::{Mapping, Resident, is_alive, mappings, page_faults};
pub(crate) use quiet::QuietThread;

/// Puts `errno` back when it is dropped. A caller may allocate between a failed call and reading why.
pub(crate) struct KeptErrno(errno::Errno);

impl KeptErrno {
    pub fn new() -> Self {
        Self(errno::errno())
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        errno::set_errno(self.0);
    }
}

cfg_if::cfg_if! {
    if #[cfg(windows)] {
        mod windows;
        pub use windows::*;
    } else {
        pub(crate) mod sigterm;
        mod unix;
        pub use unix::*;
    }
}
