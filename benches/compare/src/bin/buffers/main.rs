//! Buffers against `ndarray` on mimalloc, and what each of their shortcuts buys alone.
//!
//! It times the pair that its argument names, and prints that as JSON. With none, it lists the pairs.

mod elements;
mod from_c;
mod shortcuts;

use ndalloc::array::{Buffer, DType};
use ndarray::{ArcArray, IxDyn};
use std::hint::black_box;
use std::time::{Duration, Instant};

/// For `ndarray`. Buffers use ndalloc's heap whatever the global allocator is.
#[global_allocator]
static GLOBAL: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Peer = ArcArray<f64, IxDyn>;

const ROUNDS: usize = 31;
const ROUND: Duration = Duration::from_millis(2);

/// Seconds to make and drop one result.
#[inline(never)]
fn time<T>(make: &mut impl FnMut() -> T) -> f64 {
    let (start, mut calls) = (Instant::now(), 0_u32);
    // Each batch doubles the count, so the clock is seldom read.
    while start.elapsed() < ROUND {
        for _ in 0..=calls {
            // By reference: moving the result would charge the larger type for a copy.
            black_box(&make());
        }
        calls = 2 * calls + 1;
    }
    start.elapsed().as_secs_f64() / f64::from(calls)
}

fn median(mut samples: [f64; ROUNDS]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[ROUNDS / 2]
}

/// A group of pairs, by its name.
struct Group(&'static str);

impl Group {
    fn compare<A, B>(&self, name: &str, mut ours: impl FnMut() -> A, mut other: impl FnMut() -> B) {
        self.compare_runs(name, || time(&mut ours), || time(&mut other));
    }

    /// If this is the pair that was asked for, runs the two in turns and prints their medians.
    fn compare_runs(
        &self,
        name: &str,
        mut ours: impl FnMut() -> f64,
        mut other: impl FnMut() -> f64,
    ) {
        match std::env::args().nth(1) {
            None => println!("{} {name}", self.0),
            Some(wanted) if wanted == name => {
                let rounds = [(); ROUNDS].map(|()| (ours(), other()));
                let (ours, other) = (median(rounds.map(|r| r.0)), median(rounds.map(|r| r.1)));
                println!(r#"{{"ours": {ours:e}, "other": {other:e}}}"#);
            }
            Some(_) => {}
        }
    }
}

/// Hides a shape, and its rank, from the optimiser.
fn hide(shape: &[usize]) -> &[usize] {
    black_box(shape)
}

fn main() {
    let group = Group("owned");
    group.compare(
        "scalar",
        || Buffer::scalar(black_box(1.0)).unwrap(),
        || Peer::from_elem(IxDyn(&[]), black_box(1.0)),
    );
    for shape in [&[1][..], &[3], &[4, 4]] {
        group.compare(
            &format!("zeros/{}", shape.iter().product::<usize>()),
            || Buffer::zeros(hide(shape), black_box(DType::Float64)).unwrap(),
            || Peer::zeros(hide(shape)),
        );
    }

    // On both sides the result shares ownership of the data, and the original stays.
    for (shape, axes, target) in [
        (&[3, 4][..], &[1, 0][..], &[12][..]),
        (&[2, 3, 4], &[2, 0, 1], &[6, 4]),
        (&[2, 3, 4, 5, 6], &[4, 2, 0, 1, 3], &[6, 2, 2, 30]),
    ] {
        let (buffer, peer) = (
            Buffer::zeros(shape, DType::Float64).unwrap(),
            Peer::zeros(shape),
        );
        group.compare(
            &format!("permute/{}-axes", shape.len()),
            || black_box(&buffer).permute(hide(axes)).unwrap(),
            || black_box(&peer).clone().permuted_axes(hide(axes)),
        );
        group.compare(
            &format!("reshape/{}-axes", shape.len()),
            || black_box(&buffer).reshape(hide(target)).unwrap(),
            || {
                black_box(&peer)
                    .clone()
                    .into_shape_with_order(hide(target))
                    .unwrap()
            },
        );
    }

    // A borrowed view touches no count, and cannot outlive its array.
    let group = Group("borrowed");
    let shape = &[2, 3, 4][..];
    let (buffer, peer) = (
        Buffer::zeros(shape, DType::Float64).unwrap(),
        Peer::zeros(shape),
    );
    group.compare(
        "permute-view",
        || black_box(&buffer).permute(hide(&[2, 0, 1])).unwrap(),
        || black_box(&peer).view().permuted_axes(hide(&[2, 0, 1])),
    );
    group.compare(
        "reshape-view",
        || black_box(&buffer).reshape(hide(&[6, 4])).unwrap(),
        || {
            black_box(&peer)
                .view()
                .into_shape_with_order(hide(&[6, 4]))
                .unwrap()
        },
    );

    elements::run();
    from_c::run();
    shortcuts::run();
}
