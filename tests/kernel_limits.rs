//! Linux's own limits: on addresses, on locked memory and on the number of mappings.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod common;

use common::{Filled, KIB, MIB, alone, fill};
use std::fs;

fn block(size: usize) -> Option<Filled> {
    Filled::try_new(size, 8, false, 1)
}

/// Lets the figure that `/proc/self/status` calls `field` rise by `more` bytes.
fn limit(resource: i64, field: &str, more: usize) {
    let bytes = (common::status(field) * KIB + more) as u64;
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: bytes,
    };
    // SAFETY: this only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}

#[test]
#[cfg_attr(ndalloc_posix, ignore = "macOS unmaps only whole regions")]
fn when_the_kernel_refuses_addresses_ours_are_given_back() {
    alone(&[], || {
        limit(libc::RLIMIT_AS.into(), "VmSize:", 300 * MIB);
        let mut survivors = Vec::new();
        survivors.extend(
            fill(1, 250 * MIB, 64 * KIB, 256 * KIB)
                .into_iter()
                .step_by(64),
        );
        let _large = block(230 * MIB).unwrap();
        assert!(block(100 * MIB).is_none());
    });
}

#[cfg(not(ndalloc_posix))]
fn check_that_others_can_map_what_is_freed(resource: i64, field: &str) {
    alone(&[], || {
        limit(resource, field, 300 * MIB);
        for size in [200 * MIB, MIB, 20 * KIB] {
            let freed = fill(1, 200 * MIB, size, size);
            let _kept = block(2 * MIB);
            drop(freed);
            let (access, kind) = (
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            );
            // SAFETY: the kernel chooses a free place, and only that is unmapped.
            unsafe {
                let start = libc::mmap(std::ptr::null_mut(), 180 * MIB, access, kind, -1, 0);
                assert_eq!(libc::munmap(start, 180 * MIB), 0, "{size}");
            }
        }
    });
}

#[test]
#[cfg(not(ndalloc_posix))]
fn under_a_limit_on_addresses_others_can_map_what_is_freed() {
    check_that_others_can_map_what_is_freed(libc::RLIMIT_AS.into(), "VmSize:");
}

#[test]
#[cfg(not(ndalloc_posix))]
fn so_they_can_under_a_limit_on_data() {
    check_that_others_can_map_what_is_freed(libc::RLIMIT_DATA.into(), "VmData:");
}

#[test]
#[cfg(not(ndalloc_posix))]
fn a_locked_block_is_freed_and_reused_as_zeros() {
    alone(&[], || {
        let used = block(40 * MIB).unwrap();
        let start = used.start();
        // SAFETY: locking changes no contents.
        let error = unsafe { libc::mlock(start.add(20 * MIB).cast(), 32 * KIB) };
        assert_eq!(error, 0);
        drop(used);
        ndalloc::trim();
        assert!((32 * KIB..8 * MIB).contains(&ndalloc::stats().cached_bytes));
        drop(Filled::new(40 * MIB, 8, true, 2));
        // SAFETY: unlocking changes no contents.
        assert_eq!(unsafe { libc::munlockall() }, 0);
        ndalloc::trim();
        assert!(ndalloc::stats().cached_bytes < 512 * KIB);
    });
}

fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .count()
}

/// Leaves `count` untouched blocks with a returned hole after each, and counts the mappings.
fn mappings_with_holes(count: usize, size: usize) -> usize {
    let mut blocks: Vec<_> = (0..2 * count)
        .map(|_| Some(Vec::<u8>::with_capacity(size)))
        .collect();
    blocks.iter_mut().step_by(2).for_each(|block| *block = None);
    ndalloc::trim();
    let mappings = mappings();
    std::hint::black_box(blocks);
    mappings
}

#[test]
fn a_hundred_thousand_large_blocks_with_holes_take_few_mappings() {
    alone(&[], || {
        assert!(mappings_with_holes(100_000, 36 * KIB) < 2000)
    });
}

#[test]
fn untouched_blocks_of_megabytes_with_holes_take_few_mappings() {
    alone(&[], || assert!(mappings_with_holes(2000, 4 * MIB) < 2000));
}

/// The kernel keeps advice by mapping, and a hole must lose its advice or it would be filled again.
#[test]
fn a_hole_between_blocks_on_huge_pages_takes_at_most_two_mappings() {
    alone(&[], || {
        const HOLES: usize = 30;
        let mut blocks: Vec<_> = (0..2 * HOLES).map(|_| block(4 * MIB)).collect();
        common::assert_huge_pages_asked_for(HOLES * 6 * MIB);
        let before = mappings();
        blocks.iter_mut().step_by(2).for_each(|block| *block = None);
        ndalloc::trim();
        common::assert_huge_pages_asked_for(HOLES * 3 * MIB);
        assert!(mappings() <= before + 2 * HOLES);
    });
}
