//! The functions of `include/ndalloc_track.h`, which is their manual and states their conditions.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;
use std::sync::Arc;

use ndalloc::track::{self, Allocation, Error, HeapProfile, Hook, HookGuard};

fn fail<T>(code: c_int) -> *mut T {
    ndalloc::entry::set_errno(code);
    ptr::null_mut()
}

fn handle<T>(outcome: Result<T, Error>) -> *mut T {
    match outcome {
        Ok(value) => Box::into_raw(Box::new(value)),
        Err(Error::BadInterval) => fail(libc::EINVAL),
        Err(_) => fail(libc::EBUSY),
    }
}

#[repr(C)]
struct RawAllocation {
    address: *mut c_void,
    size: usize,
    usable_size: usize,
}

impl From<Allocation> for RawAllocation {
    fn from(block: Allocation) -> Self {
        Self {
            address: ptr::with_exposed_provenance_mut(block.address),
            size: block.size,
            usable_size: block.usable_size,
        }
    }
}

/// `ndalloc_hook_functions`. The header requires that each function accept `context` until
/// `on_unused` has been called.
#[repr(C)]
struct Functions {
    context: *mut c_void,
    allocated: Option<extern "C" fn(*mut c_void, &RawAllocation)>,
    reallocated: Option<extern "C" fn(*mut c_void, &RawAllocation, &RawAllocation)>,
    freed: Option<extern "C" fn(*mut c_void, &RawAllocation)>,
    on_unused: Option<extern "C" fn(*mut c_void)>,
}

// SAFETY: `ndalloc_track.h` says that the functions may run on any thread.
unsafe impl Send for Functions {}
// SAFETY: the fields never change, and `ndalloc_track.h` says that each thread calls the functions
// itself.
unsafe impl Sync for Functions {}

// SAFETY: `ndalloc_track.h` forbids the functions to use what the interrupted code is using.
unsafe impl Hook for Functions {
    fn allocated(&self, block: Allocation) {
        if let Some(allocated) = self.allocated {
            allocated(self.context, &block.into());
        }
    }

    fn reallocated(&self, old: Allocation, new: Allocation) {
        if let Some(reallocated) = self.reallocated {
            reallocated(self.context, &old.into(), &new.into());
        }
    }

    fn freed(&self, block: Allocation) {
        if let Some(freed) = self.freed {
            freed(self.context, &block.into());
        }
    }
}

impl Drop for Functions {
    fn drop(&mut self) {
        if let Some(on_unused) = self.on_unused {
            on_unused(self.context);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ndalloc_hook_add(functions: *const Functions, size: usize) -> *mut HookGuard {
    const _: () = assert!(size_of::<Functions>() == 40, "go on accepting the old size");
    if functions.is_null() || size < size_of::<Functions>() {
        return fail(libc::EINVAL);
    }
    // SAFETY: `functions` is not null and points to `size` bytes, which is at least a whole
    // `Functions`.
    let hook = Arc::new(unsafe { functions.read() });
    let outcome = track::add_hook(hook.clone());
    // If the hook was refused, ours is the last reference. Dropping it would call `on_unused`,
    // which must not happen after a failure.
    std::mem::forget(Arc::into_inner(hook));
    handle(outcome)
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_hook_remove(hook: Option<Box<HookGuard>>) {
    drop(hook);
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_profile_start(interval: usize) -> *mut HeapProfile {
    handle(match interval {
        0 => HeapProfile::start(),
        _ => HeapProfile::with_interval(interval),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ndalloc_profile_get_totals(
    profile: Option<&HeapProfile>,
    out: *mut [u64; 4],
    size: usize,
) {
    let totals = profile.map(HeapProfile::totals).unwrap_or_default();
    let fields = [
        totals.allocated_blocks,
        totals.allocated_bytes,
        totals.live_blocks,
        totals.live_bytes,
    ];
    // SAFETY: the header requires that `out` be null or have room for `size` bytes.
    unsafe { ndalloc_abi::write_versioned(fields, out, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ndalloc_profile_save(
    profile: Option<&HeapProfile>,
    path: *const c_char,
) -> c_int {
    let Some(profile) = profile.filter(|_| !path.is_null()) else {
        return libc::EINVAL;
    };
    // SAFETY: `path` is not null, and the header requires a NUL-terminated string.
    let Some(path) = crate::os::path(unsafe { CStr::from_ptr(path) }) else {
        return libc::EINVAL;
    };
    profile.save(path).err().map_or(0, crate::os::errno_of)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ndalloc_profile_to_pprof(
    profile: Option<&HeapProfile>,
    size: *mut usize,
) -> *mut c_void {
    let Some(profile) = profile.filter(|_| !size.is_null()) else {
        return fail(libc::EINVAL);
    };
    let bytes = profile.to_pprof();
    let block = ndalloc_abi::ndalloc_malloc(bytes.len());
    if !block.is_null() {
        // SAFETY: `block` is new and has `bytes.len()` bytes. `size` is not null, so the header
        // requires that it be writable.
        unsafe {
            block.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
            size.write(bytes.len());
        }
    }
    block
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_profile_stop(profile: Option<Box<HeapProfile>>) {
    drop(profile);
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_is_checked() -> bool {
    track::is_checked()
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_check() {
    track::check();
}
