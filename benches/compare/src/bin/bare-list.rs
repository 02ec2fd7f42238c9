//! The workloads on the least that an allocator can do: a free list for each thread and size, and a
//! bump pointer over huge pages. It checks nothing and never gives memory back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

const STEP: usize = 8;
const LARGEST_STEPPED: usize = 1024;
const LISTS: usize = LARGEST_STEPPED / STEP + usize::BITS as usize;
const REGION: usize = 1 << 30;
const HUGE_PAGE: usize = 2 << 20;
const MADV_HUGEPAGE: i32 = 14;

unsafe extern "C" {
    fn madvise(start: *mut u8, bytes: usize, advice: i32) -> i32;
}

thread_local! {
    /// The first word of a free block points to the next.
    static HEADS: [Cell<*mut u8>; LISTS] = const { [const { Cell::new(null_mut()) }; _] };
    /// The start and the size of what is left of this thread's region.
    static UNUSED: Cell<(*mut u8, usize)> = const { Cell::new((null_mut(), 0)) };
}

struct BareList;

/// A list, and the size of its blocks. Larger sizes are rounded up to a power of two.
#[inline]
fn list_for(layout: Layout) -> (usize, usize) {
    match layout.pad_to_align().size() {
        size @ ..=LARGEST_STEPPED => (size.div_ceil(STEP), size.next_multiple_of(STEP)),
        size => (
            LISTS - (size - 1).leading_zeros() as usize,
            size.next_power_of_two(),
        ),
    }
}

/// Aligned to the largest power of two that divides `size`, up to a page. It is out of line, so that the
/// fast path needs no stack frame.
#[inline(never)]
fn new_block(size: usize) -> *mut u8 {
    let (start, left) = UNUSED.get();
    let padding = start.addr().wrapping_neg() % (1 << size.trailing_zeros().min(12));
    if let Some(left) = left.checked_sub(padding + size) {
        UNUSED.set((start.wrapping_add(padding + size), left));
        return start.wrapping_add(padding);
    }
    let bytes = size.max(REGION);
    // SAFETY: the size is not zero, and the advice is about memory that we have just been given.
    unsafe {
        let region = System.alloc(Layout::from_size_align_unchecked(bytes, HUGE_PAGE));
        if region.is_null() {
            return region;
        }
        madvise(region, bytes, MADV_HUGEPAGE);
        UNUSED.set((region.add(size), bytes - size));
        region
    }
}

// SAFETY: a block is on at most one list. It fits every layout that maps to that list, as a padded size is
// a multiple of the alignment, and the workloads ask for no alignment over a page.
unsafe impl GlobalAlloc for BareList {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (list, size) = list_for(layout);
        HEADS.with(|heads| {
            let block = heads[list].get();
            if block.is_null() {
                return new_block(size);
            }
            // SAFETY: `dealloc` wrote this word, and nobody has used the block since.
            heads[list].set(unsafe { block.cast::<*mut u8>().read() });
            block
        })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let next = HEADS.with(|heads| heads[list_for(layout).0].replace(block));
        // SAFETY: the block is ours again, and is aligned to `STEP` and at least that large.
        unsafe { block.cast::<*mut u8>().write(next) };
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: `realloc` requires a valid new layout and a live block, and the copy fits both blocks.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(size, layout.align());
            if list_for(new_layout).0 == list_for(layout).0 {
                return block;
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[global_allocator]
static GLOBAL: BareList = BareList;

fn main() {
    workloads::main();
}
