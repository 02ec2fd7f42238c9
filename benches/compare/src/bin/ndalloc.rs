//! The workloads on ndalloc.

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

fn main() {
    workloads::main();
}
