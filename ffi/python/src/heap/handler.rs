//! NumPy's handler for a scope with a heap.
//!
//! Each array holds its handler's capsule, and the capsule holds the heap. So a heap is destroyed
//! only after its last array and its last scope are gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ndalloc::entry::{array_align, with_huge_pages};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::plain::is_for_plain_array;
use super::source::{Request, Source};
use crate::handler::{CAPSULE_NAME, Context, Handler, padded};
use crate::interpreter::if_attached;
use crate::limit::Caller;
use crate::numpy::NumPy;
use crate::spacing::spaced;

const NAME: [u8; 127] = padded(b"ndalloc heap");

/// How many of these handlers there are. It guards no other memory: a capsule is counted before any
/// context can use it.
static CAPSULES: AtomicUsize = AtomicUsize::new(0);

/// Whether NumPy's handler in this context is a separate heap. It runs no Python code.
#[inline(always)]
pub(crate) fn is_in_scope(py: Python<'_>, numpy: &NumPy) -> bool {
    #[cold]
    fn ask(py: Python<'_>, numpy: &NumPy) -> PyResult<bool> {
        let capsule = numpy.handler(py)?;
        // SAFETY: a handler lasts as long as its capsule, which we hold.
        Ok(unsafe { Handler::in_capsule(&capsule)?.as_ref() }.name == NAME)
    }
    CAPSULES.load(Relaxed) > 0 && ask(py, numpy).unwrap_or(true)
}

fn request(caller: Caller, size: usize, zeroed: bool) -> Request {
    let size = spaced(size);
    Request {
        caller,
        size,
        align: array_align(size),
        zeroed,
    }
}

/// # Safety
/// `context` is that of one of these handlers, whose capsule outlives the result.
unsafe fn source<'a>(context: Context) -> &'a Source {
    // SAFETY: the capsule holds a reference to the source.
    unsafe { &*context.cast() }
}

fn allocate(source: &Source, size: usize, zeroed: bool) -> *mut u8 {
    let request = request(Caller::NewArray, size, zeroed);
    let may_hold_objects = source.is_in_buffer() && if_attached(is_for_plain_array) != Some(true);
    with_huge_pages(size, || match may_hold_objects {
        true => source.stray(request),
        false => source.allocate(request),
    })
}

unsafe extern "C" fn malloc(context: Context, size: usize) -> *mut u8 {
    // SAFETY: NumPy passes the handler's context.
    allocate(unsafe { source(context) }, size, false)
}

unsafe extern "C" fn calloc(context: Context, count: usize, size: usize) -> *mut u8 {
    // SAFETY: NumPy passes the handler's context.
    allocate(unsafe { source(context) }, count.saturating_mul(size), true)
}

unsafe extern "C" fn realloc(context: Context, block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: NumPy passes the handler's context, and null or a live block of this handler.
    unsafe {
        match block.is_null() {
            true => allocate(source(context), size, false),
            false => source(context).reallocate(block, request(Caller::Resize, size, false)),
        }
    }
}

unsafe extern "C" fn free(context: Context, block: *mut u8, _size: usize) {
    if !block.is_null() {
        // SAFETY: NumPy passes the handler's context, and gives up a block of this handler.
        unsafe { source(context).free(block) };
    }
}

pub(super) fn capsule_for(py: Python<'_>, source: Arc<Source>) -> PyResult<Bound<'_, PyCapsule>> {
    /// # Safety
    /// The handler is from below, and nothing uses it any more.
    unsafe fn discard(handler: *mut Handler) {
        // SAFETY: the handler is boxed, and its context is a reference to a source.
        drop(unsafe { Arc::<Source>::from_raw(Box::from_raw(handler).context.cast()) });
    }
    unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
        // SAFETY: no array is left that could use the capsule's handler. The thread is attached, and
        // saying so lets the heap release its buffer at once.
        unsafe {
            let handler = ffi::PyCapsule_GetPointer(capsule, CAPSULE_NAME.as_ptr());
            Python::attach_unchecked(|_| discard(handler.cast()));
        }
        CAPSULES.fetch_sub(1, Relaxed);
    }
    let handler = Box::into_raw(Box::new(Handler {
        name: NAME,
        version: 1,
        context: Arc::into_raw(source).cast_mut().cast(),
        malloc,
        calloc,
        realloc,
        free,
    }));
    // SAFETY: the capsule holds a `Handler`, as its name says. The handler is freed by the capsule's
    // destructor, or here if no capsule could be made.
    unsafe {
        let capsule = ffi::PyCapsule_New(handler.cast(), CAPSULE_NAME.as_ptr(), Some(destroy));
        let capsule =
            Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| discard(handler))?;
        CAPSULES.fetch_add(1, Relaxed);
        Ok(capsule.cast_into()?)
    }
}
