# libndalloc_malloc.so, preloaded. `ffi/malloc/tests/programs` runs more programs, for longer.
need_debian sqlite3 systemd libseccomp2
source ffi/c/tests/common.sh
tests=$root/ffi/malloc/tests
library=$built/libndalloc_malloc.so
preloaded() { LD_PRELOAD=$library "$@"; }

echo "-- exports, and thread-local storage"
same exports "$(printf '%s\n' malloc calloc realloc reallocarray free cfree free_sized free_aligned_sized \
    aligned_alloc memalign posix_memalign valloc pvalloc malloc_usable_size malloc_trim \
    mallinfo mallinfo2 malloc_stats malloc_info ndalloc_host unshare setns \
    setuid setgid seteuid setegid setreuid setregid setresuid setresgid setgroups initgroups capset prctl | sort)" "$(exports "$library")"
tls=$(readelf --wide --segments "$library" | awk '$1 == "TLS" { print $6 }')
((tls > 0 && tls <= 256)) || fail "the TLS segment, which every thread carries, has $((tls)) bytes"
compile "$tests/tls_calls.c" -o tls_calls -rdynamic
# Where descriptors are the default, the library that shows that the count works would not make the call.
dialect=$([ "$(uname -m)" = aarch64 ] && echo trad || echo gnu)
compile -shared -fPIC -DSIZE='(16 << 20)' -mtls-dialect="$dialect" "$root/ffi/c/tests/tls.c" -o tls-big.so
preloaded ./tls_calls

echo "-- the same as glibc at the edges"
compile -Wno-alloc-size-larger-than "$tests/edges.c" -o edges
same "glibc's behaviour" "$(./edges)" "$(preloaded ./edges)"

echo "-- the family, threads, forks and one heap"
compile -shared -fPIC "$tests/deep.c" -o deep.so
compile -shared -fPIC "$tests/early.c" -o early.so
compile -fPIE -pie "$tests/family.c" -o family -ldl
compile "$tests/threads.c" -o threads -ldl
compile "$tests/forks.c" -o forks ./early.so -ldl
LIBRARY=$built/libndalloc.so preloaded ./family
# These run under systemd's usual filter, and so does `footprint` below.
filtered() { python3 "$tests/filtered.py" env LD_PRELOAD="$library" "$@"; }
filtered ./threads
same "a forbidden call" 159 "$(filtered python3 -c 'import ctypes; ctypes.CDLL(None).mincore(0, 0, 0)' 2>/dev/null || echo $?)"
filtered ./forks
compile "$tests/own_allocator.c" -o own_allocator -ldl
preloaded ./own_allocator
"$root/ffi/c/install" --prefix prefix --from "$built" >/dev/null
c++ -std=c++17 -O1 -fno-builtin "${warnings[@]}" -I"$root/ffi/c/tests" -Iprefix/include -c "$tests/linked.cpp"
c++ linked.o -o linked-shared -Lprefix/lib -lndalloc -Wl,-rpath,"$PWD/prefix/lib"
c++ linked.o -o linked-static prefix/lib/libndalloc.a -pthread -ldl
preloaded ./linked-shared
preloaded ./linked-static

echo "-- a guest that no program notices, as malloc and as the C library"
compile -shared -fPIC "$tests/registers.c" -o registers.so
compile -rdynamic "$tests/reentry.c" -o reentry -ldl -lgcc_s
preloaded ./reentry
NDALLOC_CHECK=1 preloaded ./reentry
CARELESS_WRAPPER=1 preloaded ./reentry
linked=(-DLINKED -Iprefix/include -Lprefix/lib -lndalloc -Wl,-rpath,"$PWD/prefix/lib")
compile "$root/ffi/c/tests/heaps.c" -o heaps "${linked[@]}"
preloaded ./heaps
compile "$tests/guests.c" -o guests "${linked[@]}"
preloaded ./guests
(cd "$root" && cargo build --quiet --release --workspace --exclude ndalloc-python --exclude ndalloc-profile --example guest)
same "a Rust program's heap" "one heap" "$(preloaded "$built/examples/guest")"
echo 'const char *ndalloc_host = "0.0.0+other";' | compile -shared -fPIC -x c - -o other-build.so
LD_PRELOAD=./other-build.so ./heaps 2>&1 >/dev/null | grep -c 'preloaded library is build 0.0.0+other' >/dev/null || fail "another build was joined"
for program in starting privileges first_call; do
    compile -DTHREAD_LOCAL_BYTES=1042000 "$tests/$program.c" -o "$program" -ldl
    compile -DTHREAD_LOCAL_BYTES=3000000 "$tests/$program.c" -o "$program-linked" -ldl "${linked[@]}"
done
as_malloc() { preloaded "./$1" "${@:2}"; }
as_library() { "./$1-linked" "${@:2}"; }
for run in as_malloc as_library; do
    $run starting
    NDALLOC_IDLE_MS=1h $run privileges
    NDALLOC_IDLE_MS=300 $run privileges rest
    same "a limit from the first call" refused "$(NDALLOC_LIMIT=32MiB $run first_call)"
    same "a misspelt variable" $'ndalloc: ignoring NDALLOC_LIMT: there is no such setting; the nearest is NDALLOC_LIMIT\ngiven' \
        "$(NDALLOC_LIMT=32MiB NDALLOC_INSTALL=1 $run first_call 2>&1)"
done
compile -fno-pie -no-pie "$tests/without_pie.c" -o without_pie
NDALLOC_IDLE_MS=100 preloaded ./without_pie
same "warnings from a host and its guest" 1 "$(NDALLOC_LIMT=1 NDALLOC_IDLE_MS=50 preloaded ./privileges-linked rest 2>&1 | grep -c ignoring)"
# It becomes setgid to a group that is not ours, which gives it no rights.
compile -DLINKED -Iprefix/include "$tests/first_call.c" -o first_call-setgid prefix/lib/libndalloc.a -ldl -lm
cp "$(command -v id)" id-setgid
if chgrp 65534 ./*-setgid 2>/dev/null && chmod g+s ./*-setgid && [ "$(./id-setgid -g)" != "$(id -g)" ]; then
    same "a setgid program" given "$(NDALLOC_LIMIT=32MiB NDALLOC_LIMT=1 ./first_call-setgid 2>&1)"
else
    echo "skipped: a setgid program"
fi
echo "-- as small as on glibc, and zeros whatever a purge does"
compile "$root/ffi/c/tests/footprint.c" -o footprint
compile "$tests/idle_purge.c" -o idle_purge -rdynamic
filtered ./footprint
preloaded ./idle_purge

echo "-- real programs give the same results"
"$tests/programs" --library "$library" git gcc sqlite python_quick

echo "-- the examples in docs/malloc.md"
check_examples docs/malloc.md
