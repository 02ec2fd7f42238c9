//! The handler of an array whose data was first placed inside the array object's own block.
//!
//! NumPy frees that block with the object, so `free` must leave such data alone, and `realloc` must
//! copy it out. The array keeps this handler afterwards. The word before the data says whether it
//! is inline. Its address cannot say that: when ndalloc is also `malloc`, objects are in our heap too.
//!
//! ```text
//! inline:  | array object | padding | size | data |
//! moved:   | padding to PREFIX      |  0   | data |     a block of the heap
//! ```

use std::ptr;

use ndalloc::entry::{self, Loadable};

use crate::handler::{Context, HEAP, Handler};
use crate::spacing::spaced;

/// Keeps moved data at the alignment that arrays are promised.
const PREFIX: usize = entry::array_align(usize::MAX);
const MOVED: usize = 0;

pub(super) static HANDLER: Handler = Handler {
    malloc,
    calloc,
    realloc,
    free,
    ..HEAP
};

fn tag(data: *mut u8) -> *mut usize {
    data.cast::<usize>().wrapping_sub(1)
}

/// Records that `data` is inline and holds `size` bytes, which is not 0.
///
/// # Safety
/// `data` is aligned for a word, and the word before it is the caller's to write.
#[inline]
pub(super) unsafe fn mark(data: *mut u8, size: usize) {
    // SAFETY: the word before `data` is aligned and the caller's to write, as this function requires.
    unsafe { tag(data).write(size) }
}

/// # Safety
/// `block` is null, or a block of the heap with at least `PREFIX` bytes.
unsafe fn data_in(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        return block;
    }
    // SAFETY: the tag is in the prefix.
    unsafe {
        let data = block.add(PREFIX);
        tag(data).write(MOVED);
        data
    }
}

/// The extra byte keeps the data of an empty array inside the block.
fn block_size(size: usize) -> usize {
    spaced(size).max(1).saturating_add(PREFIX)
}

extern "C" fn malloc(_: Context, size: usize) -> *mut u8 {
    // SAFETY: the size includes the prefix.
    unsafe { data_in(entry::allocate::<Loadable>(block_size(size), PREFIX)) }
}

extern "C" fn calloc(_: Context, count: usize, size: usize) -> *mut u8 {
    let size = block_size(count.saturating_mul(size));
    // SAFETY: the size includes the prefix.
    unsafe { data_in(entry::allocate_zeroed::<Loadable>(size, PREFIX)) }
}

unsafe extern "C" fn realloc(context: Context, data: *mut u8, size: usize) -> *mut u8 {
    if data.is_null() {
        return malloc(context, size);
    }
    // SAFETY: NumPy passes live data of this handler, which has a tag. That says whether a block
    // starts `PREFIX` bytes before it, or else how many bytes there are to copy.
    unsafe {
        match tag(data).read() {
            MOVED => data_in(entry::reallocate::<Loadable>(
                data.sub(PREFIX),
                block_size(size),
                PREFIX,
            )),
            held => {
                let moved = malloc(context, size);
                if !moved.is_null() {
                    ptr::copy_nonoverlapping(data, moved, held.min(size));
                }
                moved
            }
        }
    }
}

unsafe extern "C" fn free(_: Context, data: *mut u8, _size: usize) {
    // SAFETY: NumPy passes null or live data of this handler, which has a tag. An inline tag can
    // still be read, because NumPy frees an array's data before the object.
    unsafe {
        if !data.is_null() && tag(data).read() == MOVED {
            entry::free::<Loadable>(data.sub(PREFIX));
        }
    }
}
