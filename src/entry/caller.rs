//! Uses the return address to recognise calls to `malloc` and `free` that come from the dynamic
//! loader or the unwinder. Both call us while they hold locks that we might otherwise try to take.
//!
//! The fast path must end in a jump here, or the address would be our own. The tests of `ffi/malloc`
//! check that it does.

use super::{EntryPoint, slow};
use crate::os::loader::{self, jump_with_return_address};
use crate::os::tools;
use crate::process::{self, route};
use std::ops::Range;
use std::sync::OnceLock;

struct Libraries {
    /// The loader's addresses. `None` if we cannot recognise its calls, because another `free` wraps ours.
    loader: Option<Range<usize>>,
    #[cfg(feature = "track")]
    unwinder: Option<Range<usize>>,
}

/// With the feature `override` we may be built unoptimised, and then no call ends in a jump.
const IS_LIBRARY: bool = cfg!(feature = "preloaded");

static LIBRARIES: OnceLock<Libraries> = OnceLock::new();

/// For the constructor of the library that replaces `malloc`.
pub fn serve_as_malloc() {
    process::on_load();
    let is_first = !loader::is_interposed(c"free", (&raw const LIBRARIES).addr());
    _ = LIBRARIES.set(Libraries {
        loader: loader::library_with(c"_rtld_global").filter(|_| is_first && IS_LIBRARY),
        #[cfg(feature = "track")]
        unwinder: loader::library_with(c"_Unwind_Find_FDE"),
    });
}

/// As the slow path of [`super::allocate`] or [`super::allocate_zeroed`].
#[unsafe(naked)]
pub(super) extern "C" fn allocate<D: EntryPoint>(
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    jump_with_return_address!(allocate_for::<D>)
}

extern "C" fn allocate_for<D: EntryPoint>(
    size: usize,
    align: usize,
    zeroed: bool,
    caller: usize,
) -> *mut u8 {
    // Valgrind replaces most of this library's functions, so a block from our heap would be freed
    // to Valgrind. Allocate it from the tool.
    if route::always_forwards() {
        return tools::behind::allocate(size, align, zeroed);
    }
    minding_the_unwinder::<D, _>(caller, || {
        if zeroed {
            slow::allocate_zeroed::<D>(size, align)
        } else {
            slow::allocate::<D>(size, align)
        }
    })
}

/// As the slow path of [`super::free_or`].
///
/// # Safety
/// As for that; and `foreign` can be called with any pointer that is not ours.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn free_or<D: EntryPoint>(block: *mut u8, foreign: Foreign) {
    jump_with_return_address!(free_for::<D>)
}

pub(super) type Foreign = unsafe extern "C" fn(*mut u8);

/// # Safety
/// As for [`free_or`]. The third argument is whatever its register held.
unsafe extern "C" fn free_for<D: EntryPoint>(
    block: *mut u8,
    foreign: Foreign,
    _: std::mem::MaybeUninit<usize>,
    caller: usize,
) {
    if route::always_forwards() {
        // SAFETY: the block is given up, and every block is the tool's.
        return unsafe { tools::behind::free(block) };
    }
    // The loader frees a thread's TLS while it holds `dl_stack_cache_lock`, which `pthread_create`
    // needs. So such a call must not start the background thread.
    let loader = LIBRARIES.get().and_then(|found| found.loader.as_ref());
    let in_loader = &D::slot().in_loader;
    let outer = in_loader.get();
    in_loader.set(outer || loader.is_none_or(|loader| loader.contains(&caller)));
    // SAFETY: the block is given up, to whichever of the two heaps made it.
    minding_the_unwinder::<D, _>(caller, || unsafe {
        slow::free_or::<D>(block, || foreign(block))
    });
    in_loader.set(outer);
}

/// libgcc allocates and frees while it holds its lock on the unwind tables that a JIT compiler has
/// registered. We must not take a stack trace in such a call, because that needs the same lock.
#[inline(always)]
#[cfg_attr(
    not(feature = "track"),
    expect(unused_variables, clippy::extra_unused_type_parameters)
)]
fn minding_the_unwinder<D: EntryPoint, T>(caller: usize, call: impl FnOnce() -> T) -> T {
    #[cfg(feature = "track")]
    if crate::track::flags::TRACKING.is_on()
        && let Some(unwinder) = LIBRARIES.get().and_then(|found| found.unwinder.as_ref())
        && unwinder.contains(&caller)
    {
        let outer = D::slot().track.inside_tracker.replace(true);
        let result = call();
        D::slot().track.inside_tracker.set(outer);
        return result;
    }
    call()
}
