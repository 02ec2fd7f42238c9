//! Runs `instructions PATH BLOCKS [HELD]`: that many blocks, each allocated and freed on one path, in
//! a heap that holds `HELD` others.
//!
//! `benches/run instructions` counts what the function `counted` executes.

use std::hint::black_box;
use std::ops::Range;

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

fn pair(blocks: usize) {
    for i in 0..blocks {
        black_box(Box::new(i));
    }
}

/// Sizes from 24 bytes to 3 KiB.
fn mixed(blocks: usize) {
    for i in 0..blocks {
        black_box(Vec::<u8>::with_capacity(24 << (i % 8)));
    }
}

fn aligned(blocks: usize) {
    #[repr(align(64))]
    struct Line(usize);
    for i in 0..blocks {
        // With `Box::new`, some compilers copy the padding too, which is not the allocator's work.
        let mut line = Box::<Line>::new_uninit();
        // SAFETY: the field lies in the new block, and is only written.
        unsafe { (&raw mut (*line.as_mut_ptr()).0).write(i) };
        black_box(line);
    }
}

fn zeroed(blocks: usize) {
    for _ in 0..blocks {
        black_box(vec![0_u8; 64]);
    }
}

/// A hundred blocks at a time, which a cache in use should hold without a spill or refill.
fn batch(blocks: usize) {
    let mut held = Vec::with_capacity(100);
    for _ in 0..blocks / 100 {
        held.extend((0..100_usize).map(Box::new));
        black_box(&mut held).clear();
    }
}

/// Replaces random blocks among `held`, which start with a hole after each. A thousand go at a time,
/// so that small ones pass through the spans.
fn among_holes(held: usize, sizes: Range<usize>) -> impl FnMut(usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut block = move || Vec::<u8>::with_capacity(random.usize(sizes.clone()));
    let pairs: Vec<_> = (0..held).map(|_| (block(), block())).collect();
    let mut held: Vec<_> = pairs.into_iter().map(|(kept, _hole)| kept).collect();
    fastrand::Rng::with_seed(2).shuffle(&mut held);
    let mut rounds = (0..held.len() / 1000).cycle();
    move |blocks| {
        for round in rounds.by_ref().take(blocks / 1000) {
            let chosen = &mut held[round * 1000..][..1000];
            chosen.fill_with(Vec::new);
            chosen.fill_with(&mut block);
            black_box(chosen);
        }
    }
}

#[inline(never)]
fn counted(path: &mut dyn FnMut(usize), blocks: usize) {
    path(blocks);
    // Not a tail call, whose end callgrind could not see.
    black_box(());
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let name = arguments
        .next()
        .expect("usage: instructions PATH BLOCKS [HELD]");
    let mut number = || -> usize {
        arguments
            .next()
            .and_then(|text| text.parse().ok())
            .expect("a number")
    };
    let blocks = number();
    let path: &mut dyn FnMut(usize) = match name.as_str() {
        "pair" => &mut pair,
        "mixed" => &mut mixed,
        "aligned" => &mut aligned,
        "zeroed" => &mut zeroed,
        "batch" => &mut batch,
        "small-holes" => &mut among_holes(number(), 1000..1200),
        "large-holes" => &mut among_holes(number(), 33_000..100_000),
        _ => panic!("no path is named {name:?}"),
    };
    // The first pass fills the cache.
    path(blocks);
    counted(path, blocks);
}
