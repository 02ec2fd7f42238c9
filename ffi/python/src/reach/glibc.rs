//! What stays with glibc: CPython's large objects and pandas' hash tables.
//!
//! These blocks cannot be ours, since any code may pass them to `free`, also by a pointer that it
//! saved long ago. Most of their cost is page faults, though, and those can be saved while each block
//! stays glibc's: a large one is given huge pages, and glibc is brought to reuse the smaller ones.

use std::ffi::{CStr, c_void};
use std::hint::black_box;
use std::mem::transmute;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::os::{Got, Loaded, advise_huge_pages};

/// NumPy's own handler asks for huge pages from this size on. A smaller block may hold no whole one.
const LARGE: usize = 4 << 20;

type Malloc = unsafe extern "C" fn(size: usize) -> *mut c_void;
type Realloc = unsafe extern "C" fn(block: *mut c_void, size: usize) -> *mut c_void;
type UsableSize = unsafe extern "C" fn(block: *mut c_void) -> usize;

/// glibc's own functions, whatever is preloaded.
struct Glibc {
    malloc: Malloc,
    realloc: Realloc,
    usable_size: UsableSize,
}

/// Set before any slot is redirected.
static GLIBC: OnceLock<Glibc> = OnceLock::new();

// A block is valid with or without the advice, so these order nothing.
static HUGE_PAGES: AtomicBool = AtomicBool::new(true);
pub(super) static FOR_PYTHON: AtomicBool = AtomicBool::new(false);
pub(super) static FOR_PANDAS: AtomicBool = AtomicBool::new(false);

#[pyfunction]
pub(crate) fn advises_huge_pages() -> bool {
    HUGE_PAGES.load(Relaxed)
}

pub(crate) fn allow_huge_pages(allowed: bool) {
    HUGE_PAGES.store(allowed, Relaxed);
}

/// `calloc` is left alone: it is what a program calls for memory that it will use sparsely.
unsafe extern "C" fn malloc<const PANDAS: bool>(size: usize) -> *mut c_void {
    // SAFETY: we were called as that would have been, and the block is its result.
    unsafe { advised::<PANDAS>((GLIBC.wait().malloc)(size), size) }
}

unsafe extern "C" fn realloc<const PANDAS: bool>(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: we were called as that would have been, and the block is its result.
    unsafe { advised::<PANDAS>((GLIBC.wait().realloc)(block, size), size) }
}

/// # Safety
/// `block` is null, or a live block of glibc's.
#[inline(always)]
unsafe fn advised<const PANDAS: bool>(block: *mut c_void, size: usize) -> *mut c_void {
    let wanted = if PANDAS { &FOR_PANDAS } else { &FOR_PYTHON };
    if size >= LARGE && !block.is_null() && wanted.load(Relaxed) && HUGE_PAGES.load(Relaxed) {
        // All of its pages: advice for only some would split a mapping that glibc made for this
        // block, and `realloc` could then no longer move it without a copy.
        // SAFETY: it is a live block of glibc's, as this function requires.
        advise_huge_pages(block, unsafe { (GLIBC.wait().usable_size)(block) });
    }
    block
}

fn find() -> Option<&'static Glibc> {
    let library = Loaded::at(Path::new("libc.so.6"))?;
    // SAFETY: these are the functions' types in C.
    let glibc = unsafe {
        Glibc {
            malloc: transmute::<usize, Malloc>(library.symbol(c"malloc")?),
            realloc: transmute::<usize, Realloc>(library.symbol(c"realloc")?),
            usable_size: transmute::<usize, UsableSize>(library.symbol(c"malloc_usable_size")?),
        }
    };
    Some(GLIBC.get_or_init(|| glibc))
}

/// glibc maps each block afresh until it has seen one as large freed. On stock NumPy the arrays soon
/// teach it that, but ours never reach it. Unlike `mallopt`, this yields to the user's own settings.
fn raise_mmap_threshold() {
    // SAFETY: the block goes back unused.
    unsafe { libc::free(black_box(libc::malloc(LARGE))) };
}

/// Redirects the `malloc` and `realloc` of the object in which `address` lies. None if neither leads
/// to glibc.
///
/// # Safety
/// The object is never unloaded, and no other thread is linking it.
pub(super) unsafe fn link<const PANDAS: bool>(address: usize) -> Option<()> {
    let glibc = find()?;
    // SAFETY: the object stays loaded, as this function requires.
    let got = unsafe { Got::of(address) }?;
    let calls: [(&CStr, usize, *const ()); 2] = [
        (c"malloc", glibc.malloc as usize, malloc::<PANDAS> as _),
        (c"realloc", glibc.realloc as usize, realloc::<PANDAS> as _),
    ];
    let mut linked = None;
    for (name, stock, ours) in calls {
        for slot in got.slots(name, stock).unwrap_or_default() {
            // SAFETY: ours returns what the function that was there returns.
            linked = unsafe { slot.redirect(ours) }.or(linked);
        }
    }
    linked.inspect(|()| raise_mmap_threshold())
}
