//! Buffers against `ndarray` on mimalloc, and what each of their shortcuts buys alone.
//!
//! `cargo run --release --manifest-path benches/array/Cargo.toml` prints the tables.

mod shortcuts;

use ndalloc::array::{Buffer, DType};
use ndarray::{ArcArray, IxDyn};
use std::hint::black_box;
use std::time::Instant;

/// For `ndarray`. Buffers use ndalloc's heap whatever the global allocator is.
#[global_allocator]
static GLOBAL: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Peer = ArcArray<f64, IxDyn>;

const ROUNDS: usize = 31;
const CALLS: u32 = 100_000;

/// Nanoseconds to make and drop one result.
#[inline(never)]
fn time<T>(make: &impl Fn() -> T) -> f64 {
    let start = Instant::now();
    for _ in 0..CALLS {
        // By reference: moving the result would charge the larger type for a copy.
        black_box(&make());
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn median(mut samples: [f64; ROUNDS]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[ROUNDS / 2]
}

fn compare<A, B>(name: &str, ours: impl Fn() -> A, other: impl Fn() -> B) {
    compare_runs(name, || time(&ours), || time(&other));
}

/// Runs the two in turns, and prints a row with the median of each time and of their ratio.
fn compare_runs(name: &str, ours: impl Fn() -> f64, other: impl Fn() -> f64) {
    let rounds = [(); ROUNDS].map(|()| (ours(), other()));
    let (ours, other) = (median(rounds.map(|r| r.0)), median(rounds.map(|r| r.1)));
    let ratio = median(rounds.map(|r| r.1 / r.0));
    println!("| {name} | {ours:.1} | {other:.1} | {ratio:.2}x |");
}

fn heading(ours: &str, other: &str) {
    println!("\n| | {ours}, ns | {other}, ns | speed-up |\n|---|---|---|---|");
}

/// Hides a shape, and its rank, from the optimiser.
fn hide(shape: &[usize]) -> &[usize] {
    black_box(shape)
}

fn main() {
    heading("`Buffer`", "`ArcArray`");
    compare(
        "make and drop a scalar",
        || Buffer::scalar(black_box(1.0)).unwrap(),
        || Peer::from_elem(IxDyn(&[]), black_box(1.0)),
    );
    for shape in [&[1][..], &[3], &[4, 4]] {
        compare(
            &format!("make and drop zeros, {shape:?}"),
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
        compare(
            &format!("permute {shape:?}"),
            || black_box(&buffer).permute(hide(axes)).unwrap(),
            || black_box(&peer).clone().permuted_axes(hide(axes)),
        );
        compare(
            &format!("reshape {shape:?} to {target:?}"),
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
    heading("`Buffer`", "`ArrayView`");
    let shape = &[2, 3, 4][..];
    let (buffer, peer) = (
        Buffer::zeros(shape, DType::Float64).unwrap(),
        Peer::zeros(shape),
    );
    compare(
        "permute [2, 3, 4]",
        || black_box(&buffer).permute(hide(&[2, 0, 1])).unwrap(),
        || black_box(&peer).view().permuted_axes(hide(&[2, 0, 1])),
    );
    compare(
        "reshape [2, 3, 4] to [6, 4]",
        || black_box(&buffer).reshape(hide(&[6, 4])).unwrap(),
        || {
            black_box(&peer)
                .view()
                .into_shape_with_order(hide(&[6, 4]))
                .unwrap()
        },
    );

    shortcuts::run();
}
