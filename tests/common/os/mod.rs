//! What the system says of this process: its `resident()` bytes and its `threads()`. Neither allocates, which
//! would wake the heap.

use std::process::ExitStatus;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

#[allow(unused_imports, reason = "each test file uses a part")]
pub use system::*;

/// The least that the heap can give back.
pub const PAGE: usize = if cfg!(any(
    ndalloc_posix,
    all(target_os = "macos", target_arch = "aarch64")
)) {
    16 << 10
} else {
    4 << 10
};

/// The test harness's main thread allocates once more after it has started a test, and then sleeps.
#[cfg(not(target_os = "linux"))]
pub fn wait_for_harness() {
    std::thread::sleep(std::time::Duration::from_millis(200));
}

#[cfg(unix)]
pub fn was_aborted(status: ExitStatus) -> bool {
    std::os::unix::process::ExitStatusExt::signal(&status) == Some(libc::SIGABRT)
}

/// Rust aborts with `__fastfail`.
#[cfg(windows)]
pub fn was_aborted(status: ExitStatus) -> bool {
    status.code() == Some(windows_sys::Win32::Foundation::STATUS_STACK_BUFFER_OVERRUN)
}
