//! A system that charges for committed pages, and may refuse them.

use super::Driver;
use crate::address::{KIB, MIB};
use crate::os::fake::Call;

#[test]
fn at_rest_the_commit_charge_is_little_more_than_what_is_in_use() {
    let mut driver = Driver::like_windows();
    driver.allocate(24, 8, false);
    for size in [100, 20 * KIB, 200 * KIB, 3 * MIB, 40 * MIB] {
        (0..(8 * MIB / size).clamp(1, 2000)).for_each(|_| _ = driver.allocate(size, 8, false));
    }
    assert!(driver.system().committed_for_blocks() > 60 * MIB);
    (1..driver.live.len())
        .rev()
        .for_each(|index| driver.free(index));
    (0..4).for_each(|_| driver.sweep());
    let committed = driver.system().committed_for_blocks();
    assert!(committed <= 2 * MIB, "{committed}");
    driver.finish();
}

#[test]
fn zeroing_a_barely_used_block_does_not_touch_it() {
    for size in [200 * KIB, MIB, 4 * MIB] {
        let mut driver = Driver::like_windows();
        let first = driver.use_block(size, true, 1);
        driver.free_unmodelled();
        assert_eq!(driver.use_block(size, true, 1), first);
        assert_eq!(driver.system().count(Call::Decommit), 1);
    }
}

#[test]
fn a_refused_commit_is_null_and_loses_nothing() {
    let mut driver = Driver::like_windows();
    driver.allocate(5 * MIB, 8, false).unwrap();
    driver.system().broken = vec![Call::Commit];
    assert!(driver.allocate(8 * MIB, 8, false).is_none());
    assert!(driver.resize(0, 30 * MIB, 8).is_none());
    driver.check();
    driver.system().broken.clear();
    driver.resize(0, 30 * MIB, 8).unwrap();
    driver.finish();
}

#[test]
fn a_zeroed_block_whose_pages_cannot_be_committed_again_is_null() {
    let mut driver = Driver::like_windows();
    driver.allocate(24, 8, false);
    for is_refused in [false, true, false] {
        driver.allocate(40 * MIB, 8, false).unwrap();
        driver.free(1);
        driver.system().broken = Vec::from_iter(is_refused.then_some(Call::Commit));
        let decommits = driver.system().count(Call::Decommit);
        assert_eq!(driver.allocate(40 * MIB, 8, true).is_none(), is_refused);
        assert!(driver.system().count(Call::Decommit) > decommits);
        driver.system().broken.clear();
        driver.check();
        (1..driver.live.len()).for_each(|index| driver.free(index));
        driver.trim();
    }
    driver.finish();
}
