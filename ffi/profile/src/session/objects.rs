//! Tells the profile of Python's objects, by wrapping the interpreter's allocators.
//!
//! The wrappers pass every call on to the allocator beneath. So another tool may wrap them or remove
//! them at any time.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

use pyo3::ffi;
use pyo3::prelude::*;

use super::events::{Kind::Other, allocate, free, resize};
use super::{free_lists, inspector};
use crate::allocator::{Allocator, Allocators, Context};

/// This stays unset on free-threaded Python, where
/// the garbage collector walks the allocator's blocks and could run on another thread while we read
/// frames.
static ALLOCATORS: OnceLock<Allocators> = OnceLock::new();

/// One of `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is left alone, since pymalloc calls
/// it in the middle of its own work.
struct Domain<const NUMBER: c_int>;

/// The allocator that each domain's wrapper calls. Each is stored with `Release` before its wrapper
/// is installed, and is never freed.
static BENEATH: [AtomicPtr<Allocator>; 3] = [const { AtomicPtr::new(ptr::null_mut()) }; 3];
/// Set when a wrapper sees the probe, `calloc(0, 0)`. It guards no other memory.
static WAS_REACHED: AtomicBool = AtomicBool::new(false);

pub(super) fn prepare(py: Python<'_>) {
    if let Some(allocators) = Allocators::find().filter(|_| !inspector::is_free_threaded()) {
        free_lists::prepare(py);
        _ = ALLOCATORS.set(allocators);
    }
}

pub(super) fn are_watched() -> bool {
    ALLOCATORS.get().is_some()
}

pub(super) fn watch(py: Python<'_>) {
    free_lists::set_emptying(true);
    // SAFETY: the thread is attached, and each block is freed at once in the domain that allocated
    // it.
    unsafe {
        Domain::<1>::wrap(py, || ffi::PyMem_Free(ffi::PyMem_Calloc(0, 0)));
        Domain::<2>::wrap(py, || ffi::PyObject_Free(ffi::PyObject_Calloc(0, 0)));
    }
}

pub(super) fn stop_watching(py: Python<'_>) {
    free_lists::set_emptying(false);
    Domain::<1>::unwrap(py);
    Domain::<2>::unwrap(py);
}

impl<const NUMBER: c_int> Domain<NUMBER> {
    /// A static, so that its functions have one address each.
    fn wrapper() -> &'static Allocator {
        static WRAPPERS: [Allocator; 2] = [Domain::<1>::WRAPPER, Domain::<2>::WRAPPER];
        &WRAPPERS[NUMBER as usize - 1]
    }

    const WRAPPER: Allocator = Allocator {
        context: ptr::null_mut(),
        malloc: Self::malloc,
        calloc: Self::calloc,
        realloc: Self::realloc,
        free: Self::free,
    };

    fn top(py: Python<'_>) -> Option<(Allocator, Allocators)> {
        (ALLOCATORS.get()).map(|&all| (all.get(py, NUMBER), all))
    }

    /// Installs the wrapper, unless `probe` shows that an earlier profile's is still in place under
    /// another tool's.
    fn wrap(py: Python<'_>, probe: impl FnOnce()) {
        WAS_REACHED.store(false, Relaxed);
        probe();
        if let Some((top, all)) = Self::top(py).filter(|_| !WAS_REACHED.load(Relaxed)) {
            BENEATH[NUMBER as usize].store(Box::into_raw(Box::new(top)), Release);
            // Keep the same context. A subinterpreter with its own GIL may see half of this change,
            // and still makes a valid call.
            let wrapper = Allocator {
                context: top.context,
                ..*Self::wrapper()
            };
            // SAFETY: the wrapper passes every call on to the allocator that it replaces.
            unsafe { all.set(py, NUMBER, wrapper) };
        }
    }

    fn unwrap(py: Python<'_>) {
        if let Some((top, all)) = Self::top(py)
            && ptr::fn_addr_eq(top.malloc, Self::wrapper().malloc)
        {
            // SAFETY: every block that the wrapper returned came from the allocator that we
            // restore.
            unsafe { all.set(py, NUMBER, *Self::beneath()) };
        }
    }

    #[inline]
    fn beneath() -> &'static Allocator {
        // SAFETY: `wrap` stores a leaked box here before it installs the wrapper, and this is
        // called only after that.
        unsafe { &*BENEATH[NUMBER as usize].load(Acquire) }
    }

    unsafe extern "C" fn malloc(context: Context, size: usize) -> *mut u8 {
        // SAFETY: the allocator beneath has the same contract as this function. It gets Python's
        // arguments unchanged, and its own context.
        let make = move || unsafe { (Self::beneath().malloc)(context, size) };
        free_lists::empty_before(move || allocate(Other, size, make))
    }

    unsafe extern "C" fn calloc(context: Context, count: usize, size: usize) -> *mut u8 {
        if count == 0 && size == 0 {
            WAS_REACHED.store(true, Relaxed);
        }
        // SAFETY: the allocator beneath has the same contract as this function. It gets Python's
        // arguments unchanged, and its own context.
        allocate(Other, count.saturating_mul(size), move || unsafe {
            (Self::beneath().calloc)(context, count, size)
        })
    }

    unsafe extern "C" fn realloc(context: Context, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the allocator beneath has the same contract as this function. It gets Python's
        // arguments unchanged, and its own context.
        resize(Other, block, size, move || unsafe {
            (Self::beneath().realloc)(context, block, size)
        })
    }

    unsafe extern "C" fn free(context: Context, block: *mut u8) {
        // SAFETY: the allocator beneath has the same contract as this function. It gets Python's
        // arguments unchanged, and its own context.
        let release = move || unsafe { (Self::beneath().free)(context, block) };
        free_lists::empty_before(move || free(Other, block, release));
    }
}
