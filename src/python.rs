//! A global allocator for Python extension modules, on the heap of the `ndalloc` package.
//!
//! It uses nothing of this copy of the crate. It calls the package through the table that
//! `ndalloc_python.h` describes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The start of the header's `struct ndalloc_table_`.
#[repr(C)]
struct Table {
    _abi_version: u32,
    functions: *mut Functions,
}

/// The first functions of that table, which every release of the package has.
#[repr(C)]
struct Functions {
    _abi_version: *const c_void,
    _malloc: *const c_void,
    calloc: extern "C" fn(count: usize, size: usize) -> *mut u8,
    _realloc: *const c_void,
    aligned_alloc: extern "C" fn(align: usize, size: usize) -> *mut u8,
    aligned_realloc: unsafe extern "C" fn(block: *mut u8, align: usize, size: usize) -> *mut u8,
    free: unsafe extern "C" fn(block: *mut u8),
    _free_sized: *const c_void,
    _usable_size: *const c_void,
    owns: extern "C" fn(address: *const u8) -> bool,
}

/// The alignment that `calloc` gives.
const CALLOC_ALIGN: usize = 16;

/// It points to a constant, so `Relaxed` is enough. A thread that frees one of the package's blocks
/// got it after its allocation, and so sees this set too.
static FUNCTIONS: AtomicPtr<Functions> = AtomicPtr::new(ptr::null_mut());

/// The global allocator for a Python extension module. What the module allocates then counts in the
/// package's `stats()` and against its limit, and is returned by its `trim()`.
///
/// Until [`PythonAlloc::import`] has succeeded, it is the system's allocator.
///
/// ```
/// #[global_allocator]
/// static GLOBAL: ndalloc::PythonAlloc = ndalloc::PythonAlloc;
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct PythonAlloc;

impl PythonAlloc {
    /// Imports the package `ndalloc`, and allocates from its heap from now on. Call it while the module
    /// initialises. False means that the import failed, and a Python exception is set.
    ///
    /// # Safety
    /// The thread is attached to the interpreter, that is, it holds the GIL where there is one.
    // Inlined, so that only a program that calls it refers to Python's function.
    #[inline]
    #[must_use]
    pub unsafe fn import() -> bool {
        unsafe extern "C" {
            fn PyCapsule_Import(name: *const c_char, no_block: c_int) -> *const Table;
        }
        // SAFETY: the thread is attached, and the capsule of that name holds a static table.
        let table = unsafe { PyCapsule_Import(c"ndalloc._native._table".as_ptr(), 0).as_ref() };
        table
            .inspect(|table| FUNCTIONS.store(table.functions, Relaxed))
            .is_some()
    }
}

#[inline]
fn package() -> Option<&'static Functions> {
    // SAFETY: it is null, or a static of a module that is never unloaded.
    unsafe { FUNCTIONS.load(Relaxed).as_ref() }
}

/// The package, unless `block` is from before the import.
#[inline]
fn owner(block: *mut u8) -> Option<&'static Functions> {
    package().filter(|package| (package.owns)(block))
}

// SAFETY: both allocators keep the trait's promises, and each block goes back to the one that made it.
unsafe impl GlobalAlloc for PythonAlloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match package() {
            Some(package) => (package.aligned_alloc)(layout.align(), layout.size()),
            // SAFETY: the trait's caller promises a size that is not zero.
            None => unsafe { System.alloc(layout) },
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero, and a block that is not null is that long.
        unsafe {
            match package() {
                None => System.alloc_zeroed(layout),
                Some(package) if layout.align() <= CALLOC_ALIGN => {
                    (package.calloc)(layout.size(), 1)
                }
                Some(_) => {
                    let block = self.alloc(layout);
                    if !block.is_null() {
                        block.write_bytes(0, layout.size());
                    }
                    block
                }
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the trait's caller gives up a block of this layout, and `owner` tells whose it is.
        unsafe {
            match owner(block) {
                Some(package) => (package.free)(block),
                None => System.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the trait's caller owns a block of this layout, and `owner` tells whose it is.
        unsafe {
            match owner(block) {
                Some(package) => (package.aligned_realloc)(block, layout.align(), new_size),
                None => System.realloc(block, layout, new_size),
            }
        }
    }
}
