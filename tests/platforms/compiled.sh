# The systems that cannot be run here: their code must at least pass the compiler.
need_cross_rust
need_zig
crates=(clippy --quiet --package ndalloc --package ndalloc-c --features $features --lib)
env -u CARGO_UNSTABLE_BUILD_STD cargo "${crates[@]}" --target x86_64-pc-windows-msvc -- -D warnings
cargo-zigbuild "${crates[@]}" --tests --target aarch64-apple-darwin -- -D warnings
cargo "${crates[@]}" --target x86_64-unknown-freebsd -- -D warnings
