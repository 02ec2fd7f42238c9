//! Runs `instructions PATH BLOCKS`: that many blocks, each allocated and freed on one path.
//!
//! Count with `valgrind --tool=callgrind --toggle-collect='*::counted'`.

use std::hint::black_box;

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
    struct Line {
        _first: usize,
    }
    for i in 0..blocks {
        black_box(Box::new(Line { _first: i }));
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

#[inline(never)]
fn counted(path: fn(usize), blocks: usize) {
    path(blocks);
    // Not a tail call, whose end callgrind could not see.
    black_box(());
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, name, blocks] = &arguments[..] else {
        panic!("usage: instructions PATH BLOCKS");
    };
    let path = match name.as_str() {
        "pair" => pair,
        "mixed" => mixed,
        "aligned" => aligned,
        "zeroed" => zeroed,
        "batch" => batch,
        _ => panic!("no path is named {name:?}"),
    };
    let blocks = blocks.parse().expect("BLOCKS is a number");
    // The first pass fills the cache.
    path(blocks);
    counted(path, blocks);
}
