//! Counted references to handlers, and the thread's scope.

use core::mem::ManuallyDrop;
use core::ptr;

use ndalloc::array::{Handler, RawHandler};

use crate::arguments::{Callback, closure, non_null};
use crate::error::or_null;
use crate::ndalloc_default_handler;

/// `ndalloc_handler_ref`: a pointer to this comes from [`Handler::into_ptr`]. That gives null for
/// the default handler, which C would take for failure, so the default is the address of its table
/// instead.
#[repr(C)]
pub struct HandlerRef([u8; 0]);

pub(crate) fn into_ref(handler: Handler) -> *mut HandlerRef {
    let pointer = handler.into_ptr();
    if pointer.is_null() {
        return ndalloc_default_handler().cast_mut().cast();
    }
    pointer.cast_mut().cast()
}

/// # Safety
/// `handler` is null, which stands for the default, or a reference that passes to the result.
#[inline]
unsafe fn from_ref(handler: *const HandlerRef) -> Handler {
    if ptr::addr_eq(handler, ndalloc_default_handler()) {
        return Handler::DEFAULT;
    }
    // SAFETY: `handler` is not the default's table, so it is null or came from `Handler::into_ptr`.
    // The caller passes its reference to the result.
    unsafe { Handler::from_ptr(handler.cast()) }
}

/// # Safety
/// `handler` is null, which stands for the default, or a reference held while the result is used.
#[inline]
pub(crate) unsafe fn borrow_handler(handler: *const HandlerRef) -> ManuallyDrop<Handler> {
    // SAFETY: `handler` is null or a live reference, and `ManuallyDrop` keeps us from releasing it.
    ManuallyDrop::new(unsafe { from_ref(handler) })
}

/// A reference to a copy of `handler`.
///
/// # Safety
/// `handler` is null or valid. Its functions, and `on_unused`, work on any thread until that is called.
pub unsafe extern "C" fn ndalloc_handler_new(
    handler: *const RawHandler,
    on_unused: Callback,
) -> *mut HandlerRef {
    if handler == ndalloc_default_handler() && on_unused.is_none() {
        return into_ref(Handler::DEFAULT);
    }
    // SAFETY: a `handler` that is not null is valid, and its functions and `on_unused` work on any
    // thread, as this function requires.
    or_null(|| unsafe {
        let raw = non_null(handler, "the handler")?.as_ref();
        Ok(into_ref(Handler::from_raw(
            raw,
            closure(on_unused, raw.ctx),
        )?))
    })
}

/// Gives up a reference.
///
/// # Safety
/// `handler` is null, or a reference that is not used again.
pub unsafe extern "C" fn ndalloc_handler_release(handler: *mut HandlerRef) {
    // SAFETY: `handler` is null or a reference that is not used again, as this function requires.
    drop(unsafe { from_ref(handler) });
}

/// Makes `handler` this thread's, and returns a reference to the one before.
///
/// # Safety
/// `handler` is null or a live reference.
pub unsafe extern "C" fn ndalloc_handler_enter(handler: *const HandlerRef) -> *mut HandlerRef {
    // SAFETY: `handler` is null, or a reference that the caller holds throughout this call.
    let handler = unsafe { borrow_handler(handler) };
    into_ref(Handler::clone(&handler).replace_current())
}

/// Makes `outer` this thread's handler again.
///
/// # Safety
/// `outer` is null, or a reference that is not used again.
pub unsafe extern "C" fn ndalloc_handler_leave(outer: *mut HandlerRef) {
    // SAFETY: `outer` is null or a reference that is not used again, as this function requires.
    unsafe { from_ref(outer) }.replace_current();
}
