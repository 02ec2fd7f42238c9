//! Running work in a new process, and judging its figures.

use crate::block::ON_GLIBC;
use crate::common::concurrent::fork;
use crate::common::{EMULATED, alone, skip};
use std::io::{Read, Write, pipe};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

/// A short idle time keeps the tests quick, and changes nothing else.
pub const SOON: &[(&str, &str)] = &[("NDALLOC_IDLE_MS", "100")];

/// Gathers the figures that are over their limits, so that a failing test shows all of them.
#[derive(Default)]
pub struct Judge {
    misses: Vec<String>,
}

/// Runs `body` in a process of its own.
pub fn judged(variables: &[(&str, &str)], body: impl FnOnce(&mut Judge)) {
    if EMULATED {
        return skip("an emulator's pages and faults say nothing about ours");
    }
    let log = alone(variables, || {
        let mut judge = Judge::default();
        body(&mut judge);
        assert!(judge.misses.is_empty(), "{:#?}", judge.misses);
    });
    eprint!("{log}");
}

impl Judge {
    pub fn at_most(&mut self, what: &str, figure: usize, limit: usize) {
        let line = format!("{what}: {figure}, of at most {limit}");
        eprintln!("{line}");
        if figure > limit {
            self.misses.push(line);
        }
    }

    /// Takes the `named` figures of `work` on glibc, and holds ndalloc to the `limits` that follow from
    /// them. `work` is told the limits, so that it can wait for memory to fall.
    pub fn against_glibc<const N: usize>(
        &mut self,
        what: &str,
        named: [&str; N],
        limits: impl Fn([usize; N]) -> [usize; N],
        work: impl Fn([usize; N]) -> [usize; N],
    ) {
        let glibc = in_child(|| {
            ON_GLIBC.store(true, Relaxed);
            work([usize::MAX; N])
        });
        let limits = limits(glibc);
        let ours = in_child(|| work(limits));
        for i in 0..N {
            let what = format!("{what}, {} (glibc: {})", named[i], glibc[i]);
            self.at_most(&what, ours[i], limits[i]);
        }
    }
}

/// The figures that `work` gives in a forked child, whose peak of memory starts afresh.
pub fn in_child<const N: usize>(work: impl FnOnce() -> [usize; N]) -> [usize; N] {
    let (mut reader, mut writer) = pipe().unwrap();
    let mut bytes = [[0; size_of::<usize>()]; N];
    let send = || {
        writer
            .write_all(work().map(usize::to_ne_bytes).as_flattened())
            .unwrap()
    };
    fork(send, || ());
    reader.read_exact(bytes.as_flattened_mut()).unwrap();
    bytes.map(usize::from_ne_bytes)
}

/// The figure, once it has fallen to `limit` or has had 10 s to. It counts its sleeps, not the clock,
/// so a machine that stalls does not fail the test.
pub fn settled(limit: usize, figure: impl Fn() -> usize) -> usize {
    for _ in 0..500 {
        let now = figure();
        if now <= limit {
            return now;
        }
        sleep(Duration::from_millis(20));
    }
    figure()
}
