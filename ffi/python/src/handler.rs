//! NumPy's data handler (NEP 49) on the heap. `capsules.rs` decides when NumPy uses it.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use ndalloc::entry::{self, Native};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::limit::{Caller, refusable};
use crate::spacing::spaced;

pub(crate) const CAPSULE_NAME: &CStr = c"mem_handler";

pub(crate) type Context = *mut c_void;

/// NumPy's `PyDataMem_Handler`.
#[repr(C)]
pub(crate) struct Handler {
    pub name: [u8; 127],
    pub version: u8,
    pub context: Context,
    pub malloc: unsafe extern "C" fn(Context, size: usize) -> *mut u8,
    pub calloc: unsafe extern "C" fn(Context, count: usize, size: usize) -> *mut u8,
    pub realloc: unsafe extern "C" fn(Context, block: *mut u8, size: usize) -> *mut u8,
    pub free: unsafe extern "C" fn(Context, block: *mut u8, size: usize),
}

// SAFETY: a handler is never written to, and NumPy hands its context to any thread.
unsafe impl Sync for Handler {}

pub(crate) static HEAP: Handler = Handler {
    name: padded(b"ndalloc"),
    version: 1,
    context: ptr::null_mut(),
    malloc,
    calloc,
    realloc,
    free,
};

/// New blocks are NumPy's again; the heap's can still be resized and freed.
pub(crate) static UNINSTALLED: Handler = Handler {
    name: padded(b"default_allocator"),
    malloc: stock_malloc,
    calloc: stock_calloc,
    ..HEAP
};

/// What the default capsule pointed to before the first `install()`.
pub(crate) static STOCK: OnceLock<&'static Handler> = OnceLock::new();

pub(crate) const fn padded(name: &[u8]) -> [u8; 127] {
    let mut padded = [0; 127];
    padded.split_at_mut(name.len()).0.copy_from_slice(name);
    padded
}

/// A cache line speeds up vector code. For small data the gain is less than the padding costs.
#[inline(always)]
pub(crate) const fn data_align(size: usize) -> usize {
    if size >= 512 { 64 } else { 16 }
}

extern "C" fn malloc(_: Context, size: usize) -> *mut u8 {
    /// Every scalar result fits this. With a constant size, the class is worked out at compile time.
    const SMALLEST: usize = data_align(0);
    let size = spaced(size);
    if size <= SMALLEST {
        return refusable(Caller::NewArray, SMALLEST, || {
            entry::allocate::<Native>(SMALLEST, SMALLEST)
        });
    }
    refusable(Caller::NewArray, size, move || {
        entry::with_huge_pages(size, || entry::allocate::<Native>(size, data_align(size)))
    })
}

extern "C" fn calloc(_: Context, count: usize, size: usize) -> *mut u8 {
    let size = spaced(count.saturating_mul(size));
    refusable(Caller::NewArray, size, move || {
        entry::with_huge_pages(size, || {
            entry::allocate_zeroed::<Native>(size, data_align(size))
        })
    })
}

/// NumPy may call this without the GIL.
unsafe extern "C" fn realloc(context: Context, block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        malloc(context, size)
    } else if entry::owns(block) {
        let size = spaced(size);
        // SAFETY: NumPy passes a live block, and it is the heap's.
        refusable(Caller::Resize, size, move || unsafe {
            entry::reallocate::<Native>(block, size, data_align(size))
        })
    } else {
        // The stock handler must resize it, because we do not know how many bytes to copy.
        // SAFETY: a live block that is not the heap's was made by the stock handler.
        unsafe { (stock().realloc)(stock().context, block, size) }
    }
}

/// `size` is recomputed from the array's present shape, and can differ from what was asked for.
unsafe extern "C" fn free(_: Context, block: *mut u8, size: usize) {
    // SAFETY: NumPy gives up a live block or passes null. One that is not the heap's was made by
    // the stock handler, whose `free` needs the GIL exactly when NumPy holds it for ours.
    unsafe { entry::free_or::<Native>(block, move || (stock().free)(stock().context, block, size)) }
}

unsafe extern "C" fn stock_malloc(_: Context, size: usize) -> *mut u8 {
    // SAFETY: NumPy calls this function under the same conditions as the stock handler's.
    unsafe { (stock().malloc)(stock().context, size) }
}

unsafe extern "C" fn stock_calloc(_: Context, count: usize, size: usize) -> *mut u8 {
    // SAFETY: NumPy calls this function under the same conditions as the stock handler's.
    unsafe { (stock().calloc)(stock().context, count, size) }
}

fn stock() -> &'static Handler {
    // If this is unset, `install()` never ran, so the block is neither ours nor the stock handler's.
    STOCK.get().unwrap_or_else(|| {
        eprintln!("ndalloc: NumPy passed array data that ndalloc did not allocate");
        std::process::abort()
    })
}

impl Handler {
    pub fn to_capsule<'py>(&'static self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        // SAFETY: the handler is static, is what the name promises, and is only ever read.
        unsafe { PyCapsule::new_with_pointer(py, NonNull::from(self).cast(), CAPSULE_NAME) }
    }

    /// What `capsule` points to at this moment.
    pub fn in_capsule(capsule: &Bound<'_, PyCapsule>) -> PyResult<NonNull<Self>> {
        Ok(capsule.pointer_checked(Some(CAPSULE_NAME))?.cast())
    }
}
