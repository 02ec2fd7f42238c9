# The Rust and C tests, built for AArch64 and run under qemu-user. This is a part of tests/matrix.
need_debian gcc-aarch64-linux-gnu g++-aarch64-linux-gnu libc6-dev-arm64-cross libdlpack-dev
target=aarch64-unknown-linux-gnu

# Only the static build survives a forked child's starting a thread. It is unpacked, since installing it
# would register it with the kernel.
qemu=$matrix/qemu/usr/bin/qemu-aarch64-static
if [ ! -x "$qemu" ]; then
    mkdir -p "$matrix/qemu"
    (cd "$matrix/qemu" && apt-get download -qq qemu-user-static && dpkg-deb --extract ./*.deb .)
fi

# The compiler must be the one that built the standard library.
toolchain=$matrix/rust-aarch64
version=$(micromamba search --json --channel conda-forge rust-std-$target |
    python3 -c 'import json, sys; print(max(p["version"] for p in json.load(sys.stdin)["result"]["pkgs"]))')
need_conda rust-aarch64 "rust=$version" "rust-std-$target=$version"
export PATH=$toolchain/bin:$PATH CARGO_TARGET_DIR=$matrix/aarch64 CARGO_BUILD_TARGET=$target
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$qemu TEST_RUNNER=$qemu
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu

echo "-- the C library"
cargo build --quiet --release --package ndalloc-c --package ndalloc-malloc
(
    root=$PWD built=$CARGO_TARGET_DIR/$target/release c=$PWD/ffi/c/tests malloc=$PWD/ffi/malloc/tests
    mkdir -p "$CARGO_TARGET_DIR/c" && cd "$CARGO_TARGET_DIR/c"
    options=(-D_GNU_SOURCE -O1 -fno-builtin -pthread -I"$c" -I"$root/ffi/c/include")
    library() { aarch64-linux-gnu-gcc "${options[@]}" -shared -fPIC "$@"; }
    options_for_tests=("${options[@]}" -include "$root/tests/aarch64/emulated.h")
    program() { aarch64-linux-gnu-gcc "${options_for_tests[@]}" "$@"; }
    export LIBRARY=$built/libndalloc.so

    for name in blocks settings buffers; do
        program "$c/$name.c" -o $name -L"$built" -lndalloc -Wl,-rpath,"$built"
        "$qemu" ./$name
    done
    aarch64-linux-gnu-g++ "${options_for_tests[@]}" "$c/containers.cpp" -o containers "$built/libndalloc.a"
    "$qemu" ./containers
    for size in 1 2 4 8 16 32 64 128 256 512 1024 2048 4096; do
        library -ftls-model=initial-exec -DSIZE=$size "$c/tls.c" -o tls-$size.so
    done
    cp tls-1.so tls-probe.so
    program "$c/loading.c" -o loading
    "$qemu" ./loading

    echo "-- the malloc library"
    preloaded() { "$qemu" -E LD_PRELOAD="$built/libndalloc_malloc.so" "$@"; }
    program -Wno-alloc-size-larger-than "$malloc/edges.c" -o edges
    # Emulated, glibc's own malloc crashes on these sizes, so the results to match are the host's.
    cc "${options[@]}" -Wno-alloc-size-larger-than "$malloc/edges.c" -o edges-on-the-host
    ./edges-on-the-host >glibc.log
    preloaded ./edges | diff -u glibc.log -
    library "$malloc/deep.c" -o deep.so
    library "$malloc/early.c" -o early.so
    library -DSIZE='(16 << 20)' -mtls-dialect=trad "$c/tls.c" -o tls-big.so
    program "$malloc/family.c" -o family
    program "$malloc/threads.c" -o threads
    program "$malloc/forks.c" -o forks ./early.so
    preloaded ./family
    preloaded ./threads
    preloaded ./forks
)

echo "-- the Rust tests"
echo "skipped: a limit on address space, which the emulator drops"
cargo test --no-fail-fast --package ndalloc --all-features --lib --tests -- \
    --skip when_the_kernel_refuses_addresses
