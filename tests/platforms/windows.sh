# The Rust and C tests, built for Windows with MinGW and run under Wine.
need_cross_rust
need_wine
need_debian libdlpack-dev
export CARGO_BUILD_TARGET=x86_64-pc-windows-gnu

echo "-- the Rust tests"
cargo test --no-fail-fast --package ndalloc --features $features --lib --tests </dev/null

echo "-- the C library"
cargo build --quiet --profile test --package ndalloc-c
built=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/debug tests=$PWD/ffi/c/tests
options=(-O1 -fno-builtin -Wall -Wextra -Werror -D__USE_MINGW_ANSI_STDIO -I"$tests" -I"$PWD/ffi/c/include" -Iinclude)
shared=(ndalloc.dll -static -pthread)
static=("$built/libndalloc.a" -static -pthread -lntdll -lsynchronization -lws2_32 -luserenv -ldbghelp)
rm -rf "$matrix/windows-c" && mkdir -p "$matrix/windows-c/include" && cd "$matrix/windows-c"
cp "$built/ndalloc.dll" . && cp -r /usr/include/dlpack include
x86_64-w64-mingw32-gcc "${options[@]}" -DLIBRARY -shared "$tests/exiting.c" -o destructor.dll "${shared[@]}"
for program in blocks settings buffers exiting; do
    x86_64-w64-mingw32-gcc "${options[@]}" "$tests/$program.c" -o $program.exe destructor.dll "${shared[@]}"
    wine $program.exe </dev/null
done
x86_64-w64-mingw32-gcc "${options[@]}" "$tests/settings.c" -o settings-static.exe "${static[@]}"
x86_64-w64-mingw32-g++ "${options[@]}" "$tests/containers.cpp" -o containers.exe "${shared[@]}"
wine settings-static.exe </dev/null
wine containers.exe </dev/null
