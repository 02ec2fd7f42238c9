//! A global allocator may route the program's blocks to a separate heap.

use ndalloc::{Heap, NdAlloc};
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

thread_local!(static CURRENT: Cell<&'static dyn GlobalAlloc> = const { Cell::new(&NdAlloc) });

struct Router;

#[global_allocator]
static GLOBAL: Router = Router;

// SAFETY: the test frees each block while the allocator that made it is current.
unsafe impl GlobalAlloc for Router {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout's size is not 0, as the trait requires.
        unsafe { CURRENT.get().alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live and has this layout, as the trait requires.
        unsafe { CURRENT.get().dealloc(block, layout) }
    }
}

#[test]
fn a_heap_never_calls_the_global_allocator() {
    let heap: &Heap = Box::leak(Box::new(Heap::builder().build().unwrap()));
    CURRENT.set(heap);
    let boxes: Vec<_> = (0..1000_u64).map(Box::new).collect();
    let live = heap.stats().live_bytes;
    drop(boxes);
    CURRENT.set(&NdAlloc);
    assert!(live >= 1000 * (8 + size_of::<usize>()) && heap.stats().live_bytes == 0);
}

#[test]
#[cfg(all(feature = "track", target_os = "linux"))]
fn nor_does_it_in_checked_mode() {
    let runner = std::env::var("TEST_RUNNER").unwrap_or_default();
    let mut command = std::process::Command::new("timeout");
    command.arg("60").args(runner.split_whitespace());
    command.arg(std::env::current_exe().unwrap());
    command.arg("never_calls").env("NDALLOC_CHECK", "1");
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
}
