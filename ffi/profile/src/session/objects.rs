//! Tells the profile of Python's objects, by wrapping the interpreter's allocators.
//!
//! The wrappers pass every call on to the allocator beneath. So another tool may wrap them or remove
//! them at any time.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

use pyo3::ffi;
use pyo3::prelude::*;

use super::events::{Kind::Other, allocate, free, resize};
use super::{free_lists, inspector};
use crate::lines::exported;

type Context = *mut c_void;

/// CPython's `PyMemAllocatorEx`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Allocator {
    context: Context,
    malloc: unsafe extern "C" fn(Context, size: usize) -> *mut u8,
    calloc: unsafe extern "C" fn(Context, count: usize, size: usize) -> *mut u8,
    realloc: unsafe extern "C" fn(Context, block: *mut u8, size: usize) -> *mut u8,
    free: unsafe extern "C" fn(Context, block: *mut u8),
}

type Access = unsafe extern "C" fn(domain: c_int, *mut Allocator);

/// `PyMem_GetAllocator` and `PyMem_SetAllocator`. They stay unset on free-threaded Python, where
/// the garbage collector walks the allocator's blocks and could run on another thread while we read
/// frames.
static ACCESS: OnceLock<(Access, Access)> = OnceLock::new();

/// One of `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is left alone, since pymalloc calls
/// it in the middle of its own work.
struct Domain<const NUMBER: c_int>;

/// The allocator that each domain's wrapper calls. Each is stored with `Release` before its wrapper
/// is installed, and is never freed.
static BENEATH: [AtomicPtr<Allocator>; 3] = [const { AtomicPtr::new(ptr::null_mut()) }; 3];
/// Set when a wrapper sees the probe, `calloc(0, 0)`. It guards no other memory.
static WAS_REACHED: AtomicBool = AtomicBool::new(false);

pub(super) fn prepare(py: Python<'_>) -> PyResult<()> {
    if ACCESS.get().is_none() && !inspector::is_free_threaded() {
        free_lists::prepare(py);
        let get = exported(c"PyMem_GetAllocator")?;
        let set = exported(c"PyMem_SetAllocator")?;
        // SAFETY: `PyMem_GetAllocator` and `PyMem_SetAllocator` both have the signature `Access`.
        ACCESS.get_or_init(|| unsafe { transmute::<[usize; 2], [Access; 2]>([get, set]) }.into());
    }
    Ok(())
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
        struct Shared([Allocator; 2]);
        // SAFETY: they are never written to, and their contexts are null.
        unsafe impl Sync for Shared {}
        static WRAPPERS: Shared = Shared([Domain::<1>::WRAPPER, Domain::<2>::WRAPPER]);
        &WRAPPERS.0[NUMBER as usize - 1]
    }

    const WRAPPER: Allocator = Allocator {
        context: ptr::null_mut(),
        malloc: Self::malloc,
        calloc: Self::calloc,
        realloc: Self::realloc,
        free: Self::free,
    };

    fn top(_: Python<'_>) -> Option<(Allocator, Access)> {
        let (&(get, set), mut top) = (ACCESS.get()?, MaybeUninit::uninit());
        // SAFETY: the thread is attached, and the call fills in the allocator.
        unsafe {
            get(NUMBER, top.as_mut_ptr());
            Some((top.assume_init(), set))
        }
    }

    /// Installs the wrapper, unless `probe` shows that an earlier profile's is still in place under
    /// another tool's.
    fn wrap(py: Python<'_>, probe: impl FnOnce()) {
        WAS_REACHED.store(false, Relaxed);
        probe();
        if let Some((top, set)) = Self::top(py).filter(|_| !WAS_REACHED.load(Relaxed)) {
            BENEATH[NUMBER as usize].store(Box::into_raw(Box::new(top)), Release);
            // Keep the same context. A subinterpreter with its own GIL may see half of this change,
            // and still makes a valid call.
            let mut wrapper = Allocator {
                context: top.context,
                ..*Self::wrapper()
            };
            // SAFETY: the wrapper passes every call on to the allocator that it replaces.
            unsafe { set(NUMBER, &mut wrapper) };
        }
    }

    fn unwrap(py: Python<'_>) {
        if let Some((top, set)) = Self::top(py)
            && ptr::fn_addr_eq(top.malloc, Self::wrapper().malloc)
        {
            // SAFETY: every block that the wrapper returned came from the allocator that we
            // restore.
            unsafe { set(NUMBER, &mut Self::beneath().clone()) };
        }
    }

    #[inline]
    fn beneath() -> &'static Allocator {
        // SAFETY: `wrap` stores a leaked box here before it installs the wrapper, and this is
        // called only after that.
        unsafe { &*BENEATH[NUMBER as usize].load(Acquire) }
    }

    unsafe extern "C" fn malloc(context: Context, size: usize) -> *mut u8 {
        free_lists::empty();
        // SAFETY: the allocator beneath has the same contract as this function. It gets Python's
        // arguments unchanged, and its own context.
        allocate(Other, size, move || unsafe {
            (Self::beneath().malloc)(context, size)
        })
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
        free_lists::empty();
        // SAFETY: the allocator beneath has the same contract as this function. It gets Python's
        // arguments unchanged, and its own context.
        free(Other, block, move || unsafe {
            (Self::beneath().free)(context, block)
        });
    }
}
