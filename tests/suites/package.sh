# The crate and the wheel, installed and run outside the checkout. `tests/matrix packages` has the other forms.
source ffi/python/tests/wheel.sh
source tests/installing.sh

cargo package --quiet --allow-dirty --no-verify --package ndalloc --target-dir "$outside/target"
tar -xf "$outside"/target/package/ndalloc-*.crate -C "$outside"
use_from_rust "path = \"$(echo "$outside"/ndalloc-*)\""
use_from_rust "git = \"file://$repository\""

build_wheel
use_from_python "$wheel"

echo "cargo: the sdist's manifests"
maturin sdist --out "$outside/sdist"
tar -xf "$outside"/sdist/*.tar.gz -C "$outside/sdist"
cargo metadata --format-version 1 --manifest-path "$outside"/sdist/*/ffi/python/Cargo.toml >/dev/null
