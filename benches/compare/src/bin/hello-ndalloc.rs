//! A hello-world on ndalloc, which then prints its own size.

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

fn main() {
    println!("Hello, world!");
    print!("{}", std::fs::read_to_string("/proc/self/status").unwrap());
}
