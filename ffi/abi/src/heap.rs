//! Separate heaps. Their blocks follow the conventions of [`blocks`](crate::blocks).
//!
//! Every function that takes a heap requires one from [`ndalloc_heap_new`] or [`ndalloc_heap_new_in`] that has
//! not been destroyed.

use core::ffi::c_void;

use ndalloc::array::RawHandler;
use ndalloc::entry::{Native, array_align};
use ndalloc::{Heap, HeapBuilder, HeapError, heap_entry};

use crate::arguments::non_null;
use crate::blocks::{MIN_ALIGN, bad_alignment, ndalloc_free, ndalloc_malloc};
use crate::default_handler::padded;
use crate::error::or_null;
use crate::settings::{Stats, write_stats};

/// `ndalloc_heap`.
pub struct RawHeap {
    heap: Heap,
    /// The handler's `ctx` points to this `RawHeap`.
    handler: RawHandler,
}

impl RawHeap {
    /// The name of every heap's handler.
    pub const NAME: &[u8] = b"ndalloc heap";

    /// Moves `heap` into a block of the process's heap, which [`ndalloc_heap_destroy`] frees.
    pub fn into_ptr(heap: Heap) -> Result<*mut Self, HeapError> {
        let raw = ndalloc_malloc(size_of::<Self>()).cast::<Self>();
        if raw.is_null() {
            return Err(HeapError::OutOfMemory);
        }
        let handler = RawHandler {
            name: const { padded(Self::NAME) },
            version: 1,
            ctx: raw.cast(),
            malloc: Some(malloc),
            calloc: Some(calloc),
            realloc: Some(realloc),
            free: Some(free),
        };
        // SAFETY: the block is new, aligned and large enough.
        unsafe { raw.write(Self { heap, handler }) };
        Ok(raw)
    }
}

fn build(builder: HeapBuilder) -> *mut RawHeap {
    or_null(|| Ok(RawHeap::into_ptr(builder.build()?)?))
}

/// A heap that takes its pages from the process's.
pub extern "C" fn ndalloc_heap_new(limit: usize) -> *mut RawHeap {
    build(Heap::builder().limit(limit))
}

/// A heap in the caller's memory.
///
/// # Safety
/// `memory` is null, or as [`HeapBuilder::raw_memory`] requires until the heap is destroyed.
pub unsafe extern "C" fn ndalloc_heap_new_in(memory: *mut c_void, size: usize) -> *mut RawHeap {
    or_null(|| {
        let start = non_null(memory, "the memory")?.cast();
        // SAFETY: the `size` bytes at `memory` are the heap's alone until it is destroyed, as this
        // function requires.
        Ok(build(unsafe {
            Heap::builder().raw_memory(start, size, ())
        }))
    })
}

/// Frees a heap and all its blocks.
///
/// # Safety
/// `heap` is null, or neither it nor any block of it is used again.
pub unsafe extern "C" fn ndalloc_heap_destroy(heap: *mut RawHeap) {
    if !heap.is_null() {
        // SAFETY: `heap` is a block that `RawHeap::into_ptr` filled, and the caller does not use it
        // again.
        unsafe {
            heap.drop_in_place();
            ndalloc_free(heap.cast());
        }
    }
}

/// A block of `size` bytes.
///
/// # Safety
/// The heap is live.
#[inline]
pub unsafe extern "C" fn ndalloc_heap_malloc(heap: *mut RawHeap, size: usize) -> *mut c_void {
    // SAFETY: `heap` has not been destroyed, as this function requires.
    unsafe { ndalloc_heap_aligned_alloc(heap, MIN_ALIGN, size) }
}

/// A block of `count * size` zero bytes.
///
/// # Safety
/// The heap is live.
#[inline]
pub unsafe extern "C" fn ndalloc_heap_calloc(
    heap: *mut RawHeap,
    count: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: `heap` has not been destroyed, as this function requires.
    let heap = unsafe { &(*heap).heap };
    heap_entry::allocate_zeroed::<Native>(heap, count.saturating_mul(size), MIN_ALIGN).cast()
}

/// A block at a multiple of `align`.
///
/// # Safety
/// The heap is live.
#[inline]
pub unsafe extern "C" fn ndalloc_heap_aligned_alloc(
    heap: *mut RawHeap,
    align: usize,
    size: usize,
) -> *mut c_void {
    if !align.is_power_of_two() {
        return bad_alignment();
    }
    // SAFETY: `heap` has not been destroyed, as this function requires.
    heap_entry::allocate::<Native>(unsafe { &(*heap).heap }, size, align.max(MIN_ALIGN)).cast()
}

/// Resizes `block`.
///
/// # Safety
/// The heap is live. `block` is null or a live block, which the caller gives up unless the result is null.
#[inline]
pub unsafe extern "C" fn ndalloc_heap_realloc(
    heap: *mut RawHeap,
    block: *mut c_void,
    size: usize,
) -> *mut c_void {
    // SAFETY: `heap` has not been destroyed and `block` is null or live, as this function requires.
    unsafe { ndalloc_heap_aligned_realloc(heap, block, MIN_ALIGN, size) }
}

/// Resizes `block`, to lie at a multiple of `align`.
///
/// # Safety
/// As for [`ndalloc_heap_realloc`].
#[inline]
pub unsafe extern "C" fn ndalloc_heap_aligned_realloc(
    heap: *mut RawHeap,
    block: *mut c_void,
    align: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: `heap` has not been destroyed and `block` is null or live, as this function requires.
    // A null block returns before `reallocate`.
    unsafe {
        if block.is_null() || !align.is_power_of_two() {
            return ndalloc_heap_aligned_alloc(heap, align, size);
        }
        let align = align.max(MIN_ALIGN);
        heap_entry::reallocate::<Native>(&(*heap).heap, block.cast(), size, align).cast()
    }
}

/// Frees `block`.
///
/// # Safety
/// The heap is live. `block` is null or a live block, which the caller gives up.
#[inline]
pub unsafe extern "C" fn ndalloc_heap_free(heap: *mut RawHeap, block: *mut c_void) {
    // SAFETY: `heap` has not been destroyed and `block` is null or live, as this function requires.
    unsafe { heap_entry::free::<Native>(&(*heap).heap, block.cast()) }
}

/// The bytes that `block` can hold, or 0 if it is not of this heap.
///
/// # Safety
/// The heap is live. `block` is null or a live block of any heap.
pub unsafe extern "C" fn ndalloc_heap_usable_size(
    heap: *const RawHeap,
    block: *const c_void,
) -> usize {
    // SAFETY: `heap` has not been destroyed and `block` is null or live, as this function requires.
    unsafe { heap_entry::usable_size(&(*heap).heap, block.cast()) }.unwrap_or(0)
}

/// As [`ndalloc_get_stats`](crate::ndalloc_get_stats).
///
/// # Safety
/// The heap is live. `out` is null, or valid for writing `sizeof_out` bytes.
pub unsafe extern "C" fn ndalloc_heap_get_stats(
    heap: *const RawHeap,
    out: *mut Stats,
    sizeof_out: usize,
) {
    // SAFETY: `heap` has not been destroyed, and `out` is null or has room for `sizeof_out` bytes,
    // as this function requires.
    unsafe {
        let heap = &(*heap).heap;
        write_stats(heap.stats(), || heap.pinned_bytes(), out, sizeof_out);
    }
}

/// [`Heap::reset_peak`].
///
/// # Safety
/// The heap is live.
pub unsafe extern "C" fn ndalloc_heap_reset_peak(heap: *mut RawHeap) {
    // SAFETY: `heap` has not been destroyed, as this function requires.
    unsafe { (*heap).heap.reset_peak() }
}

/// [`Heap::trim`].
///
/// # Safety
/// The heap is live.
pub unsafe extern "C" fn ndalloc_heap_trim(heap: *mut RawHeap) -> usize {
    // SAFETY: `heap` has not been destroyed, as this function requires.
    unsafe { (*heap).heap.trim() }
}

/// [`Heap::set_limit`].
///
/// # Safety
/// The heap is live.
pub unsafe extern "C" fn ndalloc_heap_set_limit(heap: *mut RawHeap, bytes: usize) {
    // SAFETY: `heap` has not been destroyed, as this function requires.
    unsafe { (*heap).heap.set_limit(Some(bytes)) }
}

/// A handler that allocates from `heap`. It is valid until the heap is destroyed.
///
/// # Safety
/// The heap is live.
pub unsafe extern "C" fn ndalloc_heap_handler(heap: *mut RawHeap) -> *const RawHandler {
    // SAFETY: `heap` has not been destroyed, as this function requires.
    unsafe { &raw const (*heap).handler }
}

unsafe extern "C" fn malloc(heap: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: a handler is called with its own `ctx`, which is the live `RawHeap` that contains it.
    unsafe { ndalloc_heap_aligned_alloc(heap.cast(), array_align(size), size) }
}

unsafe extern "C" fn calloc(heap: *mut c_void, count: usize, size: usize) -> *mut c_void {
    // SAFETY: a handler is called with its own `ctx`, which is the live `RawHeap` that contains it.
    let (heap, size) = (
        unsafe { &(*heap.cast::<RawHeap>()).heap },
        count.saturating_mul(size),
    );
    heap_entry::allocate_zeroed::<Native>(heap, size, array_align(size)).cast()
}

unsafe extern "C" fn realloc(heap: *mut c_void, block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: a handler is called with its own `ctx`, which is a live `RawHeap`, and with null or a
    // live block that it allocated.
    unsafe { ndalloc_heap_aligned_realloc(heap.cast(), block, array_align(size), size) }
}

/// Ignores the size, which NumPy computes from the array's current shape and so can be wrong.
unsafe extern "C" fn free(heap: *mut c_void, block: *mut c_void, _size: usize) {
    // SAFETY: a handler is called with its own `ctx`, which is a live `RawHeap`, and with null or a
    // live block that it allocated.
    unsafe { ndalloc_heap_free(heap.cast(), block) }
}
