# Tracking: the built code, the pprof tool, and the C side. The rust suite runs the rest of tests/track.
need_debian golang-go

echo "-- pprof opens a profile of Rust"
cargo test --quiet --workspace --exclude ndalloc-python --exclude ndalloc-profile --all-features --test track -- --ignored

echo "-- compiled in and unused, it adds no branch to any call"
benches/run instructions -w entry-points
probes=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
out=$probes/probe-out in=$probes/probe-in
source ffi/c/tests/common.sh

echo "-- compiled out, it leaves no trace"
for trace in 'ndalloc::track' '(entry|process)::.*(sampling|CHECKED)' '^backtrace::' NDALLOC_CHECK 'write after free'; do
    count() { { nm --demangle --format=just-symbols "$1" && strings "$1" | grep -v '^_[ZR]'; } | grep -cE "$trace" || true; }
    (($(count "$in") > 0)) || fail "'$trace' is no sign of tracking"
    (($(count "$out") == 0)) || fail "'$trace' is there without the feature"
done

echo "-- hooks and the profile in C"
tests=$root/ffi/c/tests
preload=$built/libndalloc_malloc.so
"$root/ffi/c/install" --prefix prefix --from "$built" >/dev/null
shared=(-Iprefix/include -Lprefix/lib -lndalloc -Wl,-rpath,"$PWD/prefix/lib")
static=(-Iprefix/include prefix/lib/libndalloc.a -ldl -lm)
compile "$tests/track.c" -o track-shared "${shared[@]}"
compile "$tests/track.c" -o track-static "${static[@]}"
# The functions that hold, or allocated, about 16 MB themselves.
top() { go tool pprof -top -unit=B "$@" | awk '$1 + 0 > 14.7e6 && $1 + 0 < 17.3e6 { print $6 }' | sort | xargs; }
for program in ./track-shared ./track-static "env LD_PRELOAD=$preload ./track-shared"; do
    rm -f ./*.pb.gz
    $program
    same "live in saved.pb.gz" keeps_memory "$(top saved.pb.gz)"
    same "allocated in bytes.pb.gz" "keeps_memory makes_temporaries" "$(top -alloc_space bytes.pb.gz)"
done

echo "-- NDALLOC_PROFILE"
for program in profiled budgets; do
    c++ -std=c++11 -O1 -fno-builtin -pthread "${warnings[@]}" "$tests/$program.cpp" -o $program "${shared[@]}"
done
profiled() { NDALLOC_PROFILE=$1 NDALLOC_PROFILE_INTERVAL=${interval:-2KiB} LD_PRELOAD=$preload ./profiled "${@:2}"; }
holders="by_a_heap by_malloc by_new by_realloc by_the_library"
profiled exit.pb.gz
same "live at exit" "$holders" "$(top exit.pb.gz)"
profiled /dev/stdout | cat >piped.pb.gz
same "live in a pipe" "$holders" "$(top piped.pb.gz)"
interval=1TiB profiled no/such/file 2>report
grep -q 'ignoring NDALLOC_PROFILE_INTERVAL' report && grep -q 'cannot save .*/no/such/file' report || fail "$(<report)"
# Neither process runs exit handlers, so only the saves while they wait can have these.
each_running() { for file in running.*.pb.gz; do top "$file" 2>/dev/null; done | sort; }
both="${holders/by_the/by_the_child by_the}"$'\n'$holders
for _ in {1..200}; do [ "$(each_running)" != "$both" ] || break; sleep 0.3; done | profiled 'running.{pid}.pb.gz' wait
same "live while it runs" "$both" "$(each_running)"

echo "-- budgets in C and C++"
./budgets
LD_PRELOAD=$preload ./budgets

echo "-- checked mode in C"
compile "$tests/checked.c" -o checked-shared "${shared[@]}"
compile "$tests/checked.c" -o checked-static "${static[@]}"
compile "$tests/checked.c" -o checked-plain -DPLAIN -Wno-use-after-free -Wno-free-nonheap-object
line=$(grep -n 'ndalloc_malloc(size)' "$tests/checked.c" | cut -d: -f1)
ulimit -c 0
for program in ./checked-{shared,static} "LD_PRELOAD=$preload ./checked-"{shared,plain}; do
    env NDALLOC_CHECK=1 $program none
    while read -r fault expected; do
        status=$(env NDALLOC_CHECK=1 $program "$fault" 2>report || echo $?)
        [ "$status" = 134 ] && head -1 report | grep -q "^ndalloc: $expected" || fail "$program $fault: $(<report)"
        [ "$fault" = interior-free ] || grep -A2 'allocated at:' report | grep -q "checked.c:$line in maker" ||
            fail "$program $fault: $(<report)"
    done <<'FAULTS'
overrun overrun: the block of 100 bytes .* offset 100$
overrun-never-freed overrun: the block of 100 bytes .* offset 107$
write-after-free write after free: the block of 100 bytes .* offset 3$
double-free double free: the block of 100 bytes
realloc-after-free double free: the block of 100 bytes
interior-free invalid or double free
FAULTS
done
same "Python, with every malloc checked" 499500 "$(NDALLOC_CHECK=1 LD_PRELOAD=$preload "$(python3 -c 'import sys; print(sys.executable)')" -c '
import concurrent.futures, json
print(sum(concurrent.futures.ThreadPoolExecutor().map(json.loads, map(str, range(1000)))))')"

echo "-- the examples in the manual"
check_examples docs/services.md
check_examples docs/tracking.md
