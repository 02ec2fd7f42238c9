//! candle on `NdAlloc`.

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

fn main() {
    ndalloc_candle::main();
}
