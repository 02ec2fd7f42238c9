//! Handlers, which supply buffers' data, and the one that each thread is using.

use super::{Device, Driver, Error};
use crate::entry::{self, Native, PastLimits};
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
pub struct Handler(Option<Arc<Custom>>);

struct Custom {
    device: Device,
    /// It is dropped before `source`, whose end tells C that neither is used any more.
    driver: Option<Box<dyn Driver>>,
    /// A [`RawHandler`](super::RawHandler)'s blocks may be less aligned than was asked.
    source: Arc<dyn GlobalAlloc + Send + Sync>,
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
        // This allocates a few bytes, and has no way to report a refusal.
        let _past_limits = PastLimits::begin();
        Self(Some(Arc::new(Custom {
            device: Device::CPU,
            driver: None,
            source: Arc::new(allocator),
        })))
    }

    /// A handler with the same memory, whose buffers are on `device`.
    ///
    /// If the CPU cannot reach that device, the memory is only allocated and freed here, and `driver`
    /// does all clearing and copying. With no driver, those are errors.
    ///
    /// # Safety
    /// This handler's memory is on `device`, and `driver` does to it what [`Driver`] says.
    pub unsafe fn on_device(&self, device: Device, driver: Option<Box<dyn Driver>>) -> Self {
        let _past_limits = PastLimits::begin();
        let source = match &self.0 {
            Some(custom) => Arc::clone(&custom.source),
            None => Arc::new(crate::NdAlloc),
        };
        Self(Some(Arc::new(Custom {
            device,
            driver,
            source,
        })))
    }

    /// Where its buffers' data is.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.as_ref().map_or(Device::CPU, |custom| custom.device)
    }

    /// Its driver, if it has one for `device`.
    pub(super) fn driver(&self, device: Device) -> Result<&dyn Driver, Error> {
        let custom = self.0.as_ref().filter(|custom| custom.device == device);
        let device_type = device.device_type();
        (custom.and_then(|custom| custom.driver.as_deref())).ok_or(Error::NotOnHost { device_type })
    }

    /// Returns null or `layout.size()` bytes. They may be less aligned than `layout` asks.
    ///
    /// # Safety
    /// The size is not 0.
    #[inline]
    pub(super) unsafe fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        match &self.0 {
            // SAFETY: the size is not 0, as this function requires.
            Some(custom) if zeroed => unsafe { custom.source.alloc_zeroed(layout) },
            // SAFETY: the size is not 0 here either.
            Some(custom) => unsafe { custom.source.alloc(layout) },
            None if zeroed => entry::allocate_zeroed::<Native>(layout.size(), layout.align()),
            None => entry::allocate::<Native>(layout.size(), layout.align()),
        }
    }

    /// # Safety
    /// `allocate` gave `data` for `layout`, and it is not used again.
    #[inline]
    pub(super) unsafe fn free(&self, data: *mut u8, layout: Layout) {
        // SAFETY: `allocate` took the block from this same place, and it is not used again.
        unsafe {
            match &self.0 {
                Some(custom) => custom.source.dealloc(data, layout),
                None => entry::free_sized::<Native>(data, layout.size(), layout.align()),
            }
        }
    }

    /// The handler that this thread's new buffers use unless they are given one.
    #[inline]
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
        unsafe { mem::transmute::<Option<Arc<Custom>>, *const ()>(self.0) }
    }

    /// # Safety
    /// `word` came from `into_word`, and its reference passes to the result.
    pub(super) unsafe fn from_word(word: *const ()) -> Self {
        // SAFETY: `word` is a handler that `into_word` transmuted, as this function
        // requires.
        Self(unsafe { mem::transmute::<*const (), Option<Arc<Custom>>>(word) })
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
