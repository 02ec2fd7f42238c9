# The C library as Cargo builds it and as ffi/c/install installs it. The types in the headers are held to
# Rust's by ffi/abi/tests/header.rs, in the rust suite.
need_debian cmake pkg-config libsqlite3-dev liblua5.4-dev libdlpack-dev
source ffi/c/tests/common.sh
tests=$root/ffi/c/tests

# Staged and then moved into place, as a package would be.
prefix="$scratch/a prefix"
lib=$prefix/lib/arch
DESTDIR=$scratch/staged "$root/ffi/c/install" --prefix="$prefix" --libdir lib/arch --from "$built"
mv "$scratch/staged$prefix" "$prefix"
export PKG_CONFIG_PATH=$lib/pkgconfig
eval "cflags=($(pkg-config --cflags ndalloc))"
eval "shared=($(pkg-config --libs ndalloc) -Wl,-rpath,\"\$lib\")"
eval "static=($(pkg-config --libs --static ndalloc | sed s/-lndalloc/-l:libndalloc.a/))"

echo "-- each header compiles alone, without warnings"
strict=("${warnings[@]}" -Wconversion -Wcast-qual -Wundef -fsyntax-only)
for header in "$prefix"/include/*.h; do
    for standard in c99 c2x; do cc -std=$standard -Wstrict-prototypes "${strict[@]}" -x c "$header"; done
done
for header in "$prefix"/include/*; do
    for options in -std=c++11 "-std=c++20 -fno-exceptions"; do
        c++ $options -Wold-style-cast "${strict[@]}" -x c++ "$header"
    done
done

echo "-- the libraries export what the headers declare, and nothing else"
printf '#include "%s"\n' "$prefix"/include/*.h | cc -fsyntax-only -aux-info declarations -x c -
declared=$(sed -n 's/.*\*\/ extern [^(]*\b\(ndalloc_[a-z0-9_]*\) (.*/\1/p' declarations | sort)
same "exports of Cargo's libndalloc.so" "$declared" "$(exports "$built/libndalloc.so")"
same "exports of the installed libndalloc.so" "$declared" "$(exports "$lib/libndalloc.so")"
same "exports of the installed libndalloc.a" "$declared" \
    "$(nm --extern-only --defined-only --format=just-symbols "$lib/libndalloc.a" | sort)"
same soname libndalloc.so.1 "$(objdump -p "$lib/libndalloc.so" | awk '$1 == "SONAME" { print $2 }')"

echo "-- programs, linked both ways"
for program in blocks settings heaps buffers real; do
    compile "${cflags[@]}" $(pkg-config --cflags lua5.4) -c "$tests/$program.c"
done
c++ -std=c++11 -fsyntax-only "${warnings[@]}" "${cflags[@]}" "$tests/containers.cpp"
c++ -std=c++17 -O1 "${warnings[@]}" "${cflags[@]}" -c "$tests/containers.cpp"
for program in blocks settings heaps buffers real containers; do
    c++ $program.o -o $program-shared "${shared[@]}" -Wl,--as-needed $(pkg-config --libs sqlite3 lua5.4)
    c++ $program.o -o $program-static "${static[@]}" -Wl,--as-needed $(pkg-config --libs sqlite3 lua5.4)
    ./$program-shared
    ./$program-static
done
cc -static blocks.o -o blocks-without-a-loader "${static[@]}" 2>link.log || fail "$(<link.log)"
./blocks-without-a-loader
cc blocks.o -o blocks-cargo-shared -L"$built" -lndalloc -Wl,-rpath,"$built"
cc blocks.o -o blocks-cargo-static "$built/libndalloc.a" -pthread -ldl -lm
./blocks-cargo-shared
./blocks-cargo-static
compile "${cflags[@]}" -DLINKED "$tests/footprint.c" -o footprint "${shared[@]}"
./footprint

echo "-- the archive links beside another Rust library"
rustc --crate-type staticlib -O -Clto "$tests/neighbour.rs"
compile "${cflags[@]}" "$tests/neighbour.c" -o neighbour -Wl,--whole-archive "$lib/libndalloc.a" \
    -Wl,--no-whole-archive libneighbour.a -ldl -lm
./neighbour 2>panic.log || fail "$(<panic.log)"

echo "-- dlopen"
for size in 1 2 4 8 16 32 64 128 256 512 1024 2048 4096; do
    compile -shared -fPIC -ftls-model=initial-exec -DSIZE=$size "$tests/tls.c" -o tls-$size.so
done
cp tls-1.so tls-probe.so
compile "${cflags[@]}" "$tests/loading.c" -o loading -ldl
LIBRARY=$built/libndalloc.so ./loading
LIBRARY=$lib/libndalloc.so.1 ./loading
cc -shared -Wl,-u,ndalloc_malloc "${static[@]}" -o plugin.so
LIBRARY=./plugin.so ./loading
compile "${cflags[@]}" "$root/ffi/c/examples/runtime.c" -o runtime -ldl
same "the example runtime" "m + [0, 1, 2] = 0 2 4 3 5 7
m[-1, ::-1] = 5 4 3
m.T.ravel() + 10 = 10 13 11 14 12 15
handler holds 96 bytes
handler ends with 0 bytes
heap ends with 0 bytes" "$(LD_LIBRARY_PATH=$lib ./runtime)"

echo "-- under the sanitizers; \`tests/matrix tools\` has the rest"
# An older sanitizer cannot start under every randomised layout, and a container may forbid switching that off.
steady=(setarch --addr-no-randomize)
"${steady[@]}" true 2>/dev/null || steady=()
for sanitizer in address thread; do
    cc -g -pthread -fsanitize=$sanitizer "${cflags[@]}" "$root/tests/tools/sound.c" -o sound "${shared[@]}"
    "${steady[@]}" ./sound
    cc -g -pthread -fsanitize=$sanitizer -DBUFFERS "${cflags[@]}" "$root/tests/tools/runtime.c" -o bugs "${shared[@]}"
    "${steady[@]}" ./bugs write_after_free 3 2>report || true
    grep -q heap-use-after-free report && grep -q 'drop .*runtime.c' report || fail "$sanitizer: $(<report)"
done

echo "-- the examples in the README and in docs/c.md, by pkg-config and CMake"
check_examples README.md
check_examples docs/c.md
