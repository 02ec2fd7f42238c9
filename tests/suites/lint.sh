# rustfmt, clippy and ruff on all code, and mypy on the Python package.
need_python --group lint

# The benchmarks' peers are features, and stay off: they are C builds with no Rust of ours in them.
for manifest in Cargo.toml benches/*/Cargo.toml tests/*/Cargo.toml ffi/python/examples/*/Cargo.toml; do
    echo "-- $manifest"
    cargo fmt --manifest-path "$manifest" --all --check
    case $manifest in
        Cargo.toml)
            cargo clippy --quiet --workspace --all-targets --all-features -- -D warnings
            cargo clippy --quiet -- -D warnings
            RUSTFLAGS="--cfg loom" cargo clippy --quiet --lib --profile test --features track \
                --target-dir target/loom -- -D warnings
            ;;
        tests/fuzz/*)
            RUSTFLAGS="--cfg fuzzing" cargo clippy --quiet --manifest-path "$manifest" \
                --no-default-features --target-dir target/fuzz -- -D warnings
            ;;
        *) cargo clippy --quiet --manifest-path "$manifest" --workspace --all-targets --target-dir target -- -D warnings ;;
    esac
done

ruff check .
ruff format --check .
mypy
