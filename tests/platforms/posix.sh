# The Rust tests on the port for macOS and FreeBSD, with Linux in their place: 16 KiB pages, and lazy purges.
export RUSTFLAGS="--cfg ndalloc_posix" RUSTDOCFLAGS="--cfg ndalloc_posix" CARGO_TARGET_DIR=$matrix/posix
cargo test --no-fail-fast --package ndalloc --features $features
