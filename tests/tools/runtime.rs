//! The bugs of `runtime.c` on the global allocator, which is the system's unless `--cfg ndalloc` is given.

use std::hint::black_box;

#[cfg(ndalloc)]
#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

unsafe extern "C" {
    /// A sanitizer that is only preloaded sees the accesses of this function, and not the program's own.
    fn memmove(to: *mut u8, from: *const u8, bytes: usize) -> *mut u8;
}

const LENGTH: usize = 20;

/// It grows by less than a size class.
#[inline(never)]
fn make() -> Vec<u8> {
    let mut array = black_box(Vec::with_capacity(LENGTH - 2));
    array.reserve_exact(LENGTH);
    black_box(array)
}

/// # Safety
/// None: all but "none" are bugs, for a tool to find.
unsafe fn commit(bug: &str) {
    let mut array = make();
    let (data, mut byte) = (array.as_mut_ptr(), 0_u8);
    // SAFETY: see above.
    unsafe {
        let copy = black_box(memmove as unsafe extern "C" fn(*mut u8, *const u8, usize) -> _);
        if bug.ends_with("after_free") {
            drop(std::mem::take(&mut array));
        }
        match bug {
            "overflow_read" => _ = copy(&raw mut byte, data.add(LENGTH), 1),
            "overflow_write" => _ = copy(data.add(LENGTH), &raw const byte, 1),
            "read_after_free" => _ = copy(&raw mut byte, data, 1),
            "write_after_free" | "none" => _ = copy(data.add(LENGTH - 1), &raw const byte, 1),
            "uninitialised_read" if data.read_volatile() > 7 => _ = black_box(byte),
            "leak" => std::mem::forget(array),
            "double_free" => drop(black_box(std::ptr::read(&array))),
            _ => {}
        }
    }
}

fn main() {
    let bug = std::env::args().nth(1).unwrap();
    // SAFETY: the tests run this under a tool.
    std::thread::spawn(move || unsafe { commit(&bug) }).join().unwrap();
}
