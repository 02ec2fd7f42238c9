//! Locks and atomics, and the one place where loom's are swapped in.

pub(crate) mod audit;
mod counter;
pub(crate) mod generation;
mod lock;
#[cfg(all(test, loom))]
mod model;
mod numbers;

pub(crate) use counter::Counter;
pub(crate) use lock::{Guard, Lock, Recover};
pub(crate) use numbers::Numbers;
pub(crate) use std::sync::atomic::Ordering;

#[cfg(any(all(test, not(loom)), fuzzing))]
pub(crate) use audit::Cell;
#[cfg(not(any(test, fuzzing)))]
pub(crate) use std::cell::Cell;
#[cfg(not(all(test, loom)))]
pub(crate) use {
    crate::os::Futex,
    std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, fence},
    unmodelled::AtomicU64,
};
#[cfg(all(test, loom))]
pub(crate) use {
    loom::cell::Cell,
    loom::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
    },
    model::{Futex, explore},
};

/// Atomics that loom does not replace.
pub(crate) mod unmodelled {
    #[cfg(not(target_has_atomic = "64"))]
    pub(crate) use portable_atomic::AtomicU64;
    #[cfg(target_has_atomic = "64")]
    pub(crate) use std::sync::atomic::AtomicU64;
}

/// Whether this is loom's build, which shrinks the heap's geometry so that a few calls reach every
/// slow path.
pub(crate) const MODEL: bool = cfg!(all(test, loom));

/// The cheap half of an asymmetric fence. It acts as a `SeqCst` fence against a thread that calls
/// [`System::fence_all_threads`](crate::os::System::fence_all_threads). It costs nothing, except on
/// a system where that call can fence only its caller.
#[inline]
pub(crate) fn light_fence() {
    if MODEL || crate::os::threads_fence_themselves() {
        fence(Ordering::SeqCst);
    } else {
        std::sync::atomic::compiler_fence(Ordering::SeqCst);
    }
}

/// Keeps the compiler from moving a write across this point, for the sake of [`Recover`]. The CPU
/// needs no such order: a child has all of a thread's writes up to some instruction.
#[inline(always)]
pub(crate) fn order_writes() {
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
}

/// Tells the compiler that the branch which calls it is seldom taken.
#[cold]
#[inline(always)]
pub(crate) const fn cold_path() {}

/// Turns fresh, zeroed memory into a `T` without touching its pages. Under loom it writes `zero()`,
/// because loom's atomics must be constructed.
///
/// # Safety
/// `place` is valid for writes and zeroed, and outside loom `zero` gives all zero bytes.
pub(crate) unsafe fn adopt_zeroed<T>(place: *mut T, zero: impl FnOnce() -> T) {
    #[cfg(all(test, loom))]
    // SAFETY: `place` is valid for writes, as this function requires.
    unsafe {
        place.write(zero());
    }
    #[cfg(not(all(test, loom)))]
    let _ = (place, zero);
}

/// Declares a constructor that is `const` except under loom, whose atomics have no `const`
/// constructors.
macro_rules! constructor {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(all(test, loom)))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(all(test, loom))]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}
pub(crate) use constructor;

/// An array of copies of `$element`, for use in a [`constructor`].
macro_rules! array_of {
    ($element:expr; $length:expr) => {{
        #[cfg(not(all(test, loom)))]
        let array = [const { $element }; $length];
        #[cfg(all(test, loom))]
        let array = std::array::from_fn(|_| $element);
        array
    }};
}
pub(crate) use array_of;
