//! How a thread finds its cache.
//!
//! Thread-local storage (TLS) holds only a [`ThreadSlot`], which has no destructor and so is usable until
//! the thread is gone. A slot has three states: new, attached to a cache, and exited. When new or
//! exited, it points to stacks that always miss, so the fast path needs no test for those states.

use crate::cache::{Cache, Stacks};
use crate::os::ExitKey;
use crate::sync::{Numbers, order_writes};
use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

pub(super) static EMPTY: Stacks = Stacks::empty();

/// Leads to the slot of each thread that is attached.
pub(super) static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

/// Each separate heap has a pointer to a cache for each thread number. Further threads use those
/// heaps with no cache.
pub(crate) const THREAD_NUMBERS: usize = 1024;

/// The thread numbers in use. A forked child never reuses those of its parent's other threads,
/// whose caches may be half-way through a pop.
pub(crate) static NUMBERS: Numbers<THREAD_NUMBERS> = Numbers::new();

/// One thread's state in this copy of ndalloc. A new slot is the address of [`EMPTY`], followed by zeros.
#[repr(C)]
pub struct ThreadSlot {
    pub(super) stacks: Cell<*const Stacks>,
    /// `None` in a guest, whose stacks are those of the host's cache.
    pub(super) cache: Cell<Option<&'static Cache>>,
    /// See [`ThreadSlot::number`].
    pub(super) number: Cell<u16>,
    /// How many slots point to the stacks: this one, and those of guests.
    pub(super) users: Cell<u8>,
    /// How many slow calls the thread is inside.
    depth: Cell<u8>,
    pub(super) exited: Cell<bool>,
    /// Whether the call in progress may be a `free` by the dynamic loader.
    pub(crate) in_loader: Cell<bool>,
    #[cfg(feature = "track")]
    pub(crate) track: TrackState,
}

const _: () = assert!(size_of::<ThreadSlot>() <= 64);

/// What `track` keeps for each thread.
#[cfg(feature = "track")]
pub(crate) struct TrackState {
    /// The budget scope that the thread has entered and holds a reference to, or null.
    pub(crate) scope: Cell<*const ()>,
    /// The bytes that the thread may allocate before it visits the sampler.
    pub(crate) countdown: Cell<u32>,
    /// What `countdown` was after the last visit.
    pub(crate) countdown_start: Cell<u32>,
    /// The bytes from the last visit to the heap profile's next sample.
    pub(crate) until_sample: Cell<u32>,
    /// The number of the profile for which `until_sample` was chosen.
    pub(crate) profile: Cell<u8>,
    /// Whether tracking itself is what calls the allocator.
    pub(crate) inside_tracker: Cell<bool>,
    /// One more than the number of the hook that is running, or 0.
    pub(crate) hook: Cell<u8>,
}

#[cfg(feature = "track")]
impl TrackState {
    /// The calling thread's. The result must not leave the thread.
    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        &Native::slot().track
    }

    /// Runs `work`, whose allocations are neither sampled nor given a stack trace. It keeps `errno`.
    pub(crate) fn untracked<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = self.inside_tracker.replace(true);
        let result = crate::os::keeping_errno(work);
        self.inside_tracker.set(outer);
        result
    }
}

/// A way to reach thread-local storage. Each library names its own by a type, because a Cargo feature
/// would leak from one into the others.
///
/// # Safety
/// Both functions lead to a variable of the calling thread's own.
pub unsafe trait EntryPoint {
    /// Whether the C library itself allocates through this entry point.
    const IS_MALLOC: bool = false;

    /// The result must not outlive the call to the allocator that asks for it.
    fn slot() -> &'static ThreadSlot;

    /// What the slot points to.
    #[inline(always)]
    fn stacks() -> &'static Stacks {
        Self::slot().stacks()
    }

    /// The stacks for a call that is tracked. A guest has none, as its host must see such calls too.
    #[cfg(feature = "track")]
    #[inline(always)]
    fn tracked_stacks() -> Option<&'static Stacks> {
        (Self::IS_MALLOC || Self::slot().cache().is_some()).then(Self::stacks)
    }
}

crate::os::thread_slot!(ThreadSlot = ThreadSlot::new(), EMPTY);

/// For every call but those of the `malloc` replacement.
pub struct Native;

// SAFETY: the variable is thread-local.
unsafe impl EntryPoint for Native {
    #[inline(always)]
    fn slot() -> &'static ThreadSlot {
        // SAFETY: it starts as a new slot, and outlasts any call that its thread makes.
        unsafe { &*own_slot() }
    }
}

#[cfg(feature = "malloc")]
pub use preloaded::Malloc;

#[cfg(feature = "malloc")]
mod preloaded {
    use super::{EntryPoint, Stacks, ThreadSlot};

    crate::os::static_thread_slot!(ThreadSlot, super::EMPTY);

    /// For the library that replaces `malloc`. It must be there from the program's start.
    pub struct Malloc;

    // SAFETY: the variable is thread-local.
    unsafe impl EntryPoint for Malloc {
        const IS_MALLOC: bool = true;

        #[inline(always)]
        fn slot() -> &'static ThreadSlot {
            // SAFETY: the words start as a new slot, and last as long as the thread.
            unsafe { &*static_slot() }
        }

        #[inline(always)]
        fn stacks() -> &'static Stacks {
            // SAFETY: the first word points to a static or to a cache, and neither is ever freed.
            unsafe { &*first_word_of_static_slot().cast() }
        }
    }
}

impl ThreadSlot {
    #[allow(dead_code, reason = "a port may write the same in assembly")]
    const fn new() -> Self {
        Self {
            stacks: Cell::new(&EMPTY),
            cache: Cell::new(None),
            number: Cell::new(0),
            users: Cell::new(0),
            depth: Cell::new(0),
            exited: Cell::new(false),
            in_loader: Cell::new(false),
            // SAFETY: zero is valid for each of its fields.
            #[cfg(feature = "track")]
            track: unsafe { std::mem::zeroed() },
        }
    }

    #[inline(always)]
    pub(crate) fn stacks(&self) -> &'static Stacks {
        // SAFETY: it points to a static or to a cache, and neither is ever freed.
        unsafe { &*self.stacks.get() }
    }

    /// The calling thread's slot, if it has stacks of its own. Unlike an entry point, this never makes
    /// the loader allocate the thread's TLS, which takes the loader's locks.
    pub(super) fn current() -> Option<&'static Self> {
        // SAFETY: only `link` sets the pthread key, to a slot of this thread's. The value may also
        // be left over from the last thread on this stack, if glibc called `free` there after
        // clearing the keys. That slot's memory is now this thread's TLS, and holds a new slot.
        let slot = unsafe { KEY.get().copied()??.get().cast::<Self>().as_ref() };
        slot.filter(|slot| slot.has_stacks() || slot.cache().is_some())
    }

    /// Runs `call`, which may take the heap's locks.
    #[inline(always)]
    pub(crate) fn in_a_call<T>(&self, call: impl FnOnce() -> T) -> T {
        let outer = self.depth.replace(self.depth.get() + 1);
        order_writes();
        let result = call();
        order_writes();
        self.depth.set(outer);
        result
    }

    #[inline(always)]
    pub(super) fn is_in_a_call(&self) -> bool {
        self.depth.get() > 0
    }

    /// Whether the thread is two calls deep. That happens when a program's wrapper of `madvise`
    /// allocates, and could recurse without end.
    #[inline(always)]
    pub(super) fn is_recursing(&self) -> bool {
        self.depth.get() > 1
    }

    /// Whether the caller, which may be a signal handler, has interrupted a slow call.
    pub(super) fn is_interrupting_a_call() -> bool {
        Self::current().is_some_and(Self::is_in_a_call)
    }

    /// A child that allocates inside the signal handler that forked never returns from it.
    pub(super) fn forget_interrupted_call(&self) {
        self.depth.set(0);
    }

    #[inline(always)]
    pub(super) fn has_stacks(&self) -> bool {
        !ptr::eq(self.stacks.get(), &EMPTY)
    }

    #[inline(always)]
    pub(crate) fn cache(&self) -> Option<&'static Cache> {
        self.cache.get()
    }

    /// The number under which separate heaps keep this thread's caches, or 0 if it has none.
    #[inline(always)]
    pub(crate) fn number(&self) -> usize {
        let number = usize::from(self.number.get());
        // SAFETY: it is 0, or came from `NUMBERS`.
        unsafe { std::hint::assert_unchecked(number < THREAD_NUMBERS) };
        number
    }

    /// Runs `work` so that it leaves the thread's stacks alone, even if it allocates, as
    /// `pthread_create` or a wrapped `madvise` does. This is for a fork from a signal handler,
    /// which may have interrupted a fast path.
    pub(super) fn without_stacks<T>(work: impl FnOnce() -> T) -> T {
        let slot = Self::current().filter(|slot| slot.cache().is_some());
        let stacks = slot.map(|slot| slot.stacks.replace(&EMPTY));
        let result = work();
        slot.zip(stacks)
            .inspect(|(slot, stacks)| slot.stacks.set(*stacks));
        result
    }
}

/// Runs `call`, which may take the heap's locks, with the thread's cache. It has none while
/// [`ThreadSlot::without_stacks`] runs.
#[inline(always)]
pub(super) fn with_cache<T>(
    slot: Option<&ThreadSlot>,
    call: impl FnOnce(Option<&'static Cache>) -> T,
) -> T {
    match slot {
        Some(slot) => slot.in_a_call(|| call(slot.cache().filter(|_| slot.has_stacks()))),
        None => call(None),
    }
}
