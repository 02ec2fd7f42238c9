//! PyTorch's CPU tensors.
//!
//! Its allocator, in libc10, gets memory from `c10::alloc_cpu` and returns it to `c10::free_cpu`.
//! Both calls go through libc10's GOT, where we redirect them. All else stays PyTorch's, its
//! profiler included, and we depend on no C++ layout.
//!
//! Redirecting `posix_memalign` and `free` would do too, but memray overwrites those slots, and
//! would then pass our blocks to glibc.

use std::ffi::{CStr, CString, c_char};
use std::mem::transmute;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::account::TORCH;
use crate::os::{Got, Loaded};

const ALLOC_CPU: &CStr = c"_ZN3c109alloc_cpuEm";
const FREE_CPU: &CStr = c"_ZN3c108free_cpuEPv";
const CHECK_FAIL: &CStr = c"_ZN3c106detail14torchCheckFailEPKcS2_jS2_";

/// `c10::gAlignment`.
const ALIGN: usize = 64;

type Allocate = unsafe extern "C-unwind" fn(size: usize) -> *mut u8;
type Free = unsafe extern "C" fn(block: *mut u8);
/// Throws the C++ exception that becomes a `RuntimeError`.
type Fail = unsafe extern "C-unwind" fn(*const c_char, *const c_char, u32, *const c_char) -> !;

struct Stock {
    allocate: Allocate,
    free: Free,
    fail: Fail,
}

/// Set before any slot is redirected.
static STOCK: OnceLock<Stock> = OnceLock::new();

/// Whether PyTorch has been seen to call [`free`]. A compiler could have inlined `free_cpu`.
static FREE_IS_REACHED: AtomicBool = AtomicBool::new(false);

unsafe extern "C-unwind" fn allocate(size: usize) -> *mut u8 {
    let stock = STOCK.wait();
    // Empty and negative sizes go to PyTorch, which has its own answers to them.
    if !(TORCH.is_served() && size.cast_signed() > 0) {
        // SAFETY: this is PyTorch's own `alloc_cpu`, and it gets the size that was meant for it.
        return unsafe { (stock.allocate)(size) };
    }
    let block = TORCH.allocate(size, ALIGN);
    if block.is_null() {
        throw_out_of_memory(stock, size);
    }
    block
}

#[cold]
fn throw_out_of_memory(stock: &Stock, size: usize) -> ! {
    // Tools that search for a batch size know the error by its first words.
    let message = format!(
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate {size} bytes, \
         which is over ndalloc's limit or more than the system will give."
    );
    let message = CString::new(message).unwrap_or_default();
    let (function, file) = (c"allocate".as_ptr(), c"ndalloc".as_ptr());
    // SAFETY: `torchCheckFail` copies the message and keeps the other two strings, which are
    // static. Our caller is prepared for the exception, which `alloc_cpu` also throws.
    unsafe { (stock.fail)(function, file, 0, message.as_ptr()) }
}

unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: PyTorch gives up a block from our `allocate` or its own `alloc_cpu`. We never link if
    // `malloc` is our heap, so any block of the heap's came from `allocate`.
    unsafe {
        if !TORCH.free(block) {
            if !FREE_IS_REACHED.load(Relaxed) {
                FREE_IS_REACHED.store(true, Relaxed);
            }
            (STOCK.wait().free)(block);
        }
    }
}

/// Redirects both calls, or gives None. `module` is the file of `torch._C`, and `exercise` makes
/// and drops one tensor's storage.
///
/// # Safety
/// No other thread is linking, and `malloc` is not the heap.
pub(super) unsafe fn link(module: &Path, exercise: impl Fn() -> Option<()>) -> Option<()> {
    let module = Loaded::at(module)?;
    let (alloc_cpu, free_cpu) = (module.symbol(ALLOC_CPU)?, module.symbol(FREE_CPU)?);
    // SAFETY: the mangled names give the parameters' types, and the return types are the same in
    // every release of PyTorch.
    let stock = unsafe {
        Stock {
            allocate: transmute::<usize, Allocate>(alloc_cpu),
            free: transmute::<usize, Free>(free_cpu),
            fail: transmute::<usize, Fail>(module.symbol(CHECK_FAIL)?),
        }
    };
    STOCK.set(stock).ok()?;
    // This makes the loader bind both slots, if it binds lazily.
    exercise()?;
    // SAFETY: `module` keeps libc10 loaded.
    let got = unsafe { Got::of(alloc_cpu) }?;
    let allocations = got.slots(ALLOC_CPU, alloc_cpu)?;
    for slot in got.slots(FREE_CPU, free_cpu)? {
        // SAFETY: our `free` passes PyTorch's own blocks on to it, and this function requires that
        // no other thread be linking.
        unsafe { slot.redirect(free as _) }?;
    }
    exercise()?;
    FREE_IS_REACHED.load(Relaxed).then_some(())?;
    // SAFETY: no other thread is linking, and we have just seen PyTorch call our `free`, so the
    // blocks from our `allocate` will come back to it.
    (allocations.iter()).try_for_each(|slot| unsafe { slot.redirect(allocate as _) })
}
