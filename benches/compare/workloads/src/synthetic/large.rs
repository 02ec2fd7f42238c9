//! Blocks of every size on one thread.

use std::hint::black_box;

use fastrand::Rng;
use serde_json::Value;

use crate::block::{KIB, MIB, Sizes, consume_all};
use crate::process::timed;

/// Replaces random blocks of up to 256 KiB among 1,000.
pub fn churn_wide() -> Value {
    timed(|| {
        let mut sizes = Sizes::new(16..256 * KIB, 1);
        let mut blocks = sizes.blocks(1_000);
        sizes.churn(&mut blocks, 120_000) + consume_all(blocks)
    })
}

/// Keeps three generations of 8 MiB, whose sizes drift from tens of bytes to a MiB and back.
pub fn drift() -> Value {
    let there_and_back = (5..18).chain((6..19).rev());
    timed(|| {
        let mut generations = [const { Vec::new() }; 3];
        let mut sum = 0;
        for (step, doubling) in there_and_back.cycle().take(104).enumerate() {
            let mut sizes = Sizes::new(1 << doubling..4 << doubling, step as u64);
            sum += consume_all(std::mem::take(&mut generations[step % 3]));
            generations[step % 3] = sizes.fill(8 * MIB);
        }
        sum
    })
}

/// Appends to 1,000 vectors in random order, and starts each afresh at a length of its own.
pub fn grow_many() -> Value {
    timed(|| {
        let (mut rng, mut lengths) = (Rng::with_seed(1), Sizes::new(8..16 * KIB, 2));
        let mut vectors = vec![(Vec::new(), 0); 1_000];
        let mut sum = 0;
        for i in 0..3_000_000_u64 {
            let (vector, full) = &mut vectors[rng.usize(..1_000)];
            let more = (vector.len() / 4).clamp(1, 32);
            vector.extend(std::iter::repeat_n(i, more));
            if vector.len() >= *full {
                sum += black_box(std::mem::take(vector))[0];
                *full = lengths.size();
            }
        }
        sum
    })
}

/// Grows one vector to 48 MiB, as a program does that reads input of unknown length.
pub fn grow_one() -> Value {
    let once = |round: u8| {
        let (mut bytes, chunk) = (Vec::new(), [round; 4 * KIB]);
        while bytes.len() < 48 * MIB {
            bytes.extend_from_slice(&chunk);
        }
        black_box(bytes)
            .into_iter()
            .step_by(MIB)
            .map(u64::from)
            .sum::<u64>()
    };
    timed(|| (0..8).map(once).sum())
}

/// Evaluates `(a * b + a) * (a - b)` one operation at a time, on 128 KiB to 16 MiB.
pub fn temporaries() -> Value {
    fn zip(a: &[f64], b: &[f64], op: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        black_box(a.iter().zip(b).map(|(&a, &b)| op(a, b)).collect())
    }
    let mut rng = Rng::with_seed(1);
    let [a, b] = [(); 2].map(|()| (0..2 * MIB).map(|_| rng.f64()).collect::<Vec<_>>());
    let mut lengths = Sizes::new(16 * KIB..2 * MIB, 2);
    let once = |_| {
        let length = lengths.size();
        let (a, b) = (&a[..length], &b[..length]);
        let left = zip(&zip(a, b, |a, b| a * b), a, |ab, a| ab + a);
        let right = zip(a, b, |a, b| a - b);
        zip(&left, &right, |left, right| left * right)[length - 1]
    };
    timed(|| (0..80).map(once).sum::<f64>().to_bits())
}

/// Zeroed blocks of 64 bytes to 16 MiB, of which every cache line is used.
pub fn zeroed_dense() -> Value {
    zeroed(Sizes::new(64..16 * MIB, 1), 1_500, 64)
}

/// Zeroed blocks of 16 to 256 MiB, of which one byte in every 4 MiB is used.
pub fn zeroed_sparse() -> Value {
    zeroed(Sizes::new(16 * MIB..256 * MIB, 1), 24, 4 * MIB)
}

fn zeroed(mut sizes: Sizes, count: usize, stride: usize) -> Value {
    let once = |_| {
        let mut counters = black_box(vec![0_u8; sizes.size()]);
        let mut sum = 0;
        for counter in counters.iter_mut().step_by(stride) {
            *counter += 1;
            sum += u64::from(*counter);
        }
        black_box(counters);
        sum
    };
    timed(|| (0..count).map(once).sum())
}
