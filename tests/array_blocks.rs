//! What buffers take from the heap. This is one test, and ndalloc is not its global allocator, so
//! nothing else moves the statistics.

#![cfg(target_pointer_width = "64")]

use ndalloc::array::{Buffer, BufferRef, DType, Error, Handler, LongDouble, Slice};
use std::alloc::System;
use std::hint::black_box;

fn live() -> usize {
    ndalloc::stats().live_bytes
}

/// The bytes that the result of `make` holds, all of which must come back when it is dropped.
fn cost<T>(make: impl FnOnce() -> T) -> usize {
    let before = live();
    let made = black_box(make());
    let cost = live() - before;
    drop(made);
    assert_eq!(live(), before);
    cost
}

#[test]
fn buffers_take_what_they_need_and_give_it_all_back() {
    assert_eq!(cost(|| BufferRef::scalar(&1.0)), 0);
    assert_eq!(cost(|| Buffer::scalar(1.0)), 48);
    assert_eq!(cost(|| Buffer::scalar([LongDouble::default(); 2])), 80);
    assert_eq!(cost(|| Buffer::zeros(&[1], DType::Float64)), 64);
    assert_eq!(cost(|| Buffer::zeros(&[512], DType::Float64)), 4096 + 80);

    let base = Buffer::zeros(&[100, 100], DType::Float64).unwrap();
    assert_eq!(cost(|| base.clone()), 0);
    assert_eq!(cost(|| base.transpose()), 80);
    assert_eq!(
        cost(|| (
            base.permute(&[0]),
            base.reshape(&[7]),
            base.slice(&[Slice::at(100)])
        )),
        0
    );
    assert_eq!(cost(|| Buffer::zeros(&[1 << 59], DType::Float64)), 0);

    // SAFETY: the tensor is fresh, and imported once.
    let round_trip = || unsafe { Buffer::from_dlpack(base.to_dlpack()?) };
    assert_eq!(cost(round_trip), 80);
    assert!(cost(|| Buffer::from_vec(&[1000], vec![0u8; 1000])?.transpose()) < 200);
    assert!(cost(|| Handler::new(System).scope(|| base.copy())) < 200);

    ndalloc::set_limit(Some(live()));
    let refused = base.copy();
    ndalloc::set_limit(None);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
}
