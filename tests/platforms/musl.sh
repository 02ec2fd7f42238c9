# The Rust tests on musl, linked statically, and the C tests, linked both ways.
need_musl
need_debian libdlpack-dev
cargo test --no-fail-fast --package ndalloc --features $features --lib --tests
cargo run --quiet --manifest-path tests/override/Cargo.toml

echo "-- the C library"
build_for_musl
tests=$PWD/ffi/c/tests
rm -rf "$matrix/musl-c" && mkdir -p "$matrix/musl-c/include" && cp -r /usr/include/dlpack "$matrix/musl-c/include"
options=(-D_GNU_SOURCE -O1 -fno-builtin -Wall -Werror -I"$tests" -I"$PWD/ffi/c/include" -Iinclude)
cd "$matrix/musl-c"
for program in blocks settings buffers; do
    musl-gcc "${options[@]}" "$tests/$program.c" -o $program-shared -L"$built" -lndalloc -Wl,-rpath,"$built"
    "$matrix/bin/musl-cc" "${options[@]}" "$tests/$program.c" -o $program-static -static "$built/libndalloc.a" -lunwind
    ./$program-shared
    ./$program-static
done
