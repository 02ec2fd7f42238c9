# The Rust, C and Python interfaces, what copies of the library share, and the variables, against
# the listings in tests/interface/recorded.
need_python 'libclang==18.1.*' numpy
cargo build --quiet --release --workspace --exclude ndalloc-python

installed=$(mktemp -d)
trap 'rm -rf "$installed"' EXIT
(
    source ffi/python/tests/wheel.sh
    build_wheel
    uv pip install --quiet --no-cache --no-deps --target "$installed" "$wheel"
)
PYTHONPATH=$installed python tests/interface/check.py ${record:-} "${CARGO_TARGET_DIR:-target}"
