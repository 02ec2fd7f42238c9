//! Tells the profile of large Python objects, by wrapping the interpreter's allocators.
//!
//! An operation such as `b"x" * n` holds the GIL to its end, and may keep it into the next line. So a
//! look would come too late for it. The wrappers allocate nothing themselves: each block stays with the
//! allocator beneath, and any other tool may wrap them or take them away at any time.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

use pyo3::ffi;
use pyo3::prelude::*;

use super::Kind::Other;
use super::{allocate, free, inspector, resize};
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

/// `PyMem_GetAllocator` and `PyMem_SetAllocator`. Unset without a GIL: there the collector could run on
/// another thread while we read frames, and it walks the allocator's blocks.
static ACCESS: OnceLock<(Access, Access)> = OnceLock::new();

/// One of `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is left alone, since pymalloc calls
/// it in the middle of its own work.
struct Domain<const NUMBER: c_int>;

/// By domain. Each is set before its wrapper is, with Release, and is never freed.
static BENEATH: [AtomicPtr<Allocator>; 3] = [const { AtomicPtr::new(ptr::null_mut()) }; 3];
/// Set by a request for no bytes at all. It orders nothing.
static WAS_REACHED: AtomicBool = AtomicBool::new(false);

pub(super) fn prepare() -> PyResult<()> {
    if ACCESS.get().is_none() && !inspector::is_free_threaded() {
        let get = exported(c"PyMem_GetAllocator")?;
        let set = exported(c"PyMem_SetAllocator")?;
        // SAFETY: both have this signature.
        ACCESS.get_or_init(|| unsafe { transmute::<[usize; 2], [Access; 2]>([get, set]) }.into());
    }
    Ok(())
}

pub(super) fn watch(py: Python<'_>) {
    // SAFETY: the thread is attached, and each block goes back unused.
    unsafe {
        Domain::<1>::wrap(py, || ffi::PyMem_Free(ffi::PyMem_Calloc(0, 0)));
        Domain::<2>::wrap(py, || ffi::PyObject_Free(ffi::PyObject_Calloc(0, 0)));
    }
}

pub(super) fn stop_watching(py: Python<'_>) {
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

    /// An earlier profile's wrapper may still lie under another tool's. `probe` finds that out.
    fn wrap(py: Python<'_>, probe: impl FnOnce()) {
        WAS_REACHED.store(false, Relaxed);
        probe();
        if let Some((top, set)) = Self::top(py).filter(|_| !WAS_REACHED.load(Relaxed)) {
            BENEATH[NUMBER as usize].store(Box::into_raw(Box::new(top)), Release);
            // It keeps the context, so a thread with a GIL of its own that sees half of this change
            // still makes a valid call.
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
            // SAFETY: all the wrapper's blocks are that allocator's.
            unsafe { set(NUMBER, &mut Self::beneath().clone()) };
        }
    }

    #[inline]
    fn beneath() -> &'static Allocator {
        // SAFETY: it is asked for only once the wrapper has been in place, and so has been set.
        unsafe { &*BENEATH[NUMBER as usize].load(Acquire) }
    }

    unsafe extern "C" fn malloc(context: Context, size: usize) -> *mut u8 {
        // SAFETY: Python calls us as it would call that, with its context.
        allocate(Other, size, move || unsafe {
            (Self::beneath().malloc)(context, size)
        })
    }

    unsafe extern "C" fn calloc(context: Context, count: usize, size: usize) -> *mut u8 {
        if count == 0 && size == 0 {
            WAS_REACHED.store(true, Relaxed);
        }
        // SAFETY: Python calls us as it would call that, with its context.
        allocate(Other, count.saturating_mul(size), move || unsafe {
            (Self::beneath().calloc)(context, count, size)
        })
    }

    unsafe extern "C" fn realloc(context: Context, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: Python calls us as it would call that, with its context.
        resize(Other, block, size, move || unsafe {
            (Self::beneath().realloc)(context, block, size)
        })
    }

    unsafe extern "C" fn free(context: Context, block: *mut u8) {
        // SAFETY: Python calls us as it would call that, with its context.
        free(Other, block, move || unsafe {
            (Self::beneath().free)(context, block)
        });
    }
}
