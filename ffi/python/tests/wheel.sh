# Shared by all that build the Python package. Source it from the repository's root, after tests/setup.sh.

# Apart from the workspace's: maturin configures PyO3 otherwise, so each would undo the other's build.
export CARGO_TARGET_DIR="$PWD/target/maturin"
# The tests start hundreds of interpreters, each of which would compile NumPy again.
unset PYTHONDONTWRITEBYTECODE

# Builds the wheel of this checkout, and sets $wheel to its path.
build_wheel() {
    need_python maturin
    rm -rf target/wheel
    maturin build --quiet --release --out target/wheel
    wheel=$(echo "$PWD"/target/wheel/*.whl)
}
