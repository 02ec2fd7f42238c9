//! How a thread finds its cache, gets one, and gives it back.
//!
//! Thread-local storage holds only a [`Slot`], which has no destructor and so is usable until the
//! thread is gone. It is new, then has a cache, then has exited; in the first and last states it points
//! to stacks that always miss, so the fast path needs no test for them.

use super::process::{self, HEAP};
use crate::cache::{Cache, Stacks};
use crate::heap::{Caller, Role};
use crate::sync::{AtomicBool, Ordering::Relaxed};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

static CLOSED: Stacks = Stacks::closed();

/// Whether this copy of the crate has served as `malloc`. A thread that needs to know has set it itself.
static IS_MALLOC: AtomicBool = AtomicBool::new(false);

/// A new one is the address of [`CLOSED`] and two zero words.
#[repr(C)]
pub struct Slot {
    stacks: Cell<*const Stacks>,
    /// The same thread's slot for another door. They share one cache.
    next: Cell<*const Slot>,
    exited: Cell<bool>,
    /// Whether the call in progress may come from the dynamic loader.
    in_loader: Cell<bool>,
    /// Whether tracking itself is what calls the allocator.
    #[cfg(feature = "track")]
    pub(crate) inside_tracker: Cell<bool>,
    /// The number of the profile that the countdown was drawn for.
    #[cfg(feature = "track")]
    pub(crate) profile: Cell<u8>,
    /// The bytes to allocate before the next sample. Below zero, one is due.
    #[cfg(feature = "track")]
    pub(crate) countdown: Cell<i32>,
}

/// A way to reach thread-local storage. Each library names its own by a type, because a Cargo feature
/// would leak from one into the others.
///
/// # Safety
/// Both functions lead to a variable of the calling thread's own.
pub unsafe trait EntryPoint {
    /// Whether the C library itself allocates through this door.
    const IS_MALLOC: bool = false;

    /// Whether the heap profile covers this door, at the price of one branch in each call. Such a door's
    /// blocks can be freed by address through any door, but by size only through another such.
    #[cfg(feature = "track")]
    const SAMPLES: bool = false;

    /// The result must not outlive the call to the allocator that asks for it.
    fn slot() -> &'static Slot;

    /// What the slot points to.
    #[inline(always)]
    fn stacks() -> &'static Stacks {
        Self::slot().stacks()
    }
}

/// By `thread_local!`: one instruction in an executable, and a call in a shared library.
pub struct Native;

// SAFETY: the variable is thread-local.
unsafe impl EntryPoint for Native {
    #[cfg(feature = "track")]
    const SAMPLES: bool = true;

    #[inline(always)]
    fn slot() -> &'static Slot {
        thread_local! {
            static SLOT: Slot = const {
                Slot {
                    stacks: Cell::new(&CLOSED),
                    next: Cell::new(ptr::null()),
                    exited: Cell::new(false),
                    in_loader: Cell::new(false),
                    #[cfg(feature = "track")]
                    inside_tracker: Cell::new(false),
                    #[cfg(feature = "track")]
                    profile: Cell::new(0),
                    #[cfg(feature = "track")]
                    countdown: Cell::new(0),
                }
            };
        }
        // SAFETY: with no destructor, it lasts as long as the thread, which it cannot leave.
        unsafe { &*SLOT.with(ptr::from_ref) }
    }
}

#[cfg(feature = "internal")]
pub use shared_library::{Loadable, Malloc, Profiled};

#[cfg(feature = "internal")]
mod shared_library {
    use super::{EntryPoint, Slot, Stacks};

    crate::os::tls::thread_words!(super::CLOSED);
    const _: () = assert!(size_of::<Slot>() == 3 * size_of::<usize>());

    /// For a library that may be loaded into a running program.
    pub struct Loadable;

    // SAFETY: the variable is thread-local.
    unsafe impl EntryPoint for Loadable {
        #[inline(always)]
        fn slot() -> &'static Slot {
            // SAFETY: the words start as a new slot, and last as long as the thread.
            unsafe { &*by_descriptor().cast() }
        }
    }

    /// As [`Loadable`], for calls that the heap profile is to cover.
    pub struct Profiled;

    // SAFETY: the variable is thread-local.
    unsafe impl EntryPoint for Profiled {
        #[cfg(feature = "track")]
        const SAMPLES: bool = true;

        #[inline(always)]
        fn slot() -> &'static Slot {
            Loadable::slot()
        }
    }

    /// For the library that replaces `malloc`. It must be there from the program's start.
    pub struct Malloc;

    // SAFETY: the variable is thread-local.
    unsafe impl EntryPoint for Malloc {
        const IS_MALLOC: bool = true;

        #[inline(always)]
        fn slot() -> &'static Slot {
            // SAFETY: the words start as a new slot, and last as long as the thread.
            unsafe { &*by_offset().cast() }
        }

        #[inline(always)]
        fn stacks() -> &'static Stacks {
            // SAFETY: the first word points to a static or to a cache, and neither is ever freed.
            unsafe { &*first_by_offset().cast() }
        }
    }
}

impl Slot {
    #[inline(always)]
    pub(super) fn stacks(&self) -> &'static Stacks {
        // SAFETY: it points to a static or to a cache, and neither is ever freed.
        unsafe { &*self.stacks.get() }
    }

    /// The calling thread's slots that have a cache.
    #[cfg(feature = "track")]
    pub(crate) fn attached() -> impl Iterator<Item = &'static Self> {
        let first = process::has_started().then(attached_slot).flatten();
        // SAFETY: `attach` links only slots of this thread's.
        std::iter::successors(first, |slot| unsafe { slot.next.get().as_ref() })
    }

    /// Makes a call that, if `in_loader`, may come from the dynamic loader.
    #[inline]
    pub(super) fn for_loader<T>(&self, in_loader: bool, call: impl FnOnce() -> T) -> T {
        let outer = self.in_loader.replace(in_loader);
        let result = call();
        self.in_loader.set(outer);
        result
    }

    #[inline]
    fn cache(&self) -> Option<&'static Cache> {
        let stacks = self.stacks.get();
        // SAFETY: any other pointer was made from a whole cache, which is never freed.
        (!ptr::eq(stacks, &CLOSED)).then(|| unsafe { &*stacks.cast() })
    }

    /// The calling thread, with a cache if it can have one.
    #[inline]
    pub(super) fn caller(&self, is_malloc: bool) -> Caller {
        let role = match is_malloc {
            false => Role::Library,
            true if self.in_loader.get() => Role::LoadersMalloc,
            true => Role::Malloc,
        };
        // SAFETY: a slot's cache is its thread's until that exits.
        unsafe { Caller::new(self.cache().or_else(|| self.attach(is_malloc)), role) }
    }

    #[cold]
    fn attach(&self, is_malloc: bool) -> Option<&'static Cache> {
        let key = process::start();
        if self.exited.get() {
            return None;
        }
        let other = attached_slot();
        let cache = other
            .and_then(Slot::cache)
            .or_else(|| HEAP.acquire_cache())?;
        // The slot is ready before the key is set, as that may allocate.
        self.stacks.set(ptr::from_ref(cache).cast());
        self.next.set(other.map_or(ptr::null(), ptr::from_ref));
        IS_MALLOC.fetch_or(is_malloc, Relaxed);
        if let Some(key) = key {
            // SAFETY: `at_thread_exit` expects this thread's slot.
            unsafe { key.set(ptr::from_ref(self).cast()) };
        }
        Some(cache)
    }
}

/// The first of the calling thread's slots that have a cache.
fn attached_slot() -> Option<&'static Slot> {
    // SAFETY: only `attach` sets the key, to a slot of this thread's. Or it did so for the last thread
    // on this stack, from a `free` that glibc made after clearing the keys; that slot is now ours, and new.
    let slot = unsafe { process::start()?.get().cast::<Slot>().as_ref() };
    slot.filter(|slot| slot.cache().is_some())
}

/// For a call that comes through no door.
fn current_role() -> Role {
    if IS_MALLOC.load(Relaxed) {
        Role::Malloc
    } else {
        Role::Library
    }
}

/// The calling thread, with the cache that it has already, if any.
pub(super) fn current_caller() -> Caller {
    // SAFETY: a slot's cache is its thread's until that exits.
    unsafe { Caller::new(attached_slot().and_then(Slot::cache), current_role()) }
}

/// Calls that come later, from other exit handlers, go to the spans.
///
/// # Safety
/// `slot` is the value that [`Slot::attach`] gave the key on this thread.
pub(super) unsafe extern "C" fn at_thread_exit(slot: *mut c_void) {
    let (mut slot, mut cache) = (slot.cast::<Slot>().cast_const(), None);
    // SAFETY: these are this thread's slots, and once they are closed it cannot reach its cache.
    unsafe {
        while let Some(this) = slot.as_ref() {
            cache = this.cache();
            this.stacks.set(&CLOSED);
            this.exited.set(true);
            slot = this.next.get();
        }
        HEAP.retire_cache(Caller::new(cache, current_role()));
    }
}
