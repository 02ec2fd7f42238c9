//! The faults here are deliberate. Checked mode owns every byte that they touch.

use crate::common::{Filled, KIB, MIB, alone, output_of};
use crate::{CHECKED, allocate, churn, free, layout};
#[cfg(unix)]
use crate::{common::concurrent::fork, while_threads_run};
use ndalloc::NdAlloc;
use ndalloc::array::Buffer;
use ndalloc::track::{check, is_checked};
use std::alloc::GlobalAlloc;
use std::hint::black_box;

/// What a process that must abort wrote, and which must begin with these two pieces.
#[track_caller]
fn report_of(start: &str, end: &str, body: impl FnOnce()) -> String {
    let output = output_of(CHECKED, body);
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(crate::common::was_aborted(output.status), "{report}");
    let first = report.lines().next().unwrap();
    assert!(
        first.starts_with(&format!("ndalloc: {start} at 0x")),
        "{report}"
    );
    assert!(first.ends_with(end), "{report}");
    report
}

/// The first frame under a heading that is not one of the wrappers in `main.rs`.
fn site<'a>(report: &'a str, event: &str) -> &'a str {
    let (_, frames) = report.split_once(&format!("{event} at:\n")).expect(report);
    frames
        .lines()
        .find(|line| !line.contains("main.rs"))
        .unwrap()
}

#[inline(never)]
fn maker(size: usize) -> *mut u8 {
    black_box(allocate(size))
}

#[inline(never)]
fn disposer(block: *mut u8, size: usize) {
    // SAFETY: if this is a fault, checked mode stops it.
    unsafe { free(block, size) };
    black_box(());
}

fn poke(block: *mut u8, offset: isize) {
    // SAFETY: this lies in a guard, or in a block that is held back.
    unsafe { black_box(block).wrapping_offset(offset).write_volatile(0) };
}

#[test]
fn an_overrun_by_one_byte_is_reported_at_the_free_with_the_line_that_allocated() {
    let report = report_of("overrun: the block of 100 bytes", "offset 100", || {
        let block = maker(100);
        poke(block, 100);
        disposer(block, 100);
    });
    let mut lines = include_str!("checked.rs").lines();
    let line = 1 + lines
        .position(|line| line.contains("(allocate(size))"))
        .unwrap();
    let expected = format!("checked.rs:{line} in track::checked::maker");
    assert!(site(&report, "allocated").ends_with(&expected), "{report}");
    assert!(site(&report, "noticed").ends_with("disposer"), "{report}");
}

#[test]
fn an_underrun_of_a_large_block_is_reported_when_it_is_resized() {
    report_of("underrun: the block of 1048576 bytes", "offset -8", || {
        let mut block = Filled::new(MIB, 4096, false, 1);
        poke(block.start(), -8);
        block.resize(2 * MIB);
    });
}

#[test]
fn a_write_just_past_a_small_buffer_is_reported() {
    report_of("overrun: the block of 24 bytes", "offset 24", || {
        let buffer = Buffer::full(&[3], 1.0).unwrap();
        poke(buffer.data(), 24);
    });
}

#[test]
fn leaks_are_listed_at_exit_by_place_with_the_largest_first() {
    let report = alone(&[("NDALLOC_CHECK", "leaks")], || {
        assert!(is_checked());
        (0..black_box(3)).for_each(|_| _ = maker(1_000_001));
        maker(2_000_000);
        disposer(maker(9_000_000), 9_000_000);
    });
    let mut lines = report.lines().filter(|line| !line.contains("     "));
    assert!(
        lines
            .next()
            .unwrap()
            .starts_with("ndalloc: not freed at exit: 5"),
        "{report}"
    );
    for amount in ["3000003 bytes in 3 blocks", "2000000 bytes in 1 block"] {
        let expected = format!("ndalloc: leak: {amount}, allocated at:");
        assert_eq!(lines.next().unwrap(), expected, "{report}");
    }
    assert!(site(&report, "allocated").ends_with("maker"), "{report}");
}

#[test]
fn shrinking_within_a_class_moves_the_guard() {
    report_of("overrun: the block of 99 bytes", "offset 99", || {
        let mut block = Filled::new(100, 8, false, 1);
        block.resize(99);
        poke(block.start(), 99);
    });
}

#[test]
fn a_write_after_free_is_reported_before_the_block_is_reused() {
    let report = report_of(
        "write after free: the block of 500 bytes",
        "offset 7",
        || {
            let block = maker(500);
            disposer(block, 500);
            poke(block, 7);
            (0..65).for_each(|_| drop(black_box(vec![0_u8; MIB])));
        },
    );
    assert!(site(&report, "allocated").ends_with("maker"), "{report}");
    assert!(site(&report, "freed").ends_with("disposer"), "{report}");
}

#[test]
fn a_block_larger_than_all_that_is_held_back_is_held_too() {
    report_of(
        "write after free: the block of 73400320 bytes",
        "offset 5000",
        || {
            let block = maker(70 * MIB);
            disposer(block, 70 * MIB);
            disposer(maker(10), 10);
            poke(block, 5000);
            check();
        },
    );
}

#[test]
fn a_write_through_the_address_from_before_a_reallocation_is_found_by_check() {
    report_of(
        "write after free: the block of 100 bytes",
        "offset 0",
        || {
            let block = maker(100);
            // SAFETY: this is the block's layout.
            black_box(unsafe { NdAlloc.realloc(block, layout(100), 101) });
            check();
            poke(block, 0);
            check();
        },
    );
}

#[test]
fn a_double_free_names_the_first_free() {
    let report = report_of(
        "double free: the block of 24 bytes",
        "freed already",
        || {
            let block = maker(24);
            disposer(block, 24);
            churn(1, 100);
            // SAFETY: checked mode stops it.
            unsafe { free(block, 24) };
        },
    );
    assert!(site(&report, "allocated").ends_with("maker"), "{report}");
    assert!(site(&report, "freed").ends_with("disposer"), "{report}");
}

#[test]
fn a_free_with_the_wrong_size_is_reported() {
    report_of(
        "wrong size: the block of 24 bytes",
        "freed as 32 bytes",
        || {
            disposer(maker(24), 32);
        },
    );
}

#[test]
fn fresh_memory_is_nan_and_freed_memory_is_poisoned() {
    alone(CHECKED, || {
        assert!(is_checked());
        let block = maker(16);
        // SAFETY: the block is filled, and then held back.
        unsafe {
            assert!(
                block
                    .cast::<[f64; 2]>()
                    .read_volatile()
                    .iter()
                    .all(|x| x.is_nan())
            );
            disposer(block, 16);
            assert_eq!(block.cast::<[u8; 16]>().read_volatile(), [0xFD; 16]);
        }
    });
}

#[test]
#[cfg(unix)]
fn a_correct_program_with_threads_and_forks_gets_no_report() {
    let errors = alone(CHECKED, || {
        while_threads_run(
            |seed| churn(seed, 500),
            || (0..10).for_each(|seed| fork(|| churn(seed, 100), || ())),
        );
        churn(9, 6000);
        check();
        assert!(allocate(isize::MAX as usize - 7).is_null());
        assert!(ndalloc::stats().live_bytes < 80 * MIB);
    });
    assert_eq!(errors, "");
}

#[test]
fn held_blocks_make_way_at_the_limit() {
    alone(CHECKED, || {
        ndalloc::set_limit(Some(8 * MIB));
        (0..40).for_each(|_| drop(Filled::new(900 * KIB, 8, false, 1)));
        assert!(allocate(9 * MIB).is_null());
    });
}

#[test]
fn a_value_that_makes_no_sense_leaves_it_off_with_a_warning() {
    let errors = alone(&[("NDALLOC_CHECK", "maybe")], || {
        assert!(!is_checked());
        check();
    });
    assert!(errors.starts_with("ndalloc: ignoring NDALLOC_CHECK=\"maybe\""));
    assert_eq!(errors.lines().count(), 1);
}
