//! What this module needs of the system, beyond what the allocator asks of it.

mod page_table;
mod quiet;

pub(crate) use page_table::PageTable;
pub(crate) use quiet::QuietThread;

cfg_if::cfg_if! {
    if #[cfg(windows)] {
        mod windows;
        pub(crate) use windows::*;
    } else {
        mod unix;
        pub(crate) use unix::*;
    }
}

cfg_if::cfg_if! {
    if #[cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))] {
        mod elf;
        pub(crate) use elf::*;
    } else {
        mod no_elf;
        pub(crate) use no_elf::*;
    }
}
