//! Makes each call through each entry point, for callgrind to count what `counted` executes. After each it
//! prints their names and calls `getppid`, at which callgrind writes out its counts.
//!
//! `benches/run instructions` builds this with and without the feature `track`.

#[cfg(feature = "preloaded")]
use ndalloc::entry::Malloc;
// The library that replaces `malloc` always has `track`.
#[cfg(not(feature = "preloaded"))]
use ndalloc::entry::Native as Malloc;
use ndalloc::entry::{self, EntryPoint, Native};
use std::hint::black_box;

const CALLS: usize = 1000;

/// Enough calls for a class to earn a stack, and fill it.
const WARM_UP: usize = 100;

/// Two sizes of one class, and one of another.
const SIZES: [usize; 3] = [100, 101, 200];

#[inline(never)]
extern "C" fn allocate<D: EntryPoint>(_: *mut u8, _: usize, size: usize) -> *mut u8 {
    entry::allocate::<D>(size, 16)
}

#[inline(never)]
extern "C" fn allocate_zeroed<D: EntryPoint>(_: *mut u8, _: usize, size: usize) -> *mut u8 {
    entry::allocate_zeroed::<D>(size, 16)
}

macro_rules! on_a_live_block {
    ($($name:ident($block:ident, $size:pat, $new_size:pat) $body:block)*) => {$(
        #[inline(never)]
        #[allow(unused_unsafe, reason = "one of the calls is safe")]
        unsafe extern "C" fn $name<D: EntryPoint>($block: *mut u8, $size: usize, $new_size: usize) -> *mut u8 {
            // SAFETY: the caller passes a live block and its size.
            unsafe { $body }
        }
    )*};
}

on_a_live_block! {
    free(block, _, _) { entry::free::<D>(block); block }
    free_or(block, _, _) { entry::free_or::<D>(block, || std::process::abort()); block }
    free_sized(block, size, _) { entry::free_sized::<D>(block, size, 16); block }
    reallocate(block, _, new_size) { entry::reallocate::<D>(block, new_size, 16) }
    reallocate_sized(block, size, new_size) { entry::reallocate_sized::<D>(block, size, 16, new_size) }
    usable_size(block, _, _) { black_box(entry::usable_size(block).unwrap_or(0)); block }
}

type Call = unsafe extern "C" fn(block: *mut u8, size: usize, new_size: usize) -> *mut u8;

/// # Safety
/// If `call` takes a block, `block` is a live one of `size` bytes.
#[inline(never)]
unsafe fn counted(call: Call, block: *mut u8, size: usize, new_size: usize) -> *mut u8 {
    // SAFETY: no entry point needs more than this function requires.
    black_box(unsafe { call(block, size, new_size) })
}

fn run_all<D: EntryPoint>(entry_point: &str) {
    let calls: [(&str, Call); 8] = [
        ("allocate", allocate::<D>),
        ("allocate_zeroed", allocate_zeroed::<D>),
        ("free", free::<D>),
        ("free_or", free_or::<D>),
        ("free_sized", free_sized::<D>),
        ("reallocate", reallocate::<D>),
        ("reallocate_sized", reallocate_sized::<D>),
        ("usable_size", usable_size::<D>),
    ];
    // With one alignment alone, the compiler may fold it into the slow path of one build and not of the
    // other, and then picks registers differently.
    // SAFETY: the block is new.
    black_box(unsafe { entry::reallocate::<D>(entry::allocate::<D>(1, 16), 1, black_box(16)) });
    for (name, call) in calls {
        // Only Rust has this call.
        if entry_point == "Native" || name != "reallocate_sized" {
            run::<D>(name, call);
            println!("{entry_point} {name}");
            black_box(std::os::unix::process::parent_id());
        }
    }
}

fn run<D: EntryPoint>(name: &str, call: Call) {
    for round in 0..WARM_UP + CALLS {
        let (size, new_size) = (SIZES[0], SIZES[1 + round % 2]);
        let mut block = std::ptr::null_mut();
        if !name.starts_with("allocate") {
            block = entry::allocate::<D>(size, 16);
        }
        // SAFETY: the block is live where the call needs one, and is freed once.
        unsafe {
            block = match round {
                ..WARM_UP => call(block, size, new_size),
                _ => counted(call, block, size, new_size),
            };
            if !name.starts_with("free") {
                entry::free::<D>(block);
            }
        }
    }
}

fn main() {
    run_all::<Native>("Native");
    run_all::<Malloc>("Malloc");
}
