//! Where the blocks of one `with scope(heap):` come from.
//!
//! Most are the heap's. A *stray* is a block from elsewhere: one that did not fit but could not be
//! refused, one that must not lie in the caller's memory, or one that was asked for after the scope
//! was abandoned.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ndalloc::entry::{self, Native};
use ndalloc::heap_entry;

use super::class::Heap;
use crate::limit::{self, Caller, Cap, PROCESS};

pub(super) struct Source {
    heap: ndalloc::Heap,
    cap: Arc<Cap>,
    is_in_buffer: bool,
    /// It is set before a stray is handed out, so whoever frees the stray sees it.
    has_strays: AtomicBool,
    /// Set when the scope is abandoned, to the scope around it. None is the process's heap.
    pub successor: OnceLock<Option<Arc<Source>>>,
}

/// A request for a block.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub caller: Caller,
    pub size: usize,
    pub align: usize,
    pub zeroed: bool,
}

impl Request {
    fn of_process(self) -> *mut u8 {
        limit::refusable(self.caller, self.size, || match self.zeroed {
            true => entry::allocate_zeroed::<Native>(self.size, self.align),
            false => entry::allocate::<Native>(self.size, self.align),
        })
    }
}

impl Source {
    pub fn new(heap: &Heap) -> Arc<Self> {
        Arc::new(Self {
            heap: heap.heap.clone(),
            cap: heap.cap.clone(),
            is_in_buffer: heap.is_in_buffer,
            has_strays: AtomicBool::new(false),
            successor: OnceLock::new(),
        })
    }

    /// Whether new blocks lie in the caller's memory.
    pub fn is_in_buffer(&self) -> bool {
        match self.successor.get() {
            Some(successor) => successor.as_deref().is_some_and(Self::is_in_buffer),
            None => self.is_in_buffer,
        }
    }

    pub fn allocate(&self, request: Request) -> *mut u8 {
        let Request { size, align, .. } = request;
        if let Some(successor) = self.successor.get() {
            self.has_strays.store(true, Relaxed);
            return (successor.as_ref())
                .map_or_else(|| request.of_process(), |to| to.allocate(request));
        }
        let attempt = || match request.zeroed {
            true => heap_entry::allocate_zeroed::<Native>(&self.heap, size, align),
            false => heap_entry::allocate::<Native>(&self.heap, size, align),
        };
        self.or_stray(request, &attempt, || self.stray(request))
    }

    /// A block of the process's heap, which [`Self::free`] accepts.
    pub fn stray(&self, request: Request) -> *mut u8 {
        self.has_strays.store(true, Relaxed);
        request.of_process()
    }

    /// What `attempt` gives. If the heap is full, that is a refusal or else what `stray` gives.
    fn or_stray(
        &self,
        Request { caller, size, .. }: Request,
        attempt: &dyn Fn() -> *mut u8,
        stray: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        let block = attempt();
        if !block.is_null() {
            return block;
        }
        let is_full = self.is_in_buffer || self.cap.is_full(size);
        if caller.survives(size) {
            let process = || PROCESS.is_full(size).then_some(&*PROCESS);
            return limit::refuse(is_full.then_some(&self.cap).or_else(process), size, attempt);
        }
        let block = stray();
        if is_full && !block.is_null() {
            limit::overdrawn(&self.cap, size, self.cap.excess(size).clamp(1, size.max(1)));
        }
        block
    }

    /// Whose stray `block` is, if it is one: another scope's, or with None the process's.
    ///
    /// # Safety
    /// The block is live, and came from this source.
    unsafe fn owner_of_stray(&self, block: *mut u8) -> Option<Option<&Self>> {
        // SAFETY: the block is a live one of some heap.
        let is_ours = || unsafe { heap_entry::usable_size(&self.heap, block) }.is_some();
        (self.has_strays.load(Relaxed) && !is_ours()).then(|| {
            let successor = self.successor.get()?.as_deref()?;
            // The block may be one of ours from before the scope was abandoned.
            successor.has_strays.store(true, Relaxed);
            Some(successor)
        })
    }

    /// Null means failure, and the block is then as it was.
    ///
    /// # Safety
    /// The block is live and came from this source. The caller gives it up on success.
    pub unsafe fn reallocate(&self, block: *mut u8, request: Request) -> *mut u8 {
        let Request { size, align, .. } = request;
        // SAFETY: the block goes to the heap that made it, and only once its contents are safe.
        unsafe {
            match self.owner_of_stray(block) {
                Some(Some(successor)) => successor.reallocate(block, request),
                Some(None) => limit::refusable(request.caller, size, || {
                    entry::reallocate::<Native>(block, size, align)
                }),
                None => {
                    let attempt =
                        || heap_entry::reallocate::<Native>(&self.heap, block, size, align);
                    self.or_stray(request, &attempt, || {
                        let new = self.stray(request);
                        if !new.is_null() {
                            let old_size = heap_entry::usable_size(&self.heap, block).unwrap_or(0);
                            new.copy_from_nonoverlapping(block, size.min(old_size));
                            heap_entry::free::<Native>(&self.heap, block);
                        }
                        new
                    })
                }
            }
        }
    }

    /// # Safety
    /// The block came from this source, and the caller gives it up.
    pub unsafe fn free(&self, block: *mut u8) {
        // SAFETY: the block goes to the heap that made it.
        unsafe {
            match self.owner_of_stray(block) {
                Some(Some(successor)) => successor.free(block),
                Some(None) => entry::free::<Native>(block),
                None => heap_entry::free::<Native>(&self.heap, block),
            }
        }
    }
}
