//! `NdAlloc` as a Rust program sees it.

mod common;

use common::{Filled, KIB, MIB, alone, output_of};
use ndalloc::NdAlloc;
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

#[test]
fn every_alignment_holds_through_growing_and_shrinking() {
    for align in (0..=24).map(|shift| 1 << shift) {
        let mut block = Filled::new(1, align, true, 9);
        for size in [
            8,
            65,
            4096,
            32 * KIB,
            32 * KIB + 1,
            MIB,
            100 * KIB,
            9 * MIB,
            20 * MIB,
            24,
            1,
        ] {
            block.resize(size);
        }
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn an_impossible_size_is_null_and_a_failed_realloc_keeps_its_block() {
    for size in [isize::MAX as usize - 7, 1 << 56, 1 << 47] {
        assert!(Filled::try_new(size, 8, true, 1).is_none());
        for old in [16, MIB, 20 * MIB] {
            assert!(!Filled::new(old, 8, false, 5).try_resize(size));
        }
    }
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn stats_follow_the_blocks() {
    alone(&[("NDALLOC_IDLE_MS", "never")], || {
        let before = ndalloc::stats().live_bytes;
        let blocks = [100, 10 * MIB + 1].map(|size| Filled::new(size, 8, false, 1));
        assert_eq!(
            ndalloc::stats().live_bytes - before,
            104 + 10 * MIB + 4 * KIB
        );
        drop(blocks);

        let stats = ndalloc::stats();
        assert_eq!(stats.live_bytes, before);
        assert!(stats.cached_bytes > 10 * MIB && stats.peak_live_bytes > 10 * MIB);
        assert!(stats.mapped_bytes >= stats.cached_bytes && stats.metadata_bytes > 0);
        ndalloc::reset_peak();
        assert_eq!(ndalloc::stats().peak_live_bytes, before);
    });
}

/// `misuse` must stop the program, with this in its one line.
fn stops_with(message: &str, misuse: impl FnOnce()) {
    let output = output_of(&[], misuse);
    let errors = String::from_utf8(output.stderr).unwrap();
    let ours: Vec<_> = errors
        .lines()
        .filter(|line| line.starts_with("ndalloc: "))
        .collect();
    assert!(
        common::was_aborted(output.status),
        "{}: {errors}",
        output.status
    );
    assert!(
        matches!(ours[..], [line] if line.contains(message)),
        "{errors}"
    );
}

/// Allocates a block, and frees it at each of `offsets`.
fn free_at(size: usize, offsets: &[usize]) {
    let layout = Layout::from_size_align(size, 8).unwrap();
    // SAFETY: it is not; the allocator must stop the program before that matters.
    unsafe {
        let block = black_box(NdAlloc.alloc(layout));
        offsets
            .iter()
            .for_each(|&offset| NdAlloc.dealloc(block.add(offset), layout));
    }
    ndalloc::trim();
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_double_free_of_a_large_block_stops_the_program() {
    stops_with("was freed already", || free_at(MIB, &[0, 0]));
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_double_free_of_a_small_block_stops_the_program_at_its_span() {
    stops_with("was freed already", || free_at(3000, &[0, 0]));
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_free_from_inside_a_small_block_stops_the_program() {
    stops_with("not the start of a block", || free_at(3000, &[16]));
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_free_from_inside_a_large_block_stops_the_program() {
    stops_with("not the start of a block", || free_at(MIB, &[16]));
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_free_of_a_foreign_pointer_stops_the_program() {
    stops_with("not allocated by ndalloc", || {
        // SAFETY: it is not; the allocator must stop the program before that matters.
        unsafe { NdAlloc.dealloc(libc::malloc(3000).cast(), Layout::new::<[u8; 3000]>()) };
        ndalloc::trim();
    });
}

#[cfg(feature = "allocator-api2")]
#[test]
fn the_allocator_trait_takes_empty_layouts_and_changes_of_alignment() {
    use allocator_api2::alloc::Allocator;
    let layout = |size, align| Layout::from_size_align(size, align).unwrap();
    let (empty, small, large) = (layout(0, 64), layout(10, 2), layout(MIB, 64 * KIB));
    // SAFETY: each call passes the layout that the one before gave the block.
    unsafe {
        let block = NdAlloc.allocate(empty).unwrap().cast::<u8>();
        assert!(block.addr().get().is_multiple_of(64));
        let block = NdAlloc.grow(block, empty, small).unwrap().cast::<u8>();
        block.write_bytes(7, 10);
        let block = NdAlloc.grow_zeroed(block, small, large).unwrap();
        assert!(block.addr().get().is_multiple_of(64 * KIB));
        assert_eq!(block.as_ref()[8..12], [7, 7, 0, 0]);
        let block = NdAlloc.shrink(block.cast(), large, small).unwrap();
        assert_eq!(block.as_ref(), [7; 10]);
        NdAlloc.deallocate(block.cast(), small);
    }
}
