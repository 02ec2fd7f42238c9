//! The arenas in which CPython keeps its objects of up to 512 bytes.
//!
//! CPython has a public hook for them. Ours passes on whatever it does not serve, and so also the
//! arenas that are older than the hook.

use std::ffi::c_void;
use std::mem::{MaybeUninit, transmute};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndalloc::entry::{self, Native};
use pyo3::prelude::*;

use crate::limit;
use crate::os::python_symbol;

/// The least size of an arena. The hook is also asked for the chunks of threads' frame stacks,
/// which are smaller.
const ARENA: usize = 256 << 10;
/// CPython cuts an arena into aligned pools of this size, and would lose one to a lesser alignment.
const POOL: usize = 16 << 10;

/// CPython's `PyObjectArenaAllocator`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Allocator {
    context: *mut c_void,
    allocate: unsafe extern "C" fn(context: *mut c_void, size: usize) -> *mut u8,
    free: unsafe extern "C" fn(context: *mut c_void, arena: *mut u8, size: usize),
}

// SAFETY: we never use the context, and CPython hands it to any thread.
unsafe impl Send for Allocator {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocator {}

/// The allocator that was there before. It is set before ours is installed.
static STOCK: OnceLock<Allocator> = OnceLock::new();

/// Whether new arenas come from our heap. Either answer gives a valid arena, so `Relaxed` is enough.
pub(super) static INSTALLED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" fn allocate(context: *mut c_void, size: usize) -> *mut u8 {
    if size >= ARENA && INSTALLED.load(Relaxed) {
        return limit::granted(size, || entry::allocate::<Native>(size, POOL));
    }
    // SAFETY: the earlier allocator gets its own context, and the size that was meant for it.
    unsafe { (STOCK.wait().allocate)(context, size) }
}

unsafe extern "C" fn free(context: *mut c_void, arena: *mut u8, size: usize) {
    // SAFETY: CPython gives up an arena. One that is not the heap's came from the earlier allocator.
    unsafe { entry::free_or::<Native>(arena, move || (STOCK.wait().free)(context, arena, size)) }
}

/// Installs the hook for good, unless it is there already. None if this Python has no such hook.
pub(super) fn link(_: Python<'_>) -> Option<()> {
    type Access = unsafe extern "C" fn(*mut Allocator);
    let get = python_symbol(c"PyObject_GetArenaAllocator")?;
    let set = python_symbol(c"PyObject_SetArenaAllocator")?;
    // SAFETY: both functions have the type `Access`, and the thread is attached. The context stays
    // the same, so an interpreter with its own GIL that sees half of the change makes a valid call.
    unsafe {
        let [get, set] = transmute::<[_; 2], [Access; 2]>([get, set]);
        let mut stock = MaybeUninit::uninit();
        get(stock.as_mut_ptr());
        let stock = stock.assume_init();
        if STOCK.set(stock).is_ok() {
            set(&mut Allocator {
                allocate,
                free,
                ..stock
            });
        }
    }
    Some(())
}
