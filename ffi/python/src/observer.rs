//! The handler that stands in for the heap's during a profile, in checked mode and under a tool.
//!
//! A block is in the profile's books only while the caller owns it. It is taken out before the heap
//! gets it back, or another thread could be given the address while it is still entered.

use ndalloc::entry::{self, Loadable};

use crate::checked::named;
use crate::handler::{Context, HEAP, Handler};
use crate::profile;

pub(crate) static OBSERVED: Handler = Handler {
    malloc,
    calloc,
    realloc,
    free,
    ..HEAP
};

unsafe extern "C" fn malloc(context: Context, size: usize) -> *mut u8 {
    // The heap's own handler rounds the smallest sizes up, which would hide a write just past the data.
    let block = named(|| entry::allocate::<Loadable>(size, entry::array_align(size)));
    // SAFETY: it is new.
    unsafe { recorded(context, block, size) }
}

unsafe extern "C" fn calloc(context: Context, count: usize, size: usize) -> *mut u8 {
    // SAFETY: NumPy calls us as it would call that.
    let block = named(|| unsafe { (HEAP.calloc)(context, count, size) });
    // SAFETY: it is new.
    unsafe { recorded(context, block, count.saturating_mul(size)) }
}

/// A request fails if the profile cannot record it, so that the figures stay true.
///
/// # Safety
/// `block` is null, or the heap's and not yet handed out.
unsafe fn recorded(context: Context, block: *mut u8, size: usize) -> *mut u8 {
    if profile::allocated(block, size) {
        return block;
    }
    // SAFETY: the caller's promise.
    unsafe { (HEAP.free)(context, block, size) };
    std::ptr::null_mut()
}

unsafe extern "C" fn realloc(context: Context, block: *mut u8, size: usize) -> *mut u8 {
    profile::resize(block, size, || {
        // SAFETY: NumPy calls us as it would call that.
        named(|| unsafe { (HEAP.realloc)(context, block, size) })
    })
}

unsafe extern "C" fn free(context: Context, block: *mut u8, size: usize) {
    profile::freeing(block);
    // SAFETY: NumPy calls us as it would call that.
    named(|| unsafe { (HEAP.free)(context, block, size) });
}
