//! What a profile needs of the system, beyond what the allocator asks of it.

mod memory;
mod quiet;

pub(crate) use memory::{Mapping, Resident, is_alive, mappings, page_faults};
pub(crate) use quiet::QuietThread;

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
