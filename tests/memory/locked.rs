//! Under `mlockall`, memory stays within 1.2 times glibc's, in use and at rest.

use crate::block::{Block, many};
use crate::common::{KIB, MIB, skip};
use crate::compare::{Judge, SOON, in_child, judged, settled};
use crate::kernel::Growth;
use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, c_int};

fn lock(flags: c_int) -> bool {
    // SAFETY: locking changes no contents.
    unsafe { libc::mlockall(flags) == 0 }
}

fn may_lock_enough() -> bool {
    // SAFETY: the kernel chooses a free place, which is never used.
    let map = || unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            1024 * MIB,
            libc::PROT_NONE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        )
    };
    in_child(|| [usize::from(lock(MCL_FUTURE) && map() != libc::MAP_FAILED)]) == [1]
}

fn check(judge: &mut Judge, what: &str, flags: c_int, first: fn(), work: impl Fn() -> Vec<Block>) {
    if !may_lock_enough() {
        return skip("this user may not lock 1 GiB");
    }
    // The constant is for the background thread's stack and for metadata: glibc may rest at 0.
    let limits = |glibc: [usize; 2]| glibc.map(|bytes| bytes * 12 / 10 + 4 * MIB);
    judge.against_glibc(what, ["in use", "at rest"], limits, |[_, at_rest]| {
        let growth = Growth::from_now();
        first();
        assert!(lock(flags));
        let blocks = work();
        let in_use = growth.now();
        drop(blocks);
        let at_rest = settled(at_rest, || growth.now());
        assert!(Block::zeroed(10 * MIB).holds(0..10 * MIB, 0));
        [in_use, at_rest]
    });
}

fn check_sizes(flags: c_int) {
    judged(SOON, |judge| {
        for size in [70 * MIB, 5 * MIB, 200 * KIB, 2000] {
            check(
                judge,
                &format!("70 MiB in blocks of {size} bytes"),
                flags,
                || (),
                || many(size, 70 * MIB),
            );
        }
    });
}

#[test]
fn when_every_mapping_is_made_resident() {
    check_sizes(MCL_CURRENT | MCL_FUTURE);
}

#[test]
fn when_pages_are_locked_as_they_are_touched() {
    check_sizes(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT);
}

#[test]
fn when_only_future_mappings_are_locked() {
    judged(SOON, |judge| {
        check(
            judge,
            "a block that grows",
            MCL_FUTURE,
            || (),
            || vec![Block::filled(40 * MIB).resized(90 * MIB)],
        );
    });
}

#[test]
fn when_the_heap_was_used_before() {
    judged(SOON, |judge| {
        let first = || drop(Block::filled(50 * MIB));
        check(judge, "one block", MCL_CURRENT | MCL_FUTURE, first, || {
            many(70 * MIB, 70 * MIB)
        });
    });
}
