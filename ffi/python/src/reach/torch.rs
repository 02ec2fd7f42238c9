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
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndalloc::entry::{self, Native};

use crate::heap::tensors;
use crate::limit::{self, Caller};
use crate::os::{Got, Loaded, is_called_from, symbol_size};
use crate::profile::{self, Kind::Other};

const ALLOC_CPU: &CStr = c"_ZN3c109alloc_cpuEm";
const FREE_CPU: &CStr = c"_ZN3c108free_cpuEPv";
const RESIZE: &CStr = c"_ZN2at6native16resize_bytes_cpuEPN3c1011StorageImplEm";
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
    /// The code of `at::native::resize_bytes_cpu`.
    resize: Range<usize>,
}

/// Set before any slot is redirected.
static STOCK: OnceLock<Stock> = OnceLock::new();

/// Whether new blocks come from our heap. Either answer gives a valid block, so `Relaxed` is enough.
pub(super) static INSTALLED: AtomicBool = AtomicBool::new(false);

/// Whether PyTorch has been seen to call [`free`]. A compiler could have inlined `free_cpu`.
static FREE_IS_REACHED: AtomicBool = AtomicBool::new(false);

/// `resize_` and `out=` change a tensor's shape before they allocate, so after a refusal it would
/// reach past the end of its storage.
const CALLER: Caller = Caller::Torch(|| !is_called_from(&STOCK.wait().resize));

unsafe extern "C-unwind" fn allocate(size: usize) -> *mut u8 {
    let stock = STOCK.wait();
    let of_process = || {
        let attempt = || entry::allocate::<Native>(size, ALIGN);
        profile::allocate(Other, size, || limit::refusable(CALLER, size, attempt))
    };
    // Empty and negative sizes go to PyTorch, which has its own answers to them.
    let block = (size.cast_signed() > 0).then(|| {
        tensors::allocate(CALLER, size, ALIGN).or_else(|| INSTALLED.load(Relaxed).then(of_process))
    });
    match block.flatten() {
        // SAFETY: this is PyTorch's own `alloc_cpu`, and it gets the size that was meant for it.
        None => unsafe { (stock.allocate)(size) },
        Some(block) if block.is_null() => throw_out_of_memory(stock, size),
        Some(block) => block,
    }
}

#[cold]
fn throw_out_of_memory(stock: &Stock, size: usize) -> ! {
    let cause = limit::take_message().unwrap_or_else(|| "The system has no more".into());
    // Tools that search for a batch size know the error by its first words.
    let message = format!(
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate {size} bytes. {cause}."
    );
    let message = CString::new(message).unwrap_or_default();
    let (function, file) = (c"allocate".as_ptr(), c"ndalloc".as_ptr());
    // SAFETY: `torchCheckFail` copies the message and keeps the other two strings, which are
    // static. Our caller is prepared for the exception, which `alloc_cpu` also throws.
    unsafe { (stock.fail)(function, file, 0, message.as_ptr()) }
}

unsafe extern "C" fn free(block: *mut u8) {
    if !FREE_IS_REACHED.load(Relaxed) {
        FREE_IS_REACHED.store(true, Relaxed);
    }
    // SAFETY: PyTorch gives up a block from our `allocate` or its own `alloc_cpu`. If one of the
    // latter lies in our heap, it came from `malloc`, and the heap can free it just as well.
    unsafe {
        let stock = move || (STOCK.wait().free)(block);
        if !tensors::free(block) {
            profile::free(Other, block, || entry::free_or::<Native>(block, stock));
        }
    }
}

/// Redirects both calls, or gives None. `module` is the file of `torch._C`, and `exercise` makes
/// and drops one tensor's storage.
///
/// # Safety
/// No other thread is linking.
pub(super) unsafe fn link(module: &Path, exercise: impl Fn() -> Option<()>) -> Option<()> {
    let module = Loaded::at(module)?;
    let (alloc_cpu, free_cpu) = (module.symbol(ALLOC_CPU)?, module.symbol(FREE_CPU)?);
    let resize = module.symbol(RESIZE)?;
    // SAFETY: the mangled names give the parameters' types, and the return types are the same in
    // every release of PyTorch.
    let stock = unsafe {
        Stock {
            allocate: transmute::<usize, Allocate>(alloc_cpu),
            free: transmute::<usize, Free>(free_cpu),
            fail: transmute::<usize, Fail>(module.symbol(CHECK_FAIL)?),
            resize: resize..resize + symbol_size(resize)?,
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
