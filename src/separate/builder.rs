//! Making a separate heap.

use super::fixed::Fixed;
use super::listed::Listed;
use super::parent::Parent;
use super::{Core, Heap, Source, hosted};
use crate::address::{Block, KIB, PAGE, Pages};
use crate::entry;
use crate::process::FAST;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::{error, fmt};

/// More than any block that lies in a span, and room for a few spans.
const LEAST_MEMORY: usize = 64 * KIB;

/// The owner of the caller's memory, which keeps it valid until it is dropped.
pub(super) type Keeper = Box<dyn Send>;

/// The choices for a new [`Heap`].
///
/// ```
/// let memory = Box::leak(Box::new_uninit_slice(1 << 20));
/// let heap = ndalloc::Heap::builder().memory(memory).limit(512 << 10).build()?;
/// assert_eq!(heap.limit(), Some(512 << 10));
/// # Ok::<(), ndalloc::HeapError>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct HeapBuilder {
    limit: Option<usize>,
    memory: Option<(Pages, Keeper)>,
}

/// Why a [`Heap`] could not be made.
///
/// ```
/// use ndalloc::{Heap, HeapError};
///
/// let memory = Box::leak(Box::new_uninit_slice(100));
/// let error = Heap::builder().memory(memory).build().unwrap_err();
/// assert_eq!(error, HeapError::MemoryTooSmall { bytes: 100 });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeapError {
    /// The process's heap refused the memory for its records.
    OutOfMemory,
    /// The caller's memory is less than 64 KiB.
    MemoryTooSmall {
        /// Its length.
        bytes: usize,
    },
}

impl HeapBuilder {
    /// Keeps the heap's live plus cached memory within `bytes`. See [`Heap::set_limit`].
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Puts every block in `memory`, which has 64 KiB or more. The heap makes no system call on it and keeps
    /// no record in it. It uses the whole 4 KiB pages that lie within.
    ///
    /// In a forked child such a heap gives no new blocks, since the memory may be shared with the parent.
    pub fn memory(self, memory: &'static mut [MaybeUninit<u8>]) -> Self {
        let bytes = memory.len();
        // SAFETY: the borrow is exclusive, and never ends.
        unsafe { self.raw_memory(NonNull::from(memory).cast(), bytes, ()) }
    }

    /// Like [`memory`](Self::memory), for pinned memory, shared memory, or memory that must be
    /// freed afterwards. `owner` is dropped when the heap is destroyed, or if building it fails.
    ///
    /// # Safety
    /// Until `owner` is dropped, the `bytes` at `start` stay readable and writable from any thread, and are
    /// written only as blocks of this heap. They may instead be a device's, if the heap's blocks are used
    /// only through [`Handler::on_device`](crate::array::Handler::on_device).
    pub unsafe fn raw_memory(
        mut self,
        start: NonNull<u8>,
        bytes: usize,
        owner: impl Send + 'static,
    ) -> Self {
        let pages = Pages::at(start.as_ptr().expose_provenance(), bytes);
        self.memory = Some((pages, Box::new(owner)));
        self
    }

    /// Makes the heap.
    pub fn build(self) -> Result<Heap, HeapError> {
        let (memory, keeper) = self.memory.unzip();
        if let Some(bytes @ ..LEAST_MEMORY) = memory.map(Pages::bytes) {
            return Err(HeapError::MemoryTooSmall { bytes });
        }
        let host = hosted::of_host().filter(|_| Parent::find() == Parent::Lends);
        let (limit, memory) = (
            self.limit.unwrap_or(usize::MAX),
            memory.unwrap_or(Pages::NONE),
        );
        let heap = host.map_or(make as _, |host| host.make)(limit, memory.start, memory.bytes());
        let heap = heap.ok_or(HeapError::OutOfMemory)?;
        heap.shared().is_hosted.set(host.is_some());
        heap.shared().keeper.set(keeper);
        Ok(heap)
    }
}

/// A heap in the `bytes` at `start`, or in the process's heap if there are none.
pub(super) extern "C" fn make(limit: usize, start: usize, bytes: usize) -> Option<Heap> {
    let parent = Parent::find();
    let source = match (bytes, parent) {
        (0, Parent::Lends) => Source::Lent,
        (0, Parent::Watched) => Source::Listed(Listed::new()),
        _ => Source::Fixed(Fixed::new(
            usable_pages(Pages::at(start, bytes), parent),
            parent,
        )?),
    };
    // SAFETY: the core is new. If making it failed, `source` has not allocated any block.
    unsafe {
        let core = Core::new(parent, source, limit).map_err(|source| source.destroy(parent));
        Some(Heap::of(core.ok()?))
    }
}

/// The whole pages of `memory`. If `memory` is itself a block of ndalloc's, its first page is left
/// out. Otherwise our first block would have the same address, and freeing it to the outer heap
/// would not be caught.
fn usable_pages(memory: Pages, parent: Parent) -> Pages {
    let (pages, first) = (memory.inner(PAGE), Block(memory.inner(PAGE).start));
    let is_block = parent == Parent::Lends
        && (entry::usable_size(first.as_ptr()).is_some() || FAST.page_map().piece(first).is_some());
    Pages::between(pages.start + usize::from(is_block) * PAGE, pages.end)
}

impl fmt::Debug for HeapBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = self
            .memory
            .as_ref()
            .map(|(pages, _)| pages.start..pages.end);
        (f.debug_struct("HeapBuilder").field("limit", &self.limit))
            .field("memory", &memory)
            .finish()
    }
}

impl fmt::Display for HeapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("there is no memory for a new heap's records"),
            Self::MemoryTooSmall { bytes } => write!(
                f,
                "a heap needs at least {LEAST_MEMORY} bytes of memory, but was given {bytes}"
            ),
        }
    }
}

impl error::Error for HeapError {}
