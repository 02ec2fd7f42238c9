# The toolchains for other systems. tests/matrix and ffi/python/package source it, after tests/setup.sh.

# Where they are installed and build. MATRIX chooses another place.
matrix=${MATRIX:-$PWD/target/matrix}
# All the features that every system has.
features=ndalloc/allocator-api2,ndalloc/arrow,ndalloc/half,ndalloc/internal,ndalloc/ndarray,ndalloc/track

# need_conda NAME PACKAGE...: makes the environment $matrix/NAME, unless it is there.
need_conda() {
    [ -d "$matrix/$1/conda-meta" ] || micromamba create --quiet --yes --channel conda-forge --prefix "$matrix/$1" "${@:2}"
}

# Puts a Rust on the path that builds the standard library for any target, so that none need be installed.
need_cross_rust() {
    need_conda rust-cross {rust,rust-src,rust-std-x86_64-pc-windows-msvc}=1.95.0
    export PATH=$matrix/rust-cross/bin:$PATH CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
    export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind CARGO_TARGET_DIR=$matrix/cross
}

# Zig links for macOS, musl and old versions of glibc.
need_zig() {
    need_python ziglang cargo-zigbuild
}

# Has Cargo build for musl.
need_musl() {
    need_cross_rust
    need_zig
    need_debian musl-tools
    # Zig brings musl and an unwinder, which a Rust that was built for glibc lacks.
    local tool
    mkdir -p "$matrix/bin"
    for tool in cc c++; do
        printf '#!/bin/sh\nexec cargo-zigbuild zig %s -- -target x86_64-linux-musl "$@"\n' $tool >"$matrix/bin/musl-$tool"
        chmod +x "$matrix/bin/musl-$tool"
    done
    # With shared generics, the tests would loop with the unoptimised standard library's iterators.
    export CARGO_BUILD_TARGET=x86_64-unknown-linux-musl RUSTFLAGS='-Clink-self-contained=no -Zshare-generics=n'
    export {CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_LINKER,CC_x86_64_unknown_linux_musl}=$matrix/bin/musl-cc
}

# Builds the C library for musl, both shared and static, and sets $built to its folder.
build_for_musl() {
    need_musl
    RUSTFLAGS="$RUSTFLAGS -Ctarget-feature=-crt-static" cargo build --quiet --release --package ndalloc-c
    built=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/release
}

need_mingw() {
    need_debian g{cc,++}-mingw-w64-x86-64-win32
}

need_wine() {
    need_mingw
    need_debian wine wine64
    export WINEPREFIX=$matrix/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b'
    export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
    local random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    if [ ! -f "$random" ]; then
        wineboot --init
        # Rust's standard library needs this one function, which Wine 8 lacks.
        [ -f "$random" ] || x86_64-w64-mingw32-gcc -shared -o "$random" -x c - -ladvapi32 <<'END'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
END
    fi
}
