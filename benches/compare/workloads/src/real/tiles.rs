//! Arrays on several threads at once. `RAYON_NUM_THREADS` says how many.

use ndarray::{Array2, s};
use rayon::prelude::*;
use serde_json::Value;

use super::repeat;
use crate::block::{KIB, MIB, Sizes};
use crate::process::timed;

/// Blurs and sharpens 400 tiles of 8 KiB to 2 MiB, each in expressions that make temporaries.
pub fn filter() -> Value {
    let image = Array2::from_shape_fn((512, 512), |(i, j)| (i * j % 100) as f64);
    let mut sizes = Sizes::new(8 * KIB..2 * MIB, 1);
    let sides: Vec<_> = (0..400).map(|_| (sizes.size() / 8).isqrt()).collect();
    let filter = |&side: &usize| {
        let mut tile = image.slice(s![..side, ..side]).to_owned();
        for _ in 0..3 {
            let rows = &tile.slice(s![2.., ..]) + &tile.slice(s![..-2, ..]);
            let blurred = &rows * 0.5;
            let detail = &tile.slice(s![1..=rows.nrows(), ..]) - &blurred;
            tile = &blurred + &detail.mapv(f64::abs);
        }
        tile.sum().to_bits()
    };
    timed(|| repeat(1, || sides.par_iter().map(filter).collect::<Vec<_>>()))
}
