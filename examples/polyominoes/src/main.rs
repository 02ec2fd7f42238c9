//! Counts the shapes that up to twelve squares can make, and shows where the memory goes.
//!
//! ```sh
//! cargo run --release -p polyominoes
//! ```

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

/// Squares joined edge to edge: sorted, and placed so that the first is at the origin.
type Shape = Vec<(i16, i16)>;

/// Every shape that is one of `shapes` with one more square.
fn grow(shapes: &HashSet<Shape>) -> HashSet<Shape> {
    let mut grown = HashSet::new();
    for shape in shapes {
        for &(x, y) in shape {
            for square in [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)] {
                if let Err(at) = shape.binary_search(&square) {
                    let larger = [&shape[..at], &[square], &shape[at..]].concat();
                    let (left, top) = larger[0];
                    grown.insert(larger.iter().map(|(x, y)| (x - left, y - top)).collect());
                }
            }
        }
    }
    grown
}

fn resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem)
}

fn report(when: &str) {
    let stats = ndalloc::stats();
    let [live, cached, resident] = [stats.live_bytes, stats.cached_bytes, resident_bytes()]
        .map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!("{when:<30}{live:>10.1}{cached:>10.1}{resident:>10.1}");
}

fn main() {
    println!(
        "{:<30}{:>10}{:>10}{:>10}",
        "MiB", "live", "cached", "resident"
    );
    report("at the start");

    let start = Instant::now();
    let mut shapes = HashSet::from([vec![(0, 0)]]);
    for squares in 2..=12 {
        shapes = grow(&shapes);
        if squares >= 9 {
            report(&format!("{} shapes of {squares} squares", shapes.len()));
        }
    }
    drop(shapes);
    report(&format!("all freed, after {:.1?}", start.elapsed()));

    thread::sleep(Duration::from_secs(3));
    report("after 3 s of rest");
}

#[test]
fn counts_are_those_of_the_fixed_polyominoes() {
    let first = HashSet::from([vec![(0, 0)]]);
    let all = std::iter::successors(Some(first), |shapes| Some(grow(shapes)));
    let counts: Vec<_> = all.take(8).map(|shapes| shapes.len()).collect();
    assert_eq!(counts, [1, 2, 6, 19, 63, 216, 760, 2725]);
}
