//! A global allocator for Python extension modules, on the heap of the `ndalloc` package.
//!
//! This module does not use the heap that is linked into the extension. It calls the package's heap
//! through the function table that `ndalloc_python.h` describes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// `NDALLOC_ABI_VERSION`: raised by each release that changes the C interface.
pub const ABI_VERSION: u32 = 3;

/// The header's `struct ndalloc_table_`, and what follows it.
#[repr(C)]
struct Table {
    abi_version: u32,
    functions: &'static Functions,
    _arrays: [*const c_void; 2],
    /// Resizes a block, or makes one for null, past the package's limit.
    grant: unsafe extern "C" fn(block: *mut u8, size: usize, align: usize, zeroed: bool) -> *mut u8,
}

/// The first functions of that table.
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

/// The table never changes, so `Relaxed` is enough. A thread that frees one of the package's blocks
/// received it after it was allocated, and so also sees this pointer set.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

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
    /// Imports the package `ndalloc`, and allocates from its heap from now on. Call it while the
    /// module initialises. If the import fails, it returns false with a Python exception set. It fails
    /// if the package has another version of the C interface than this crate.
    ///
    /// # Safety
    /// The thread is attached to the interpreter, that is, it holds the GIL where there is one.
    // Inlined, so that only a program that calls it refers to Python's functions.
    #[inline]
    #[must_use]
    pub unsafe fn import() -> bool {
        unsafe extern "C" {
            fn PyCapsule_Import(name: *const c_char, no_block: c_int) -> *const Table;
            fn PyUnicode_FromFormat(format: *const c_char, ...) -> *mut c_void;
            fn PyErr_SetImportError(
                message: *mut c_void,
                name: *mut c_void,
                path: *mut c_void,
            ) -> *mut c_void;
            fn Py_DecRef(object: *mut c_void);
        }
        // SAFETY: the thread is attached, and the capsule of that name holds a static table.
        let table = unsafe { PyCapsule_Import(c"ndalloc._native._table".as_ptr(), 0).as_ref() };
        let Some(table) = table else { return false };
        if table.abi_version == ABI_VERSION {
            TABLE.store(ptr::from_ref(table).cast_mut(), Relaxed);
            return true;
        }
        let format = c"this module was built for version %u of ndalloc's C interface, but the \
                       installed ndalloc has version %u: build the module again";
        // SAFETY: the thread is attached, the arguments fit the format, and we own the message.
        unsafe {
            let message = PyUnicode_FromFormat(format.as_ptr(), ABI_VERSION, table.abi_version);
            if !message.is_null() {
                PyErr_SetImportError(message, ptr::null_mut(), ptr::null_mut());
                Py_DecRef(message);
            }
        }
        false
    }
}

#[inline]
fn package() -> Option<&'static Functions> {
    // SAFETY: it is null, or a static of a module that is never unloaded.
    unsafe { TABLE.load(Relaxed).as_ref() }.map(|table| table.functions)
}

/// Rust aborts at a refusal, so `block` is granted after all if it is null. The package then raises
/// `MemoryError` when the thread is back in Python.
///
/// # Safety
/// The package is imported. `old` is null or its block, which the caller gives up on success.
#[inline]
unsafe fn or_granted(
    block: *mut u8,
    old: *mut u8,
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    match block.is_null() {
        // SAFETY: the table is set, and `old` is as the function requires.
        true => unsafe { ((*TABLE.load(Relaxed)).grant)(old, size, align, zeroed) },
        false => block,
    }
}

/// The package's functions, or `None` if `block` came from the system's allocator before the
/// import.
#[inline]
fn owner(block: *mut u8) -> Option<&'static Functions> {
    package().filter(|package| (package.owns)(block))
}

// SAFETY: the package's heap and `System` both meet `GlobalAlloc`'s contract, and `owner` sends
// each block back to the one that made it.
unsafe impl GlobalAlloc for PythonAlloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match package() {
            // SAFETY: the package is imported.
            Some(package) => unsafe {
                let block = (package.aligned_alloc)(layout.align(), layout.size());
                or_granted(block, ptr::null_mut(), layout.size(), layout.align(), false)
            },
            // SAFETY: `layout` has a non-zero size, as `GlobalAlloc::alloc` requires.
            None => unsafe { System.alloc(layout) },
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `layout` has a non-zero size, as the trait requires. The block that we clear is
        // not null, and has `layout.size()` bytes.
        unsafe {
            match package() {
                None => System.alloc_zeroed(layout),
                Some(package) if layout.align() <= CALLOC_ALIGN => {
                    let block = (package.calloc)(layout.size(), 1);
                    or_granted(block, ptr::null_mut(), layout.size(), CALLOC_ALIGN, true)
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
        // SAFETY: `block` is live and has this layout, as the trait requires, and `owner` picks the
        // allocator that made it.
        unsafe {
            match owner(block) {
                Some(package) => (package.free)(block),
                None => System.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `block` is live and has this layout, as the trait requires, and `owner` picks the
        // allocator that made it.
        unsafe {
            match owner(block) {
                Some(package) => {
                    let new = (package.aligned_realloc)(block, layout.align(), new_size);
                    or_granted(new, block, new_size, layout.align(), false)
                }
                None => System.realloc(block, layout, new_size),
            }
        }
    }
}
