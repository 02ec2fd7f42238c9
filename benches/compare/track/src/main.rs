//! Runs `track WORKLOAD`: one of the crate `workloads`, or one of the loops here. With `TOOL=profile`,
//! `TOOL=budget` or `TOOL=hook` in the environment, that tool watches.

use ndalloc::array::{Buffer, DType};
use std::hint::black_box;
use std::time::Instant;

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

/// Times a loop between two calls to `getrusage`, as the workloads do. Callgrind counts between them.
fn timed(rounds: usize, round: impl Fn(usize)) {
    // SAFETY: zeros are a valid `rusage`, which the call only writes to.
    let mark = || unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut std::mem::zeroed()) };
    mark();
    let start = Instant::now();
    (0..rounds).for_each(round);
    let time = start.elapsed().as_secs_f64();
    mark();
    println!(r#"{{"time": {time}, "rounds": {rounds}}}"#);
}

#[cfg(feature = "track")]
fn watch(tool: &str) -> Box<dyn std::any::Any> {
    use ndalloc::track::{HeapProfile, Hook, add_hook};

    struct DoesNothing;
    // SAFETY: it does nothing.
    unsafe impl Hook for DoesNothing {}

    match tool {
        "profile" => Box::new(HeapProfile::start().unwrap()),
        "budget" => Box::new(()),
        "hook" => Box::new(add_hook(DoesNothing).unwrap()),
        _ => panic!("no tool is named {tool:?}"),
    }
}

/// Runs `work`, inside a new budget if `has_budget`.
#[cfg_attr(not(feature = "track"), expect(unused_variables))]
fn within(has_budget: bool, work: impl Fn()) {
    #[cfg(feature = "track")]
    if has_budget {
        return ndalloc::Budget::new("request", 1 << 40).run(work).unwrap();
    }
    work();
}

/// What a JSON service does for one request, without the network that would hide the allocator.
fn answer(body: &str) {
    let mut order: serde_json::Value = serde_json::from_str(body).unwrap();
    order["bill"] = order["items"].clone();
    black_box(order.to_string());
}

fn main() {
    let tool = std::env::var("TOOL").ok();
    #[cfg(feature = "track")]
    let _watching = tool.as_deref().map(watch);
    let has_budget = tool.as_deref() == Some("budget");
    let item =
        |id| serde_json::json!({"id": id, "name": "a pair of socks", "tags": ["wool", "red"]});
    let body = serde_json::json!({"items": Vec::from_iter((0..20).map(item))}).to_string();
    let buffer = || Buffer::zeros(&[3], DType::Float64).unwrap();
    match std::env::args().nth(1).as_deref() {
        Some("request") => timed(30_000, |_| within(has_budget, || answer(&body))),
        Some("empty-request") => timed(1_000_000, |_| within(has_budget, || black_box(()))),
        name => within(has_budget, || match name {
            Some("box") => timed(5_000_000, |round| drop(black_box(Box::new(round)))),
            Some("buffer") => timed(5_000_000, |_| drop(black_box(buffer()))),
            _ => workloads::main(),
        }),
    }
}
