//! The workloads for separate heaps, on the kind of heap that the first argument names.

use std::alloc::{GlobalAlloc, Layout};

use libmimalloc_sys::{mi_free, mi_heap_destroy, mi_heap_malloc, mi_heap_new, mi_heap_t};
use workloads::heaps::{list, run};

struct MiHeap(*mut mi_heap_t);

// SAFETY: from version 3, any thread may allocate from a mimalloc heap.
unsafe impl Sync for MiHeap {}

// SAFETY: the workloads ask for an alignment of 8, which every block has.
unsafe impl GlobalAlloc for MiHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the heap is live.
        unsafe { mi_heap_malloc(self.0, layout.size()) }.cast()
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller gives up a block of mimalloc's.
        unsafe { mi_free(block.cast()) }
    }
}

impl Drop for MiHeap {
    fn drop(&mut self) {
        // SAFETY: nothing uses the heap or its blocks again.
        unsafe { mi_heap_destroy(self.0) }
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, name] = &arguments[..] else {
        return list();
    };
    match kind.as_str() {
        "ndalloc" => run(name, || ndalloc::NdAlloc),
        "ndalloc-heap" => run(name, || ndalloc::Heap::builder().build().unwrap()),
        // SAFETY: it has no preconditions.
        "mimalloc-heap" => run(name, || MiHeap(unsafe { mi_heap_new() })),
        _ => panic!("no kind of heap is named {kind:?}"),
    }
}
