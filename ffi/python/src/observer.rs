//! The handler that stands in for the heap's during a profile, in checked mode and under a tool.

use ndalloc::entry::{self, Native};

use crate::checked::named;
use crate::handler::{Context, HEAP, Handler, data_align};
use crate::limit::{Caller, refusable};
use crate::profile::{self, Kind::Array};
use crate::spacing::spaced;

pub(crate) static OBSERVED: Handler = Handler {
    malloc,
    calloc,
    realloc,
    free,
    ..HEAP
};

unsafe extern "C" fn malloc(_: Context, size: usize) -> *mut u8 {
    // The heap's own handler rounds the smallest sizes up, which would hide a write just past the data.
    profile::allocate(Array, size, || {
        let attempt = || entry::allocate::<Native>(spaced(size), data_align(size));
        named(|| refusable(Caller::NewArray, size, attempt))
    })
}

unsafe extern "C" fn calloc(context: Context, count: usize, size: usize) -> *mut u8 {
    profile::allocate(Array, count.saturating_mul(size), || {
        // SAFETY: `HEAP`'s `calloc` has the same contract as this function, and gets the same
        // arguments.
        named(|| unsafe { (HEAP.calloc)(context, count, size) })
    })
}

unsafe extern "C" fn realloc(context: Context, block: *mut u8, size: usize) -> *mut u8 {
    profile::resize(Array, block, size, || {
        // SAFETY: NumPy passes null or a block from this handler, and `HEAP` accepts all of those.
        named(|| unsafe { (HEAP.realloc)(context, block, size) })
    })
}

unsafe extern "C" fn free(context: Context, block: *mut u8, size: usize) {
    profile::free(Array, block, || {
        // SAFETY: NumPy passes null or a block from this handler, and `HEAP` accepts all of those.
        named(|| unsafe { (HEAP.free)(context, block, size) });
    });
}
