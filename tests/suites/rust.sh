# The unit, property and process tests of every crate but the Python module, and the examples in the docs.
cargo test --workspace --exclude ndalloc-python --exclude ndalloc-profile --all-features

echo "-- the feature override"
cargo run --quiet --manifest-path tests/override/Cargo.toml --target-dir target

echo "-- the README's example"
printed=$(cargo run --quiet --release -p polyominoes)
echo "$printed"
grep -q '^505861 shapes of 12 squares' <<<"$printed"
