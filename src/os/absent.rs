//! Default implementations, which a port uses for each feature that its system lacks.

#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "each port takes a part"
)]

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

/// For a system on which a thread has no privileges of its own.
pub(crate) struct Privileges;

impl Privileges {
    pub(crate) fn follow(&self) -> bool {
        false
    }
}

pub(crate) fn on_fork(_before: extern "C" fn(), _parent: extern "C" fn(), _child: extern "C" fn()) {
}

pub(crate) fn map_wiped_by_fork() -> Option<&'static AtomicU32> {
    None
}

pub(crate) fn find_symbol(_name: &CStr) -> Option<NonNull<c_void>> {
    None
}

/// For a system on which the background thread keeps the process's files.
pub(crate) fn has_closed_files() -> bool {
    false
}

/// A byte for each thread, on a system where ndalloc does not replace `malloc`.
pub(crate) mod thread_byte {
    thread_local!(static BYTE: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });

    pub(crate) fn prepare() {}

    pub(crate) fn get() -> u8 {
        BYTE.try_with(|byte| byte.get()).unwrap_or(0)
    }

    pub(crate) fn set(value: u8) {
        _ = BYTE.try_with(|byte| byte.set(value));
    }
}

/// For a system on which all threads run until the process is gone.
#[inline(always)]
pub(crate) fn has_lost_threads() -> bool {
    false
}

/// For a system where one thread can force a memory fence on all the others, or where none is
/// needed.
#[inline(always)]
pub(crate) fn threads_fence_themselves() -> bool {
    false
}

/// For a system on which we look for no tool that watches `malloc`, and so never forward a request.
pub(crate) mod tools {
    use crate::os::{Os, System};
    use std::ptr::{NonNull, null_mut};

    pub(crate) fn is_present() -> bool {
        false
    }

    pub(crate) fn linked_malloc() -> Option<usize> {
        None
    }

    pub(crate) fn current_malloc() -> usize {
        0
    }

    pub(crate) fn allocate(_size: usize, _align: usize, _zeroed: bool) -> *mut u8 {
        null_mut()
    }

    /// # Safety
    /// The block came from [`allocate`]. That never returns one, so this function and the next two
    /// are never called.
    pub(crate) unsafe fn usable_size(_block: *const u8) -> usize {
        0
    }

    pub(crate) unsafe fn reallocate(_block: *mut u8, _size: usize) -> *mut u8 {
        null_mut()
    }

    pub(crate) unsafe fn free(_block: *mut u8) {}

    pub(crate) fn map_unseen(bytes: usize) -> Option<NonNull<u8>> {
        NonNull::new(Os.map_metadata(bytes)?.first_block().as_ptr())
    }

    #[inline(always)]
    pub(crate) fn note_release<T>(_place: *const T) {}

    #[inline(always)]
    pub(crate) fn note_acquire<T>(_place: *const T) {}
}

/// Defines `own_slot()`, which gives the calling thread's `$type`, as an ordinary thread-local variable.
macro_rules! plain_thread_slot {
    ($type:ty = $new:expr) => {
        #[inline(always)]
        fn own_slot() -> *const $type {
            thread_local!(static SLOT: $type = const { $new });
            SLOT.with(std::ptr::from_ref)
        }
    };
}
pub(crate) use plain_thread_slot;

/// Runs statements when the program exits, on a system that has no section for that.
macro_rules! at_exit {
    ($($statements:tt)*) => {
        const _: () = {
            $crate::os::at_load! {
                unsafe extern "C" {
                    safe fn atexit(function: extern "C" fn()) -> std::ffi::c_int;
                }
                extern "C" fn at_exit() {
                    $($statements)*
                }
                atexit(at_exit);
            }
        };
    };
}
pub(crate) use at_exit;
