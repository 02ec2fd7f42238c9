//! CPython's allocators, which its stable ABI leaves out.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};

use pyo3::prelude::*;

use crate::os::python_symbol;

/// The first argument of each of an allocator's functions.
pub type Context = *mut c_void;

/// CPython's `PyMemAllocatorEx`.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the fields are CPython's")]
pub struct Allocator {
    pub context: Context,
    pub malloc: unsafe extern "C" fn(Context, size: usize) -> *mut u8,
    pub calloc: unsafe extern "C" fn(Context, count: usize, size: usize) -> *mut u8,
    pub realloc: unsafe extern "C" fn(Context, block: *mut u8, size: usize) -> *mut u8,
    pub free: unsafe extern "C" fn(Context, block: *mut u8),
}

// SAFETY: we never use the context, and CPython hands it to any thread.
unsafe impl Send for Allocator {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocator {}

/// `PyMem_GetAllocator` or `PyMem_SetAllocator`.
type Access = unsafe extern "C" fn(domain: c_int, *mut Allocator);

/// Reads and replaces the allocators, by their `PyMemAllocatorDomain`.
#[derive(Clone, Copy)]
pub struct Allocators {
    get: Access,
    set: Access,
}

impl Allocators {
    /// None if this Python does not export the functions.
    pub fn find() -> Option<Self> {
        let functions = [
            python_symbol(c"PyMem_GetAllocator")?,
            python_symbol(c"PyMem_SetAllocator")?,
        ];
        // SAFETY: both functions have the type `Access`.
        let [get, set] = unsafe { transmute::<[_; 2], [Access; 2]>(functions) };
        Some(Self { get, set })
    }

    /// The allocator that is in use.
    pub fn get(self, _: Python<'_>, domain: c_int) -> Allocator {
        let mut allocator = MaybeUninit::uninit();
        // SAFETY: the thread is attached, and the call fills in the allocator.
        unsafe {
            (self.get)(domain, allocator.as_mut_ptr());
            allocator.assume_init()
        }
    }

    /// # Safety
    /// The allocator accepts every live block of the domain. Its context is the one in use, because
    /// another thread may see half of the change.
    pub unsafe fn set(self, _: Python<'_>, domain: c_int, mut allocator: Allocator) {
        // SAFETY: the thread is attached, and the allocator is as this function requires.
        unsafe { (self.set)(domain, &mut allocator) };
    }
}
