//! Callbacks for every allocation, reallocation and free.

use super::hook_slot::HookSlot;
use super::{Error, flags};
use crate::os::keeping_errno;
use crate::process::thread::{EntryPoint, Native};
use std::cell::Cell;
use std::sync::Arc;

/// Kept small, because every call checks all the slots and few programs want more than one hook.
pub(super) const SLOTS: usize = 16;

static HOOKS: [HookSlot<dyn Hook>; SLOTS] = [const { HookSlot::new() }; SLOTS];

/// A block, as a [`Hook`] hears of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Where it starts.
    pub address: usize,
    /// The bytes that were asked for. Where the caller does not say, as in C's `free`, the usable size.
    pub size: usize,
    /// The bytes that it can hold.
    pub usable_size: usize,
}

/// Callbacks that run on the thread that calls the allocator, with none of the allocator's locks held.
///
/// A hook may allocate and free; no hook hears of those calls. It must not take a lock under which
/// other code allocates, as `println!` and `std::backtrace` do, and a panic in it stops the program.
/// Requests that fail are not reported.
///
/// ```
/// use ndalloc::track::{Allocation, Hook, add_hook};
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// #[global_allocator]
/// static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
///
/// struct Largest(AtomicUsize);
///
/// impl Hook for Largest {
///     fn allocated(&self, block: Allocation) {
///         self.0.fetch_max(block.size, Relaxed);
///     }
/// }
///
/// static LARGEST: Largest = Largest(AtomicUsize::new(0));
/// let hook = add_hook(&LARGEST)?;
/// std::hint::black_box(vec![1_u8; 5000]);
/// drop(hook);
/// assert_eq!(LARGEST.0.load(Relaxed), 5000);
/// # Ok::<(), ndalloc::track::Error>(())
/// ```
#[allow(unused_variables, reason = "the names are for the documentation")]
pub trait Hook: Send + Sync + 'static {
    /// A block is about to be handed out.
    fn allocated(&self, block: Allocation) {}

    /// A block is being resized. If it moves, no other thread has been given the old address yet.
    fn reallocated(&self, old: Allocation, new: Allocation) {}

    /// A block is about to be freed.
    fn freed(&self, block: Allocation) {}
}

macro_rules! hook_by_pointer {
    ($($pointer:ty),*) => {$(
        impl<H: Hook + ?Sized> Hook for $pointer {
            fn allocated(&self, block: Allocation) {
                H::allocated(self, block);
            }

            fn reallocated(&self, old: Allocation, new: Allocation) {
                H::reallocated(self, old, new);
            }

            fn freed(&self, block: Allocation) {
                H::freed(self, block);
            }
        }
    )*};
}
hook_by_pointer!(&'static H, Arc<H>, Box<H>);

/// Calls `hook` for every thread from now on, until the guard is dropped.
///
/// While there is any hook, every call to the allocator takes its slow path.
///
/// # Errors
/// [`Error::TooManyHooks`] if there are 16 already.
pub fn add_hook(hook: impl Hook) -> Result<HookGuard, Error> {
    let mut hook: Box<dyn Hook> = Box::new(hook);
    for (slot, place) in HOOKS.iter().enumerate() {
        match place.fill(hook) {
            Ok(()) => {
                flags::publish();
                return Ok(HookGuard { slot });
            }
            Err(refused) => hook = refused,
        }
    }
    Err(Error::TooManyHooks)
}

/// Dropping this removes a hook: it waits for the hook's calls in progress, and then drops the hook.
///
/// Inside a hook it does not wait, and the last of those calls drops the hook. To keep a hook for good,
/// [`forget`](std::mem::forget) its guard.
///
/// ```
/// use ndalloc::track::{Hook, add_hook};
///
/// struct Quiet;
/// impl Hook for Quiet {}
///
/// let for_a_while = add_hook(Quiet)?;
/// drop(for_a_while);
/// std::mem::forget(add_hook(Quiet)?); // stays until the process ends
/// # Ok::<(), ndalloc::track::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it removes the hook"]
pub struct HookGuard {
    slot: usize,
}

impl Drop for HookGuard {
    fn drop(&mut self) {
        // SAFETY: `add_hook` makes one guard for each successful `fill`, and a guard is dropped
        // once.
        unsafe { HOOKS[self.slot].empty(running().get() == 0) };
        flags::publish();
    }
}

/// One more than the number of the hook that this thread is running, or 0. It is not a `thread_local!` of
/// its own, because on some systems the first use of one allocates.
fn running() -> &'static Cell<u8> {
    &Native::slot().hook
}

/// Calls each hook, unless one of them is what called the allocator.
pub(super) fn each(call: impl Fn(&dyn Hook)) {
    if running().get() == 0 {
        keeping_errno(|| {
            for (number, place) in (1..).zip(&HOOKS) {
                running().set(number);
                place.visit(|hook| call(hook));
            }
        });
        running().set(0);
    }
}

pub(super) fn any() -> bool {
    HOOKS.iter().any(HookSlot::is_open)
}

/// Kept out of line, so that a library with no hooks, such as the `malloc` replacement, never
/// touches the thread-local.
#[inline(never)]
pub(super) fn forget_other_threads() {
    #[inline(never)]
    fn is_visiting(slot: usize) -> bool {
        usize::from(running().get()) == slot + 1
    }
    for (slot, place) in HOOKS.iter().enumerate() {
        place.forget_other_threads(|| is_visiting(slot));
    }
}
