//! Work for an allocator to do. A process runs one workload and prints its figures as JSON.

mod block;
pub mod heaps;
mod memory;
mod process;
mod real;
mod synthetic;

use std::{env, process::exit};

use serde_json::Value;

/// A name, and a function that does the work and returns its figures.
type Workload = (&'static str, fn() -> Value);

const GROUPS: [(&str, &[Workload]); 4] = [
    ("synthetic", synthetic::ALL),
    ("real", real::ALL),
    ("threads", real::THREADED),
    ("memory", memory::ALL),
];

/// Runs the workload that the first argument names. With no argument, lists them by group.
pub fn main() {
    let mut all = GROUPS
        .iter()
        .flat_map(|(group, workloads)| workloads.iter().map(move |(name, run)| (group, name, run)));
    let Some(wanted) = env::args().nth(1) else {
        return all.for_each(|(group, name, _)| println!("{group} {name}"));
    };
    let Some((.., run)) = all.find(|(_, name, _)| **name == wanted) else {
        eprintln!("no workload is named {wanted:?}; run with no argument for the list");
        exit(2);
    };
    println!("{}", run());
}
