//! A separate heap as a program holds it.

use super::hosted::{Calls, Request};
use super::{Core, HeapBuilder, Shared, registry};
use crate::address::Block;
use crate::array::Handler;
use crate::heap::Stats;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;

/// A heap with a limit and figures of its own, for one request, tenant or job. Any thread may use it.
///
/// It is a [`GlobalAlloc`](std::alloc::GlobalAlloc), an array [handler](Self::handler), and with
/// the feature `allocator-api2` an `Allocator`. Clones refer to the same heap. Dropping the last
/// clone frees all the heap's blocks, in a time that depends on its size and not on the number of
/// blocks. Collections and buffers borrow or clone the heap, so safe code cannot reach a block
/// afterwards.
///
/// ```
/// use ndalloc::array::{Buffer, DType};
///
/// let heap = ndalloc::Heap::builder().limit(1 << 20).build()?;
/// let zeros = || heap.handler().scope(|| Buffer::zeros(&[100_000], DType::Float64));
///
/// let first = zeros()?;
/// assert!(heap.stats().live_bytes >= 800_000);
/// assert!(zeros().is_err()); // Only this heap is full.
///
/// drop(first);
/// assert!(zeros().is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[repr(transparent)]
pub struct Heap(NonNull<Shared>);

#[cfg(all(doctest, feature = "allocator-api2"))]
#[doc = include_str!("../../docs/settings.md")]
struct Manual;

// SAFETY: each field of a `Core` is atomic, is under a lock, or belongs to one thread. The keeper
// is `Send`.
unsafe impl Send for Heap {}
// SAFETY: each field of a `Core` is atomic, is under a lock, or belongs to one thread. Only the
// last clone's `drop` touches the keeper.
unsafe impl Sync for Heap {}

// No method of a heap unwinds, so a panic never leaves one half changed.
impl UnwindSafe for Heap {}
impl RefUnwindSafe for Heap {}

impl Clone for Heap {
    #[inline]
    fn clone(&self) -> Self {
        self.shared().clones.retain();
        Self(self.0)
    }
}

impl Drop for Heap {
    #[inline]
    fn drop(&mut self) {
        if self.shared().clones.release() {
            self.shared().clones.note_unique();
            let _keeper = self.shared().keeper.take();
            // SAFETY: this was the last clone.
            unsafe { self.end() };
        }
    }
}

impl Heap {
    /// Starts making a heap. Unless told otherwise, it has no limit and takes its pages from the process's heap.
    pub fn builder() -> HeapBuilder {
        HeapBuilder::default()
    }

    /// # Safety
    /// The core is new, and passes to the result.
    pub(super) unsafe fn of(core: NonNull<Core>) -> Self {
        // SAFETY: `core` is new, as this function requires, and only the last clone's `drop`
        // removes it.
        unsafe { registry::add(core) };
        Self(core.cast())
    }

    #[inline(always)]
    pub(super) fn shared(&self) -> &Shared {
        // SAFETY: the heap is not destroyed while a clone exists.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// This copy of ndalloc made the heap.
    #[inline(always)]
    pub(super) unsafe fn core(&self) -> &Core {
        // SAFETY: the pointer is that of a live `Core`, as `Heap::of` in this copy was given it.
        unsafe { self.0.cast().as_ref() }
    }

    /// The heap, or else the functions of the host that made it.
    #[inline(always)]
    pub(super) fn route(&self) -> Result<&Core, &'static Calls> {
        // SAFETY: a heap that the host did not make is this copy's.
        self.shared()
            .host()
            .map_or_else(|| Ok(unsafe { self.core() }), Err)
    }

    /// # Safety
    /// Neither the heap nor its blocks are used again.
    pub(super) unsafe extern "C" fn end(&self) {
        // SAFETY: `Heap::of` added the core to its copy's registry, and it is not used again.
        unsafe {
            match self.route() {
                Ok(_) => registry::remove(self.0.cast()),
                Err(host) => (host.end)(self),
            }
        }
    }

    pub(super) extern "C" fn read_stats(&self) -> Stats {
        match self.route() {
            Ok(core) => core.control(|| core.stats()),
            Err(host) => (host.stats)(self),
        }
    }

    pub(super) extern "C" fn ask(&self, request: Request) -> usize {
        let core = match self.route() {
            Ok(core) => core,
            Err(host) => return (host.ask)(self, request),
        };
        core.control(|| match request {
            Request::PinnedBytes => core.pinned_bytes(),
            Request::ResetPeak => core.peak_live.swap(core.stats().live_bytes),
            Request::Trim => core.trim(),
            Request::Limit => core.usage.limit(),
            Request::SetLimit(bytes) => core.set_limit(bytes),
            Request::Owns(address) => core.owns(address).into(),
            Request::UsableSize(address) => core.usable_size(Block(address)).unwrap_or(0),
        })
    }

    /// This heap as the source of buffers' data. The handler and its buffers keep the heap alive.
    pub fn handler(&self) -> Handler {
        Handler::new(self.clone())
    }

    /// This heap's figures. In the process's [`stats`](crate::stats), its pages and records count as live.
    pub fn stats(&self) -> Stats {
        self.read_stats()
    }

    /// How much of [`Stats::cached_bytes`] shares its pages with blocks in use, as for the process's
    /// [`pinned_bytes`](crate::pinned_bytes).
    pub fn pinned_bytes(&self) -> usize {
        self.ask(Request::PinnedBytes)
    }

    /// Starts [`Stats::peak_live_bytes`] again from what is in use now.
    pub fn reset_peak(&self) {
        self.ask(Request::ResetPeak);
    }

    /// Returns this heap's cached memory, on every thread, to the system. It also trims the
    /// process's cache by as much as this heap has freed into it. The result is the number of bytes
    /// returned, which is 0 for a heap in the caller's memory.
    ///
    /// A program need not call this: memory that lies unused goes back by itself.
    pub fn trim(&self) -> usize {
        self.ask(Request::Trim)
    }

    /// The cap on the heap's live plus cached memory.
    pub fn limit(&self) -> Option<usize> {
        Some(self.ask(Request::Limit)).filter(|&bytes| bytes != usize::MAX)
    }

    /// Caps the heap's live plus cached memory at `bytes`, counted in whole pages. At the cap,
    /// cached memory is released first, and only then does a request fail. A cap below current use
    /// only stops growth. The process's own [limit](crate::set_limit) applies too.
    pub fn set_limit(&self, bytes: Option<usize>) {
        self.ask(Request::SetLimit(bytes.unwrap_or(usize::MAX)));
    }

    /// Whether `address` lies in this heap. It is true for every byte of a live block, and may be
    /// either for a freed one. Any address is safe to pass. The time taken does not depend on the
    /// heap's size.
    pub fn owns<T: ?Sized>(&self, address: *const T) -> bool {
        self.ask(Request::Owns(address.addr())) != 0
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Heap").field("limit", &self.limit()))
            .field("stats", &self.stats())
            .finish()
    }
}
