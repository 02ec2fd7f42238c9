# Every loom model. The flag changes every crate's build, hence the directory of its own.
RUSTFLAGS="--cfg loom" cargo test --lib --features track --target-dir target/loom loom
