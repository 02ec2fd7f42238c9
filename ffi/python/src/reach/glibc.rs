//! Speeds up the blocks that must stay with glibc: CPython's large objects and pandas' hash tables.
//!
//! These blocks cannot be ours, because any code may pass them to glibc's `free`, even through a
//! function pointer that it saved long ago. Most of their cost is page faults, though, which we can
//! save anyway. A large block is advised to use huge pages, and glibc's mmap threshold is raised so
//! that it reuses smaller ones.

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

// A block is valid with or without the advice, so `Relaxed` is enough for these.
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
    // SAFETY: glibc's function gets the arguments that were meant for it, and `advised` gets the
    // block that it returns.
    unsafe { advised::<PANDAS>((GLIBC.wait().malloc)(size), size) }
}

unsafe extern "C" fn realloc<const PANDAS: bool>(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: glibc's function gets the arguments that were meant for it, and `advised` gets the
    // block that it returns.
    unsafe { advised::<PANDAS>((GLIBC.wait().realloc)(block, size), size) }
}

/// # Safety
/// `block` is null, or a live block of glibc's.
#[inline(always)]
unsafe fn advised<const PANDAS: bool>(block: *mut c_void, size: usize) -> *mut c_void {
    let wanted = if PANDAS { &FOR_PANDAS } else { &FOR_PYTHON };
    if size >= LARGE && !block.is_null() && wanted.load(Relaxed) && HUGE_PAGES.load(Relaxed) {
        // Advise all of the block's pages. Advising only some would split the mapping that glibc
        // made for it, and `realloc` could then no longer move it with `mremap`.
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

/// glibc gives each large block a new mapping until it has seen one as large freed, which raises
/// its mmap threshold. On stock NumPy the arrays soon do that, but ours never reach glibc, so we
/// free one block ourselves. Unlike `mallopt`, this does not override the user's settings.
fn raise_mmap_threshold() {
    // SAFETY: the block comes from `malloc`, and is freed once without being read or written.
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
            // SAFETY: our function only calls the one that was in the slot, and this function
            // requires that no other thread be linking.
            linked = unsafe { slot.redirect(ours) }.or(linked);
        }
    }
    linked.inspect(|()| raise_mmap_threshold())
}
