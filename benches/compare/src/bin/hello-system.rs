//! A hello-world on the system allocator, which then prints its own size.

fn main() {
    println!("Hello, world!");
    print!("{}", std::fs::read_to_string("/proc/self/status").unwrap());
}
