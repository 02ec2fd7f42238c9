//! Reads any bytes as a program of calls, so that seeded tests and the fuzzer share one interpreter.

use super::{Driver, THREADS};
use crate::address::{KIB, MIB};
use crate::os::fake::Call;
use crate::settings::Setting;
use std::time::Duration;

/// Keep a run quick.
const MOST_BLOCKS: usize = 3000;
const MOST_BYTES: usize = 96 * MIB;

struct Program<'a>(std::slice::Iter<'a, u8>);

impl Program<'_> {
    /// A number under `bound`, which is at most 2¹⁶.
    fn below(&mut self, bound: usize) -> usize {
        let bytes = self.0.by_ref().take(if bound > 256 { 2 } else { 1 });
        bytes.fold(0, |sum, &byte| sum << 8 | usize::from(byte)) % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Each doubling is equally likely, and so are its edges.
    fn size(&mut self) -> usize {
        let doublings = self.pick(&[12, 16, 16, 20, 20, 26]);
        let power = 1 << self.below(doublings);
        let within = power * self.below(256) / 256;
        self.pick(&[power - 1, power, power + 1, power + within, power + within])
    }

    fn align(&mut self) -> usize {
        let doublings = self.pick(&[5, 5, 5, 5, 8, 8, 14, 23]);
        1 << self.below(doublings)
    }

    fn setting(&mut self) -> Setting {
        let bytes = self.pick(&[
            None,
            None,
            None,
            Some(0),
            Some(MIB),
            Some(12 * MIB),
            Some(50 * MIB),
        ]);
        match self.below(4) {
            0 => Setting::Limit(bytes),
            1 => Setting::CacheLimit(bytes),
            2 => Setting::IdleTime(
                self.pick(&[None, Some(0), Some(1), Some(1)])
                    .map(Duration::from_secs),
            ),
            _ => Setting::HugePages(self.below(4) > 0),
        }
    }
}

impl Driver {
    /// Makes the calls that `bytes` spell, with the whole heap checked after each. With `breaks`, they
    /// may also break the system.
    fn run(&mut self, bytes: &[u8], breaks: bool) {
        let mut program = Program(bytes.iter());
        let mut limit = None;
        while program.0.len() > 0 {
            self.thread = program.below(2 * THREADS + 1) / 2;
            let held = |driver: &Self| driver.heap.resident();
            let (held_before, blocks) = (held(self), self.live.len());
            let room = MOST_BYTES.saturating_sub(self.live.iter().map(|live| live.size).sum());
            let may_fail = breaks || limit.is_some();
            match program.below(32) {
                kind @ 0..12 => {
                    let (size, align) = (program.size().min(room), program.align());
                    let count = if kind < 2 && size < 64 * KIB {
                        program.below(1500)
                    } else {
                        1
                    };
                    for _ in 0..count
                        .min(MOST_BLOCKS - blocks)
                        .min(MIB / size.max(align) + 1)
                    {
                        assert!(self.allocate(size, align, kind % 3 == 0).is_some() || may_fail);
                    }
                    assert!(limit.is_none_or(|limit| held(self) <= held_before.max(limit)));
                }
                kind @ 12..18 if blocks > 0 => {
                    let largest = (0..blocks).max_by_key(|&index| self.live[index].size);
                    let index = largest
                        .filter(|_| kind < 14)
                        .unwrap_or_else(|| program.below(blocks));
                    let old = self.live[index];
                    let sizes = [
                        program.size(),
                        old.size * 2,
                        old.size + old.size / 9,
                        old.size / 3,
                    ];
                    let (size, aligns) = (
                        program.pick(&sizes).min(room),
                        [program.align(), old.align, old.align],
                    );
                    assert!(self.resize(index, size, program.pick(&aligns)).is_some() || may_fail);
                }
                18..25 if blocks > 0 => self.free(blocks - 1 - program.below(blocks.min(16))),
                25 | 26 => {
                    let spared = program.pick(&[2, 7, 100, MOST_BLOCKS]);
                    let first = program.below(blocks + 1);
                    (first..blocks)
                        .rev()
                        .filter(|index| index % spared > 0)
                        .for_each(|index| self.free(index));
                }
                27 => self.sweep(),
                28 if program.below(4) == 0 => self.heap.before_fork(),
                28 => self.system().now += Duration::from_millis(700),
                29 if program.below(2) == 0 => _ = self.trim(),
                29 => self.exit_thread(),
                30 => {
                    let setting = program.setting();
                    if let Setting::Limit(bytes) = setting {
                        limit = bytes;
                    }
                    self.configure(setting);
                }
                31 if breaks => {
                    let chosen = [program.below(16), program.below(32)]
                        .map(|index| Call::FALLIBLE.get(index));
                    self.system().broken = chosen.into_iter().flatten().copied().collect();
                }
                _ => {}
            }
            self.check();
        }
    }
}

/// Runs any bytes as a program, on a system that they also choose and break. It panics if the heap does
/// anything wrong.
pub fn run_program(bytes: &[u8]) {
    if let Some((&first, bytes)) = bytes.split_first() {
        let mut driver = match first & 8 {
            0 => Driver::new([4, 4, 16, 64][usize::from(first) % 4] * KIB),
            _ => Driver::like_windows(),
        };
        driver.run(bytes, first & 4 != 0);
        driver.finish();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::PAGE;

    fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    fn run_seeds(first_byte: u8) {
        for seed in 0..4 {
            println!("seed {seed}");
            let mut bytes = random_bytes(seed * 8 + u64::from(first_byte), 6000);
            bytes[0] = first_byte;
            run_program(&bytes);
        }
    }

    #[test]
    fn random_calls_keep_the_heap_whole() {
        run_seeds(0);
        run_seeds(1);
    }

    #[test]
    fn random_calls_keep_the_heap_whole_with_16_kib_pages() {
        run_seeds(2);
    }

    #[test]
    fn random_calls_keep_the_heap_whole_with_64_kib_pages() {
        run_seeds(3);
    }

    #[test]
    fn random_calls_keep_the_heap_whole_while_kinds_of_system_call_fail() {
        run_seeds(4);
        run_seeds(7);
    }

    #[test]
    fn random_calls_keep_the_heap_whole_on_a_system_like_windows() {
        run_seeds(8);
        run_seeds(12);
    }

    #[test]
    fn each_system_call_can_fail_in_turn() {
        let run = |fail_at| {
            let mut driver = Driver::new(PAGE);
            driver.system().fail_at = fail_at;
            // Each kind of block, over several regions, with the last grown until it is remapped.
            let sizes = [
                24,
                24,
                20 * KIB,
                20 * KIB,
                20 * KIB,
                300 * KIB,
                5 * MIB,
                3 * MIB,
            ];
            for zeroed in [false, true] {
                // Enough for another thread to have a stack to drain.
                driver.thread = 2;
                (0..16).for_each(|_| _ = driver.allocate(40, 8, false));
                for (thread, size) in (0..2).cycle().zip(sizes) {
                    driver.thread = thread;
                    driver.allocate(size, 8, zeroed);
                    driver.check();
                }
                for size in [17 * MIB, 70 * MIB, MIB] {
                    driver.resize(driver.live.len() - 1, size, 8);
                    driver.check();
                }
                (1..driver.live.len())
                    .rev()
                    .filter(|&index| index != 2)
                    .for_each(|index| driver.free(index));
                driver.trim();
                driver.check();
            }
            driver.exit_thread();
            driver.trim();
            driver.check();
            let calls = driver.system().calls.clone();
            driver.finish();
            calls
        };
        let calls = run(None);
        assert!(
            Call::FALLIBLE
                .iter()
                .all(|call| calls.contains(call) || *call == Call::Decommit),
            "{calls:?}"
        );
        let fallible = (0..calls.len()).filter(|&index| Call::FALLIBLE.contains(&calls[index]));
        fallible.for_each(|index| _ = run(Some(index)));
    }
}
