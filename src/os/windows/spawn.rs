//! Starts the background thread.

use super::{Privileges, has_lost_threads, keeping_errno, process};
use std::ffi::c_void;
use std::time::Duration;
use std::{mem, ptr};
use windows_sys::Win32::Foundation::CloseHandle;
use windows_sys::Win32::System::Threading::CreateThread;

pub(crate) use crate::os::absent::has_closed_files;

/// How long to wait for the thread to exit. The wait must be bounded: a new thread cannot run while
/// the loader's lock is held, and the waiter may be holding it.
pub(crate) const LONGEST_WAIT: Option<Duration> = Some(Duration::from_secs(2));

/// Call it at load time.
pub(crate) fn prepare() {
    process::look_for_wine();
}

/// Always true. Windows starts threads of its own in every process, so one more costs the program
/// nothing.
pub(crate) fn has_had_threads() -> bool {
    true
}

/// Runs `job` on a new thread. False if that cannot be done now. It does not wait for the thread, and so
/// is safe under the loader's lock.
pub(crate) fn spawn(job: fn(Privileges)) -> bool {
    unsafe extern "system" fn run(job: *mut c_void) -> u32 {
        // SAFETY: `job` is the function that was given to `spawn`.
        (unsafe { mem::transmute::<*mut c_void, fn(Privileges)>(job) })(Privileges);
        0
    }
    // SAFETY: `run` expects a `fn(Privileges)`, which `job` is. The handle is closed only if it is
    // not null.
    !has_lost_threads()
        && keeping_errno(|| unsafe {
            let thread = CreateThread(ptr::null(), 0, Some(run), job as _, 0, ptr::null_mut());
            !thread.is_null() && CloseHandle(thread) != 0
        })
}

/// Does nothing. No call on Windows needs our thread to be gone, and a thread needs the loader's
/// lock to exit, so waiting could deadlock.
pub(crate) fn wait_until_gone() {}

pub(crate) fn forget() {}
