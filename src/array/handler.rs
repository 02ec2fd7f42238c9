//! Handlers, which supply buffers' data, and the one that each thread is using.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::Arc;
use std::{fmt, mem, ptr};

/// The source of buffers' data. Choose one for a single buffer with
/// [`Options::handler`](super::Options::handler), or for a stretch of code on one thread with
/// [`scope`](Self::scope).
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
    /// Returns null or `layout.size()` bytes. They may be less aligned than `layout` asks.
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
        // SAFETY: `layout` has a non-zero size, as this function requires.
        unsafe {
            if zeroed {
                self.alloc_zeroed(layout)
            } else {
                self.alloc(layout)
            }
        }
    }

    unsafe fn free(&self, data: *mut u8, layout: Layout) {
        // SAFETY: this allocator gave `data` for `layout`, and it is not used again, as this
        // function requires.
        unsafe { self.dealloc(data, layout) }
    }
}

thread_local! {
    /// The thread's handler: null for the default, or one reference to a [`Custom`]. It is a raw
    /// pointer so that it has no TLS destructor. Reading it is then one load, and works during
    /// thread exit.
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
        // SAFETY: `CURRENT` holds a word from `into_word`, and `ManuallyDrop` leaves its reference
        // there.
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
        // SAFETY: `CURRENT` held a word from `into_word`, and replacing it passes that reference to
        // us.
        unsafe { Self::from_word(CURRENT.replace(self.into_word())) }
    }

    /// The `Arc`'s own bits, which point to the start of its block. `Arc::into_raw` points into the
    /// middle, so Valgrind would report the block as "possibly lost".
    pub(super) fn into_word(self) -> *const () {
        // SAFETY: an `Option<Arc<_>>` is one pointer, and null for `None`.
        unsafe { mem::transmute::<Option<Custom>, *const ()>(self.0) }
    }

    /// # Safety
    /// `word` came from `into_word`, and its reference passes to the result.
    pub(super) unsafe fn from_word(word: *const ()) -> Self {
        // SAFETY: `word` is an `Option<Custom>` that `into_word` transmuted, as this function
        // requires.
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
