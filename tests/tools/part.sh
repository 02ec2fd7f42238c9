# Valgrind and the sanitizers, on C, Rust and NumPy. This is a part of tests/matrix. The c suite runs a few of
# these tests too, and the runtimes suite has memray.
need_debian valgrind
build_wheel
use_wheel python numpy
unset CARGO_TARGET_DIR
source ffi/c/tests/common.sh
"$root/ffi/c/install" --prefix prefix --from "$built" >/dev/null
INSTALLED=$PWD/prefix pytest -q -p no:cacheprovider "$root/tests/tools"
