//! The workloads on Rust's default, the C library's `malloc`.

fn main() {
    workloads::main();
}
