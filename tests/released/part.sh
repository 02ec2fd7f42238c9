# The C library and the wheel of the last release still join this checkout's preloaded heap. This is a
# part of tests/matrix, and needs the repository's history.
release=990d40f
old=$matrix/released-$release
if [ ! -d "$old" ]; then
    mkdir -p "$old.partial"
    git archive "$release" | tar -x -C "$old.partial"
    mv "$old.partial" "$old"
fi
need_python maturin
(
    cd "$old"
    export CARGO_TARGET_DIR=$old/target
    cargo build --quiet --locked --release --package ndalloc-c
    [ -d wheel ] || maturin build --quiet --locked --release --out wheel
)
wheel=$(echo "$old"/wheel/*.whl)
use_wheel python numpy

unset CARGO_TARGET_DIR
source ffi/c/tests/common.sh
preloaded() { LD_PRELOAD=$built/libndalloc_malloc.so "$@"; }

echo "-- the released C library, linked both ways"
compile -I"$old/ffi/c/include" -c "$root/tests/released/guest.c"
cc guest.o -o guest-shared -pthread -L"$old/target/release" -lndalloc -Wl,-rpath,"$old/target/release"
cc guest.o -o guest-static "$old/target/release/libndalloc.a" -pthread -ldl -lm
preloaded ./guest-shared
preloaded ./guest-static

echo "-- the released wheel"
preloaded pytest -q -p no:cacheprovider "$root/tests/released/test_guest.py"
