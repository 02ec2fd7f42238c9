# The systems that cannot be run here: their code, tests too, must at least pass the compiler.
need_cross_rust
check() { cargo clippy --quiet --package ndalloc --package ndalloc-c --features $features --lib "$@" -- -D warnings; }
(unset CARGO_UNSTABLE_BUILD_STD && check --tests --target x86_64-pc-windows-msvc)
check --tests --target aarch64-apple-darwin
check --target x86_64-unknown-freebsd
