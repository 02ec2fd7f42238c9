//! The cache gives way as the rest of the process grows.

use crate::block::many;
use crate::common::{KIB, MIB};
use crate::compare::{in_child, judged, settled};
use crate::kernel::{Growth, Mapping};

#[test]
fn another_allocator_takes_the_place_of_the_cache() {
    const TOTAL: usize = 160 * MIB;
    const STEP: usize = 8 * MIB;
    const LIMIT: usize = TOTAL * 115 / 100;

    // The cache must not go merely because it is idle. Each step waits for it, since how soon it
    // gives way is for the benchmarks.
    judged(&[("NDALLOC_IDLE_MS", "1h")], |judge| {
        for size in [TOTAL, 400 * KIB, 3000] {
            let [most] = in_child(|| {
                let growth = Growth::from_now();
                drop(many(size, TOTAL));
                let (mut others, mut most) = (Vec::with_capacity(TOTAL / STEP), 0);
                while others.len() < TOTAL / STEP && most <= LIMIT {
                    others.push(Mapping::filled(STEP));
                    most = most.max(settled(LIMIT, || growth.now()));
                }
                [most]
            });
            judge.at_most(&format!("after blocks of {size} bytes"), most, LIMIT);
        }
    });
}
