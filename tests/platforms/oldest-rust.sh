# The oldest Rust that Cargo.toml names builds everything, with a fast path that is no longer.
version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
need_conda rust-oldest "rust=$version.0"
export PATH=$matrix/rust-oldest/bin:$PATH CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
export CARGO_TARGET_DIR=$matrix/oldest
rustc --version | grep "^rustc $version"
cargo check --quiet --workspace --all-features
tests/run bench
