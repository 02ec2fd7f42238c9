# rustfmt, clippy and ruff on all code, and mypy on the Python package.
need_python --group lint

for manifest in Cargo.toml benches/{candle,compare}/Cargo.toml tests/Cargo.toml; do
    cargo fmt --manifest-path $manifest --all --check
done

clippy() { cargo clippy --quiet "$@" -- -D warnings; }
clippy --workspace --all-targets --all-features
clippy
RUSTFLAGS="--cfg loom" clippy --lib --profile test --features track --target-dir target/loom
# The other peers stay off: they are long C builds, and only a line of our Rust needs each.
clippy --manifest-path benches/compare/Cargo.toml --workspace --all-targets --target-dir target \
    --features ndalloc-compare/mimalloc,track/track
clippy --manifest-path tests/Cargo.toml --workspace --exclude ndalloc-fuzz --exclude ndalloc-under-axum --all-targets --target-dir target
RUSTFLAGS="--cfg fuzzing" clippy --manifest-path tests/fuzz/Cargo.toml --no-default-features --target-dir target/fuzz

ruff check .
ruff format --check .
mypy
