# The targets that have no heap: the Rust tests on i686, and one of them on WebAssembly.
need_cross_rust
need_debian gcc-i686-linux-gnu libc6-dev-i386-cross libc6-i386 lib32gcc-s1 nodejs
export CARGO_TARGET_I686_UNKNOWN_LINUX_GNU_LINKER=i686-linux-gnu-gcc
cargo test --no-fail-fast --target i686-unknown-linux-gnu --package ndalloc --features $features --lib --tests

echo "-- a target with no 64-bit atomics, and the other byte order"
cargo check --quiet --target powerpc-unknown-linux-gnu --package ndalloc --features $features

echo "-- wasm32"
# A package of its own, since the other tests' dependencies need a system.
mkdir -p "$matrix/wasm"
cp Cargo.lock "$matrix/wasm"
cat >"$matrix/wasm/Cargo.toml" <<END
package = { name = "fallback", edition = "2024" }
bin = [{ name = "fallback", path = "$PWD/tests/fallback.rs" }]
features = { default = ["allocator-api2", "track"], allocator-api2 = [], track = [] }
workspace = {}

[dependencies]
allocator-api2 = "0.4"
ndalloc = { path = "$PWD", features = ["allocator-api2", "ndarray", "track"] }
END
CARGO_UNSTABLE_BUILD_STD=std,panic_abort cargo build --quiet --manifest-path "$matrix/wasm/Cargo.toml" \
    --target wasm32-unknown-unknown
# A failed assertion is a trap, which Node reports.
node -e 'const code = new WebAssembly.Module(fs.readFileSync(process.argv[1]))
    process.exit(new WebAssembly.Instance(code).exports.main(0, 0))' \
    "$CARGO_TARGET_DIR/wasm32-unknown-unknown/debug/fallback.wasm"
