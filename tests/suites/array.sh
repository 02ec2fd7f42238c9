# Views and DLPack against NumPy. The rest of the array tests are in the rust suite, whose build this shares.
need_python 'numpy>=2.3' pytest
cargo build --quiet --profile test --workspace --exclude ndalloc-python --exclude ndalloc-profile --all-features --example array_bridge
ARRAY_BRIDGE=$PWD/target/debug/examples/libarray_bridge.so pytest -q -p no:cacheprovider tests/array_numpy
