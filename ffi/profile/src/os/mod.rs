//! What a profile needs of the system, beyond what the allocator asks of it.

mod page_table;
mod quiet;

pub(crate) use page_table::PageTable;
pub(crate) use quiet::QuietThread;

cfg_if::cfg_if! {
    if #[cfg(windows)] {
        mod windows;
        pub use windows::*;
    } else {
        mod unix;
        pub use unix::*;
    }
}
