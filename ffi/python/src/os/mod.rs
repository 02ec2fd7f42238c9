//! What this module needs of the system, beyond what the allocator asks of it.

mod float_flags;

pub(crate) use float_flags::may_have_float_flags;
pub(crate) use ndalloc_profile::python_symbol;

cfg_if::cfg_if! {
    if #[cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))] {
        mod elf;
        pub(crate) use elf::*;
    } else {
        mod no_elf;
        pub(crate) use no_elf::*;
    }
}
