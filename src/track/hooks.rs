//! Callbacks for every allocation, reallocation and free.

use super::error::Error;
use super::flags::{Flags, TRACKING};
use super::hook_slot::HookSlot;
use super::switch::switch;
use crate::os::keeping_errno;
use crate::policy::tracking::MAX_HOOKS;
use crate::process::thread::TrackState;
use std::cell::Cell;
use std::sync::Arc;

static HOOKS: [HookSlot<dyn Hook>; MAX_HOOKS] = [const { HookSlot::new() }; MAX_HOOKS];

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
/// # Safety
/// A hook runs in the middle of any code that allocates, and such code assumes that its values do not
/// change meanwhile. So neither the callbacks nor `drop` may use a value that the interrupted code may be
/// using, such as an `Rc` in a thread-local variable. The hook's own atomics, locks and files are safe.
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
/// // SAFETY: it uses only its own atomic.
/// unsafe impl Hook for Largest {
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
pub unsafe trait Hook: Send + Sync + 'static {
    /// A block is about to be handed out.
    fn allocated(&self, block: Allocation) {}

    /// A block is being resized. If it moves, no other thread has been given the old address yet.
    fn reallocated(&self, old: Allocation, new: Allocation) {}

    /// A block is about to be freed.
    fn freed(&self, block: Allocation) {}
}

macro_rules! hook_by_pointer {
    ($($pointer:ty),*) => {$(
        // SAFETY: it does only what `H` does.
        unsafe impl<H: Hook + ?Sized> Hook for $pointer {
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
                switch(Flags::HOOKED, any);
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
/// // SAFETY: it does nothing.
/// unsafe impl Hook for Quiet {}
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
        switch(Flags::HOOKED, any);
    }
}

/// One more than the number of the hook that this thread is running, or 0. It is not a `thread_local!` of
/// its own, because on some systems the first use of one allocates.
fn running() -> &'static Cell<u8> {
    &TrackState::current().hook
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

fn any() -> bool {
    HOOKS.iter().any(HookSlot::is_open)
}

/// For a child, whose fork may have come between a change to the hooks and the change to the flag.
pub(super) fn publish_again() {
    if any() || TRACKING.flags().has(Flags::HOOKED) {
        switch(Flags::HOOKED, any);
    }
}

pub(super) fn forget_other_threads() {
    for (number, place) in (1..).zip(&HOOKS) {
        place.forget_other_threads(|| running().get() == number);
    }
}
