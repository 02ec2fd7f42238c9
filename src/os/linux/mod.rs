//! The port to Linux, with glibc or musl.

mod container;
mod environment;
mod file;
mod futex;
pub(crate) mod loader;
mod privileges;
mod process;
pub(crate) mod spawn;
mod system;
pub(crate) mod tls;
pub(crate) mod tools;

pub(crate) use super::absent::{has_lost_threads, threads_fence_themselves};
#[cfg(feature = "track")]
pub(crate) use super::unix::file_at;
pub use super::unix::set_errno;
pub(crate) use super::unix::{find_symbol, keeping_errno, on_fork, process_id, thread_name};
pub(crate) use container::memory_size;
pub use container::resident_size;
pub(crate) use environment::find_variable;
pub(super) use futex::{wait, wake};
pub(crate) use privileges::Privileges;
#[cfg(feature = "track")]
pub(crate) use process::at_exit;
pub(super) use process::write_error;
pub(crate) use process::{ExitKey, at_load, map_wiped_by_fork, stay_loaded, thread_byte};
pub(crate) use system::Os;
pub(crate) use tls::thread_slot;

pub(crate) const HAS_HEAP: bool = true;
