//! A Rust program that is run with the library preloaded has one heap: the crate's figures and limit
//! cover `malloc`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;

fn main() {
    let from_malloc = black_box(vec![1_u8; 5 << 20]);
    assert!(ndalloc::stats().live_bytes >= from_malloc.len());

    ndalloc::set_limit(Some(10 << 20));
    let layout = Layout::new::<[u8; 8 << 20]>();
    // SAFETY: the layout's size is not 0.
    let blocks = unsafe { [System.alloc(layout), ndalloc::NdAlloc.alloc(layout)] };
    assert!(black_box(blocks).iter().all(|block| block.is_null()));
    println!("one heap");
}
