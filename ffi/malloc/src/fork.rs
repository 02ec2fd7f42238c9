//! Takes the heap's locks for a fork where glibc takes its own `malloc`'s: after every other handler,
//! and after the lock on the list of streams. The holders of those may be waiting to allocate.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::displaced;

type Handler = Option<unsafe extern "C" fn()>;

unsafe extern "C" {
    /// Its address stands for this library.
    static __dso_handle: u8;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

/// Handlers run before a fork in the reverse of the order in which they were registered.
pub(crate) fn register_handlers() {
    // It guards no other memory.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Relaxed) {
        ndalloc::entry::register_fork_handlers();
        // SAFETY: `fork` itself makes these calls in this order, and the lock is recursive.
        unsafe {
            libc::pthread_atfork(
                Some(_IO_list_lock),
                Some(_IO_list_unlock),
                Some(_IO_list_resetlock),
            )
        };
    }
}

/// What `pthread_atfork` calls. Other libraries' constructors run before ours, and may register handlers.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    before: Handler,
    parent: Handler,
    child: Handler,
    library: *const c_void,
) -> c_int {
    if library != (&raw const __dso_handle).cast() {
        register_handlers();
    }
    type Register = unsafe extern "C" fn(Handler, Handler, Handler, *const c_void) -> c_int;
    // SAFETY: glibc defines it with that type, and asks the same of its caller.
    unsafe { displaced::next::<Register>(c"__register_atfork")(before, parent, child, library) }
}
