//! A separate heap as a program holds it.

use super::builder::Keeper;
use super::{Core, HeapBuilder, registry};
use crate::array::Handler;
use crate::heap::Stats;
use crate::process::overdraft::PastLimits;
use crate::process::thread::{EntryPoint, Native};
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
pub struct Heap(NonNull<Core>);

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
        self.core().clones.retain();
        Self(self.0)
    }
}

impl Drop for Heap {
    #[inline]
    fn drop(&mut self) {
        if self.core().clones.release() {
            self.core().clones.note_unique();
            let _keeper = self.core().keeper.take();
            // SAFETY: `Heap::of` added the core to the registry, and this was the last clone.
            unsafe { registry::remove(self.0) };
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
    pub(super) unsafe fn of(core: NonNull<Core>, keeper: Option<Keeper>) -> Self {
        let heap = Self(core);
        heap.core().keeper.set(keeper);
        // SAFETY: `core` is new, as this function requires, and only the last clone's `drop`
        // removes it.
        unsafe { registry::add(core) };
        heap
    }

    #[inline(always)]
    pub(super) fn core(&self) -> &Core {
        // SAFETY: the core is not destroyed while a clone exists.
        unsafe { self.0.as_ref() }
    }

    /// This heap as the source of buffers' data. The handler and its buffers keep the heap alive.
    pub fn handler(&self) -> Handler {
        // This allocates a few bytes, and has no way to report a refusal.
        let _past_limits = PastLimits::begin();
        Handler::new(self.clone())
    }

    /// This heap's figures. In the process's [`stats`](crate::stats), its pages and records count as live.
    pub fn stats(&self) -> Stats {
        self.core().control(|| self.core().stats())
    }

    /// How much of [`Stats::cached_bytes`] shares its pages with blocks in use, as for the process's
    /// [`pinned_bytes`](crate::pinned_bytes).
    pub fn pinned_bytes(&self) -> usize {
        self.core().control(|| self.core().pinned_bytes())
    }

    /// Starts [`Stats::peak_live_bytes`] again from what is in use now.
    pub fn reset_peak(&self) {
        self.core().peak_live.set(self.stats().live_bytes);
    }

    /// Returns this heap's cached memory, on every thread, to the system. It also trims the
    /// process's cache by as much as this heap has freed into it. The result is the number of bytes
    /// returned, which is 0 for a heap in the caller's memory.
    ///
    /// A program need not call this: memory that lies unused goes back by itself.
    pub fn trim(&self) -> usize {
        self.core().control(|| self.core().trim())
    }

    /// The cap on the heap's live plus cached memory.
    pub fn limit(&self) -> Option<usize> {
        Some(self.core().usage.limit()).filter(|&bytes| bytes != usize::MAX)
    }

    /// Caps the heap's live plus cached memory at `bytes`, counted in whole pages. At the cap,
    /// cached memory is released first, and only then does a request fail. A cap below current use
    /// only stops growth. The process's own [limit](crate::set_limit) applies too.
    pub fn set_limit(&self, bytes: Option<usize>) {
        let core = self.core();
        core.usage.set_limit(bytes.unwrap_or(usize::MAX));
        if core.usage.resident() > core.usage.limit() {
            core.control(|| core.give_up_cached(Native::slot()));
        }
    }

    /// Whether `address` lies in this heap. It is true for every byte of a live block, and may be
    /// either for a freed one. Any address is safe to pass. The time taken grows with the heap's
    /// size.
    pub fn owns<T: ?Sized>(&self, address: *const T) -> bool {
        self.core().control(|| self.core().owns(address.addr()))
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Heap").field("limit", &self.limit()))
            .field("stats", &self.stats())
            .finish()
    }
}
