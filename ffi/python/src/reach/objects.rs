//! Python's objects of over 512 bytes, once there is a cap for them to count against.
//!
//! CPython passes those on to its *raw* allocator, which we wrap. But we serve only what comes there
//! through the object allocators, because some extensions give other raw blocks to C's `free`. So
//! we wrap the object allocators too, just to mark their requests. A block of ours has then always
//! come through the raw wrapper, and goes back through it.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use ndalloc::entry::{self, Native};
use pyo3::prelude::*;

use super::arenas::INSTALLED;
use crate::limit;
use crate::profile::{Allocator, Allocators, Context};

/// The largest object in an arena.
const SMALL: usize = 512;
const ALIGN: usize = 16;

// CPython's `PyMemAllocatorDomain`.
const RAW: usize = 0;
const MEM: usize = 1;
const OBJ: usize = 2;

/// The allocators that were there before, by domain. They are set before ours are installed.
static STOCK: OnceLock<[Allocator; 3]> = OnceLock::new();

thread_local! {
    static IS_OBJECT: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
fn stock(domain: usize) -> &'static Allocator {
    // SAFETY: only the wrappers call this, and `link` sets the cell before it installs them.
    unsafe { &STOCK.get().unwrap_unchecked()[domain] }
}

/// Whether CPython passes a request on. It does for 0 bytes too, which is how some buffers begin.
#[inline(always)]
fn is_raw(size: usize) -> bool {
    !(1..=SMALL).contains(&size)
}

/// Calls an object allocator for `size` bytes.
#[inline(always)]
fn marked(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    #[inline(never)]
    fn large(allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        // A profile's wrapper beneath ours makes objects of its own.
        let outer = IS_OBJECT.replace(INSTALLED.load(Relaxed));
        let block = allocate();
        IS_OBJECT.set(outer);
        block
    }
    match is_raw(size) {
        true => large(allocate),
        false => allocate(),
    }
}

unsafe extern "C" fn malloc<const DOMAIN: usize>(context: Context, size: usize) -> *mut u8 {
    // SAFETY: the earlier allocator gets the arguments that were meant for it.
    marked(size, move || unsafe {
        (stock(DOMAIN).malloc)(context, size)
    })
}

unsafe extern "C" fn calloc<const DOMAIN: usize>(
    context: Context,
    count: usize,
    size: usize,
) -> *mut u8 {
    // SAFETY: the earlier allocator gets the arguments that were meant for it.
    let allocate = move || unsafe { (stock(DOMAIN).calloc)(context, count, size) };
    marked(count.saturating_mul(size), allocate)
}

unsafe extern "C" fn realloc<const DOMAIN: usize>(
    context: Context,
    block: *mut u8,
    size: usize,
) -> *mut u8 {
    // SAFETY: the earlier allocator gets the arguments that were meant for it.
    marked(size, move || unsafe {
        (stock(DOMAIN).realloc)(context, block, size)
    })
}

fn is_served(size: usize) -> bool {
    is_raw(size) && IS_OBJECT.get()
}

/// CPython survives the refusal of a new object, but cannot collect garbage first. So we refuse only
/// what could never fit.
fn serve(size: usize, attempt: impl FnMut() -> *mut u8) -> *mut u8 {
    match limit::could_never_fit(size) {
        true => ptr::null_mut(),
        false => limit::granted(size, attempt),
    }
}

unsafe extern "C" fn raw_malloc(context: Context, size: usize) -> *mut u8 {
    if is_served(size) {
        return serve(size, || entry::allocate::<Native>(size, ALIGN));
    }
    // SAFETY: the earlier allocator gets the arguments that were meant for it.
    unsafe { (stock(RAW).malloc)(context, size) }
}

unsafe extern "C" fn raw_calloc(context: Context, count: usize, size: usize) -> *mut u8 {
    let bytes = count.saturating_mul(size);
    if is_served(bytes) {
        return serve(bytes, || entry::allocate_zeroed::<Native>(bytes, ALIGN));
    }
    // SAFETY: the earlier allocator gets the arguments that were meant for it.
    unsafe { (stock(RAW).calloc)(context, count, size) }
}

unsafe extern "C" fn raw_realloc(context: Context, block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: CPython passes null or a live block, which goes to the allocator that made it.
    unsafe {
        if block.is_null() {
            raw_malloc(context, size)
        } else if entry::owns(block) {
            // Never refused: CPython would drop the `bytes` or `str` that it is resizing.
            limit::granted(size, || entry::reallocate::<Native>(block, size, ALIGN))
        } else {
            (stock(RAW).realloc)(context, block, size)
        }
    }
}

unsafe extern "C" fn raw_free(context: Context, block: *mut u8) {
    // SAFETY: CPython gives up a block, which goes to the allocator that made it.
    unsafe { entry::free_or::<Native>(block, move || (stock(RAW).free)(context, block)) }
}

/// Installs the wrappers for good, if Python's objects are served and no tool is in the way.
pub(crate) fn link(py: Python<'_>) -> Option<()> {
    (INSTALLED.load(Relaxed) && STOCK.get().is_none()).then_some(())?;
    let all = Allocators::find()?;
    let stock = [RAW, MEM, OBJ].map(|domain| all.get(py, domain as c_int));
    // A context shows a tool such as `tracemalloc`. When it stops it puts back what it found,
    // and our blocks would then reach C's `free`.
    stock[RAW].context.is_null().then_some(())?;
    STOCK.set(stock).ok()?;
    let raw = Allocator {
        malloc: raw_malloc,
        calloc: raw_calloc,
        realloc: raw_realloc,
        free: raw_free,
        ..stock[RAW]
    };
    let ours = [raw, marking::<MEM>(), marking::<OBJ>()];
    for (domain, allocator) in (0..).zip(ours) {
        // SAFETY: ours pass on the blocks that are not theirs. The contexts stay the same, and no raw
        // request is marked yet, so a thread that sees half of a change makes a valid call.
        unsafe { all.set(py, domain, allocator) };
    }
    Some(())
}

fn marking<const DOMAIN: usize>() -> Allocator {
    Allocator {
        malloc: malloc::<DOMAIN>,
        calloc: calloc::<DOMAIN>,
        realloc: realloc::<DOMAIN>,
        ..*stock(DOMAIN)
    }
}
