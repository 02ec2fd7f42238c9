//! A guest's separate heaps. The host makes them, and the guest passes on each call whole.

use super::{Heap, Shared};
use crate::heap::Stats;
use crate::process::host;

/// What is asked of a heap besides blocks and its figures. Each answer is one number.
#[repr(C, u32)]
pub(super) enum Request {
    PinnedBytes,
    ResetPeak,
    Trim,
    Limit,
    SetLimit(usize),
    Owns(usize),
    UsableSize(usize),
}

#[repr(C)]
pub(crate) struct Calls {
    pub(super) make: extern "C" fn(limit: usize, start: usize, bytes: usize) -> Option<Heap>,
    pub(super) end: unsafe extern "C" fn(&Heap),
    pub(super) allocate: extern "C" fn(&Heap, size: usize, align: usize, zeroed: bool) -> *mut u8,
    pub(super) free: unsafe extern "C" fn(&Heap, block: *mut u8),
    pub(super) reallocate:
        unsafe extern "C" fn(&Heap, block: *mut u8, size: usize, align: usize) -> *mut u8,
    pub(super) stats: extern "C" fn(&Heap) -> Stats,
    pub(super) ask: extern "C" fn(&Heap, Request) -> usize,
}

#[inline]
pub(super) fn of_host() -> Option<&'static Calls> {
    // SAFETY: a host of the same build points to its own `Calls` there.
    Some(unsafe { &*host::get()?.separate_heaps.cast() })
}

impl Shared {
    /// The host's functions, if the heap is the host's and this copy is its guest.
    #[inline]
    pub(super) fn host(&self) -> Option<&'static Calls> {
        of_host().filter(|_| self.is_hosted.get())
    }
}
