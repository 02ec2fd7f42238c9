//! Pairs that differ in one shortcut. Both sides use ndalloc's heap.

use crate::{Group, hide, time};
use ndalloc::NdAlloc;
use ndalloc::array::{Buffer, BufferRef, DType, Handler};
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

/// Blocks that are freed together.
struct Blocks<const N: usize>([(*mut u8, Layout); N]);

impl<const N: usize> Blocks<N> {
    #[inline(always)]
    fn new(sizes: [usize; N]) -> Self {
        Self(sizes.map(|size| {
            let layout = Layout::from_size_align(size, 8).unwrap();
            // SAFETY: no size here is 0.
            let block = unsafe { NdAlloc.alloc(layout) };
            assert!(!block.is_null());
            (block, layout)
        }))
    }
}

impl<const N: usize> Drop for Blocks<N> {
    #[inline(always)]
    fn drop(&mut self) {
        for (block, layout) in self.0 {
            // SAFETY: `new` allocated it with this layout.
            unsafe { NdAlloc.dealloc(block, layout) };
        }
    }
}

fn uninit(len: usize) -> Buffer {
    // SAFETY: the elements are never read.
    unsafe { Buffer::options().uninit(hide(&[len]), DType::Float64) }.unwrap()
}

pub fn run() {
    let group = Group("shortcuts");

    // At 2 KiB the data has a block of its own under either handler, so only the lookup, the
    // handler's count and the indirect calls differ. One element also loses its single block.
    let handler = Handler::new(NdAlloc);
    for (name, len) in [("default-handler/2k", 256), ("default-handler/8", 1)] {
        let run = || time(&mut || uninit(len));
        group.compare_runs(name, run, || handler.scope(run));
    }

    // The header, the shape and strides, and the data of a buffer with one element.
    let [header, axes, data] = black_box([40, 16, 8]);
    group.compare(
        "one-block-for-three",
        || Blocks::new([black_box(header + axes + data)]),
        || Blocks::new([header, axes, data].map(black_box)),
    );

    group.compare(
        "scalar-in-place",
        || BufferRef::scalar(black_box(&1.0)),
        || Buffer::scalar(*black_box(&1.0)).unwrap(),
    );
}
