//! candle on `System`.

#[global_allocator]
static GLOBAL: std::alloc::System = std::alloc::System;

fn main() {
    ndalloc_candle::main();
}
