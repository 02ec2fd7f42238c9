//! The port to Windows on x86-64.

mod environment;
mod memory;
mod process;
pub(crate) mod spawn;
pub(crate) mod tls;

#[cfg(feature = "track")]
pub(crate) use super::absent::at_exit;
pub(crate) use super::absent::{
    Privileges, find_symbol, map_wiped_by_fork, on_fork, thread_byte, tools,
};
pub(crate) use environment::find_variable;
pub(crate) use memory::Os;
#[cfg(feature = "track")]
pub(crate) use process::file_at;
pub use process::resident_size;
pub(crate) use process::{
    at_load, has_lost_threads, memory_size, process_id, stay_loaded, thread_name,
};
pub(crate) use tls::{ExitKey, thread_slot};

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use windows_sys::Win32::Foundation::{GetLastError, SetLastError};
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Threading::{
    INFINITE, WaitOnAddress, WakeByAddressAll, WakeByAddressSingle,
};

pub(crate) const HAS_HEAP: bool = true;

/// Wine's `FlushProcessWriteBuffers` does nothing, so there each allocation pays for a fence.
#[inline(always)]
pub(crate) fn threads_fence_themselves() -> bool {
    process::may_be_wine()
}

/// Sets `errno` in the C runtime that this code is linked with.
pub fn set_errno(code: c_int) {
    unsafe extern "C" {
        safe fn _errno() -> *mut c_int;
    }
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    keeping_errno(|| unsafe { *_errno() = code });
}

/// Runs calls to Windows and then restores `GetLastError`, its counterpart of `errno`.
pub(crate) fn keeping_errno<T>(calls: impl FnOnce() -> T) -> T {
    // SAFETY: both calls only access this thread's last-error value.
    unsafe {
        let saved = GetLastError();
        let result = calls();
        SetLastError(saved);
        result
    }
}

pub(super) fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    // Rounded up, or a short nap would spin.
    let millis = |time: Duration| time.as_micros().div_ceil(1000).min((INFINITE - 1).into()) as u32;
    let (word, millis) = (word.as_ptr().cast(), timeout.map_or(INFINITE, millis));
    // SAFETY: both words outlive the call, which only reads them.
    keeping_errno(|| unsafe { WaitOnAddress(word, (&raw const expected).cast(), 4, millis) });
}

pub(super) fn wake(word: &AtomicU32, all: bool) {
    // No thread is left to wake, and one may have died holding the lock on the list of waiters.
    if has_lost_threads() {
        return;
    }
    let wake = if all {
        WakeByAddressAll
    } else {
        WakeByAddressSingle
    };
    // SAFETY: the call uses the address as a key, and never dereferences it.
    unsafe { wake(word.as_ptr().cast()) };
}

pub(super) fn write_error(line: &[u8]) {
    // SAFETY: the call reads these bytes and writes the count. A bad handle only makes it fail.
    keeping_errno(|| unsafe {
        let (errors, length) = (GetStdHandle(STD_ERROR_HANDLE), line.len() as u32);
        WriteFile(errors, line.as_ptr(), length, &mut 0, ptr::null_mut())
    });
}
