//! Windows.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::ptr::{self, NonNull};

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
    GetModuleHandleExW, GetProcAddress,
};

/// A function of the running interpreter's that the stable ABI does not promise.
///
/// We link to `python3.dll`, which only forwards the stable ABI. We find the interpreter's real DLL
/// by the address of its version string.
pub fn python_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    const FLAGS: u32 =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut library = ptr::null_mut();
    // SAFETY: `Py_GetVersion` gives a static buffer, of which only the address is used. The interpreter's
    // library stays loaded, and the name is a C string.
    let function = unsafe {
        let version = pyo3::ffi::Py_GetVersion();
        if GetModuleHandleExW(FLAGS, version.cast(), &mut library) == 0 {
            return None;
        }
        GetProcAddress(library, name.as_ptr().cast())?
    };
    NonNull::new(function as *mut c_void)
}

/// There is no fork.
pub(crate) fn in_forked_child(_handler: extern "C" fn()) {}

/// Only Linux keeps a ledger of shared memory, so there is nothing to lock against.
pub(crate) fn while_locked<T>(file: &mut File, action: impl FnOnce(&mut File) -> T) -> Option<T> {
    Some(action(file))
}

/// Windows ends a process with no signal.
pub(crate) mod sigterm {
    pub fn catch() {}

    pub fn release() {}

    pub fn has_come() -> bool {
        false
    }

    pub fn die_saying(_: String) {}
}
