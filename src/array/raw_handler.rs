//! Handlers given as four C functions.

use super::{Error, Handler};
use crate::os::tools;
use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_char, c_void};

/// NumPy's `PyDataMem_Handler`. Each function gets `ctx` first.
///
/// ```
/// use ndalloc::array::{Buffer, Handler, RawHandler};
/// use std::ffi::c_void;
///
/// unsafe extern "C" fn malloc(_: *mut c_void, size: usize) -> *mut c_void {
///     unsafe { libc::malloc(size) }
/// }
/// unsafe extern "C" fn calloc(_: *mut c_void, count: usize, size: usize) -> *mut c_void {
///     unsafe { libc::calloc(count, size) }
/// }
/// unsafe extern "C" fn free(_: *mut c_void, block: *mut c_void, _size: usize) {
///     unsafe { libc::free(block) }
/// }
///
/// let functions = RawHandler {
///     name: [0; 127],
///     version: 1,
///     ctx: std::ptr::null_mut(),
///     malloc: Some(malloc),
///     calloc: Some(calloc),
///     realloc: None,
///     free: Some(free),
/// };
/// // SAFETY: these are the C library's functions, which work on any thread.
/// let handler = unsafe { Handler::from_raw(&functions, || println!("no longer used")) }?;
/// assert_eq!(handler.scope(|| Buffer::full(&[100], 1))?.len(), 100);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RawHandler {
    /// UTF-8, ended by a NUL.
    pub name: [c_char; 127],
    /// The version of this struct, which is 1.
    pub version: u8,
    /// The first argument of each function.
    pub ctx: *mut c_void,
    /// `malloc(ctx, size)`.
    pub malloc: Option<unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void>,
    /// `calloc(ctx, count, size)`.
    pub calloc: Option<unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void>,
    /// `realloc(ctx, block, new_size)`. Buffers never change size, so they never call it.
    pub realloc: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> *mut c_void>,
    /// `free(ctx, block, size)`, where `size` is what was asked for the block.
    pub free: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize)>,
}

const _: () = assert!(
    size_of::<RawHandler>() == 128 + 5 * size_of::<usize>()
        && std::mem::offset_of!(RawHandler, ctx) == 128
);

/// An address on which we tell ThreadSanitizer that each use of a handler happens before its
/// `on_unused`. The `Arc`'s count orders them, but the sanitizer cannot see our atomics.
static USES: u8 = 0;

pub(super) fn note_use() {
    tools::note_release(&USES);
}

struct Functions<F: FnOnce()> {
    ctx: *mut c_void,
    malloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    calloc: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, *mut c_void, usize),
    on_unused: Option<F>,
}

// SAFETY: the caller of `from_raw` promised that the functions work on any thread.
unsafe impl<F: FnOnce() + Send> Send for Functions<F> {}
// SAFETY: `from_raw` requires that the functions work on several threads at once. Only `drop`
// touches `on_unused`.
unsafe impl<F: FnOnce() + Send> Sync for Functions<F> {}

// SAFETY: the functions behave as C's do. They ignore the alignment, but only a handler calls them,
// and its buffers check that.
unsafe impl<F: FnOnce()> GlobalAlloc for Functions<F> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the functions and `ctx` are valid until `on_unused` is called.
        unsafe { (self.malloc)(self.ctx, layout.size()) }.cast()
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the functions and `ctx` are valid until `on_unused` is called.
        unsafe { (self.calloc)(self.ctx, layout.size(), 1) }.cast()
    }

    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        // SAFETY: the functions and `ctx` are valid until `on_unused` is called, and they allocated
        // `data` with this size.
        unsafe { (self.free)(self.ctx, data.cast(), layout.size()) };
        note_use();
    }
}

impl<F: FnOnce()> Drop for Functions<F> {
    fn drop(&mut self) {
        if let Some(on_unused) = self.on_unused.take() {
            tools::note_acquire(&USES);
            on_unused();
        }
    }
}

impl Handler {
    /// A handler that calls the functions of `raw`, which is copied. `on_unused` is called once its
    /// last clone, scope and buffer are gone; after an error, never.
    ///
    /// The data has whatever alignment the functions give it. If that is too little for the element
    /// type, making the buffer fails.
    ///
    /// # Safety
    /// Until `on_unused` is called, the functions must behave as their namesakes in C do, on any
    /// thread and on several at once.
    pub unsafe fn from_raw(
        raw: &RawHandler,
        on_unused: impl FnOnce() + Send + 'static,
    ) -> Result<Self, Error> {
        if raw.version == 0 {
            return Err(Error::HandlerVersion {
                version: raw.version,
            });
        }
        let null = |what| Error::Null { what };
        Ok(Self::new(Functions {
            ctx: raw.ctx,
            malloc: raw.malloc.ok_or(null("the handler's malloc"))?,
            calloc: raw.calloc.ok_or(null("the handler's calloc"))?,
            free: raw.free.ok_or(null("the handler's free"))?,
            on_unused: Some(on_unused),
        }))
    }
}
