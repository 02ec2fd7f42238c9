//! Hooks, the heap profile and checked mode. Each test has a process to itself, as all three watch
//! every thread.

#![cfg(all(feature = "track", target_pointer_width = "64"))]

#[path = "../common/mod.rs"]
mod common;

mod budgets;
mod checked;
mod hooks;
mod profile;

use common::concurrent::while_threads_run;
use ndalloc::NdAlloc;
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

const CHECKED: &[(&str, &str)] = &[("NDALLOC_CHECK", "1")];

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

fn allocate(size: usize) -> *mut u8 {
    // SAFETY: no test asks for size 0.
    black_box(unsafe { NdAlloc.alloc(layout(size)) })
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`].
unsafe fn free(block: *mut u8, size: usize) {
    // SAFETY: the block is live and has this size, as this function requires.
    unsafe { NdAlloc.dealloc(block, layout(size)) }
}

/// The bytes of a `.pb.gz` file as text, in which its strings can be found.
fn unzipped(file: &[u8]) -> String {
    let mut bytes = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(file), &mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

/// Makes, resizes and frees blocks of all kinds, whose contents are checked.
fn churn(seed: u64, steps: usize) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut blocks: [Option<common::Filled>; 32] = Default::default();
    for _ in 0..steps {
        let size = common::log_uniform(random, 1, 200_000);
        match &mut blocks[random.usize(..32)] {
            Some(block) if random.bool() => block.resize(size),
            place => {
                let (align, zeroed) = (1 << random.u32(..15), random.bool());
                *place = Some(common::Filled::new(size, align, zeroed, random.u8(1..)));
            }
        }
    }
}
