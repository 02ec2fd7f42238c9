//! Handlers, which supply buffers' data, and the one that each thread is using.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::Arc;
use std::{fmt, mem, ptr};

/// Where buffers' data comes from: for one buffer by [`Options::handler`](super::Options::handler),
/// or for a while on one thread by [`scope`](Self::scope).
///
/// A buffer keeps its handler alive, and is freed by it on whichever thread drops it last.
///
/// ```
/// use ndalloc::array::{Buffer, Handler};
///
/// let system = Handler::new(std::alloc::System);
/// let one = Buffer::options().handler(&system).full(&[100], 1.0)?;
/// let two = system.scope(|| one.copy())?;
/// drop(system); // the buffers still hold it
/// assert_eq!(two.get::<f64>(&[99])?, 1.0);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Handler(pub(super) Option<Custom>);

/// Boxed, so that a handler is one word.
pub(super) type Custom = Arc<Box<dyn Source>>;

pub(super) trait Source: Send + Sync {
    /// Null, or `layout.size()` bytes that may be less aligned than was asked.
    ///
    /// # Safety
    /// The size is not 0.
    unsafe fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8;

    /// # Safety
    /// `allocate` gave `data` for `layout`, and it is not used again.
    unsafe fn free(&self, data: *mut u8, layout: Layout);
}

impl<A: GlobalAlloc + Send + Sync> Source for A {
    unsafe fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the size is not 0.
        unsafe {
            if zeroed {
                self.alloc_zeroed(layout)
            } else {
                self.alloc(layout)
            }
        }
    }

    unsafe fn free(&self, data: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the one that `dealloc` asks for.
        unsafe { self.dealloc(data, layout) }
    }
}

thread_local! {
    /// Null for the default, else one reference to a [`Custom`]. With no destructor of its own,
    /// reading it takes one load and works until the thread is gone.
    static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

impl Handler {
    /// This library's heap.
    pub const DEFAULT: Self = Self(None);

    /// A handler that takes data from `allocator`, and drops it when nothing uses it any more.
    pub fn new(allocator: impl GlobalAlloc + Send + Sync + 'static) -> Self {
        Self::from_source(allocator)
    }

    pub(super) fn from_source(source: impl Source + 'static) -> Self {
        Self(Some(Arc::new(Box::new(source))))
    }

    /// The handler that this thread's new buffers use unless they are given one.
    pub fn current() -> Self {
        // SAFETY: the thread's reference is only borrowed.
        Self::clone(&mem::ManuallyDrop::new(unsafe {
            Self::from_word(CURRENT.get())
        }))
    }

    /// Makes this the thread's handler until `body` returns or panics. Scopes nest.
    pub fn scope<R>(&self, body: impl FnOnce() -> R) -> R {
        struct Restore(Handler);
        impl Drop for Restore {
            fn drop(&mut self) {
                mem::take(&mut self.0).swap_in();
            }
        }
        let _outer = Restore(self.clone().swap_in());
        body()
    }

    #[inline]
    pub(super) fn is_default(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(super) fn current_is_default() -> bool {
        CURRENT.get().is_null()
    }

    /// Makes this the thread's handler, and returns the one before.
    pub(super) fn swap_in(self) -> Self {
        // SAFETY: the thread's reference is taken out as another goes in.
        unsafe { Self::from_word(CURRENT.replace(self.into_word())) }
    }

    /// The `Arc`'s own pointer. That of `Arc::into_raw` lies inside the block, which Valgrind would report as
    /// possibly lost.
    pub(super) fn into_word(self) -> *const () {
        // SAFETY: an `Option<Arc<_>>` is one pointer, and null for `None`.
        unsafe { mem::transmute::<Option<Custom>, *const ()>(self.0) }
    }

    /// # Safety
    /// `word` came from `into_word`, and its reference passes to the result.
    pub(super) unsafe fn from_word(word: *const ()) -> Self {
        // SAFETY: this undoes `into_word`.
        Self(unsafe { mem::transmute::<*const (), Option<Custom>>(word) })
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            None => f.write_str("Handler::DEFAULT"),
            Some(custom) => write!(f, "Handler({:p})", Arc::as_ptr(custom)),
        }
    }
}
