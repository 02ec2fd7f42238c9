//! What works on a target with no heap. It is one test, so that nothing else moves the figures, and on
//! WebAssembly it is a program.

#![cfg(not(target_pointer_width = "64"))]

use ndalloc::array::{Buffer, DType, Error, Slice};
use ndalloc::{Heap, NdAlloc, stats};

#[global_allocator]
static GLOBAL: NdAlloc = NdAlloc;

const MIB: usize = 1 << 20;

#[cfg_attr(test, test)]
fn main() {
    buffers_are_counted_and_the_global_allocator_is_not();
    the_limit_refuses_buffers();
    a_separate_heap_has_its_own_limit();
    #[cfg(feature = "allocator-api2")]
    a_collection_grows_through_the_allocator_trait();
    #[cfg(feature = "track")]
    the_profile_sees_buffers();
    assert_eq!(
        (stats().live_bytes, stats().cached_bytes, ndalloc::trim()),
        (0, 0, 0)
    );
}

fn buffers_are_counted_and_the_global_allocator_is_not() {
    let numbers = std::hint::black_box(Vec::from_iter(0..100_000_u32));
    assert_eq!(stats().live_bytes, 0);
    let mut matrix = Buffer::from_slice(&[1000, 100], &numbers).unwrap();
    assert!(
        (400_000..400_200).contains(&stats().live_bytes) && matrix.data().addr().is_multiple_of(64)
    );

    let mut column = matrix.slice_mut(&[Slice::ALL, Slice::at(1)]).unwrap();
    column.fill(7_u32).unwrap();
    let tensor = matrix.transpose().unwrap().to_dlpack().unwrap();
    drop(matrix);
    // SAFETY: the tensor is fresh, and imported once.
    let turned = unsafe { Buffer::from_dlpack(tensor) }.unwrap();
    assert_eq!(
        [1, 2].map(|row| turned.get::<u32>(&[row, 999])),
        [Ok(7), Ok(99_902)]
    );
    drop(turned);
    assert!(stats().live_bytes == 0 && stats().peak_live_bytes > 400_000);
}

fn the_limit_refuses_buffers() {
    ndalloc::set_limit(Some(3 * MIB));
    let zeros = || Buffer::zeros(&[2 * MIB], DType::UInt8);
    let first = zeros().unwrap();
    assert!(first.iter::<u8>().unwrap().all(|byte| byte == 0));
    assert!(matches!(zeros(), Err(Error::OutOfMemory { .. })));
    ndalloc::set_limit(None);
    assert!(zeros().is_ok());
}

fn a_separate_heap_has_its_own_limit() {
    let heap = Heap::builder().limit(MIB).build().unwrap();
    let ones = |len| heap.handler().scope(|| Buffer::full(&[len], 1_u8));
    let kept = ones(MIB / 2).unwrap();
    assert!(ones(MIB).is_err());
    assert_eq!(heap.stats().live_bytes, kept.len());
}

#[cfg(feature = "allocator-api2")]
fn a_collection_grows_through_the_allocator_trait() {
    let mut numbers = allocator_api2::vec::Vec::new_in(NdAlloc);
    (0..10_000_u64).for_each(|number| numbers.push(number));
    numbers.shrink_to_fit();
    assert!(numbers.iter().copied().eq(0..10_000));
    assert_eq!(stats().live_bytes, 80_000);
}

#[cfg(feature = "track")]
fn the_profile_sees_buffers() {
    let profile = ndalloc::track::HeapProfile::with_interval(4096).unwrap();
    let buffer = Buffer::zeros(&[MIB], DType::UInt8).unwrap();
    assert!(profile.totals().live_bytes >= MIB as u64);
    assert!(profile.to_pprof().starts_with(&[0x1f, 0x8b]));
    drop(buffer);
    assert_eq!(profile.totals().live_bytes, 0);
}
