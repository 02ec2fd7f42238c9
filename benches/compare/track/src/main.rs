//! Runs `track WORKLOAD`: one of the crate `workloads`, or one of the loops here. With `TOOL=profile` or
//! `TOOL=hook` in the environment, that tool watches.

use ndalloc::array::{Buffer, DType};
use std::hint::black_box;
use std::time::Instant;

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

const ROUNDS: usize = 5_000_000;

/// Times a loop between two calls to `getrusage`, as the workloads do. Callgrind counts between them.
fn timed(round: impl Fn(usize)) {
    // SAFETY: zeros are a valid `rusage`, which the call only writes to.
    let mark = || unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut std::mem::zeroed()) };
    mark();
    let start = Instant::now();
    (0..ROUNDS).for_each(round);
    let time = start.elapsed().as_secs_f64();
    mark();
    println!(r#"{{"time": {time}, "rounds": {ROUNDS}}}"#);
}

#[cfg(feature = "track")]
fn watch(tool: &str) -> Box<dyn std::any::Any> {
    use ndalloc::track::{HeapProfile, Hook, add_hook};

    struct DoesNothing;
    // SAFETY: it does nothing.
    unsafe impl Hook for DoesNothing {}

    match tool {
        "profile" => Box::new(HeapProfile::start().unwrap()),
        "hook" => Box::new(add_hook(DoesNothing).unwrap()),
        _ => panic!("no tool is named {tool:?}"),
    }
}

fn main() {
    #[cfg(feature = "track")]
    let _tool = std::env::var("TOOL").map(|tool| watch(&tool));
    match std::env::args().nth(1).as_deref() {
        Some("box") => timed(|round| drop(black_box(Box::new(round)))),
        Some("buffer") => timed(|_| drop(black_box(Buffer::zeros(&[3], DType::Float64).unwrap()))),
        _ => workloads::main(),
    }
}
