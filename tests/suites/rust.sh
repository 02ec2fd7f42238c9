# The unit, property and process tests of every crate in the workspace, and the examples in the docs.
cargo test --workspace --all-features

echo "-- the README's example"
printed=$(cargo run --quiet --release --example polyominoes)
echo "$printed"
grep -q '^505861 shapes of 12 squares' <<<"$printed"
