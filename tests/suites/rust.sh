# The unit, property and process tests of every crate in the workspace, and the examples in the docs.
cargo test --workspace --all-features
