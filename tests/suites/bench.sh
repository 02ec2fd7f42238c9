# Guards the speed of `NdAlloc` by instruction count, which no load on the machine can change.
if [ "$(uname -m)" != x86_64 ]; then
    echo "the ceilings are for x86-64"
    exit 77
fi
need_debian valgrind
built=${CARGO_TARGET_DIR:-benches/compare/target}
cargo build --quiet --release --manifest-path benches/compare/Cargo.toml --target-dir $built -p instructions

blocks=100000
failed=0

# per_block PATH [HELD]
per_block() {
    NDALLOC_IDLE_MS=never valgrind --quiet --tool=callgrind --toggle-collect='*::counted' \
        --callgrind-out-file=$built/callgrind.out $built/release/instructions "$1" $blocks "${@:2}"
    echo $(($(sed -n 's/^totals: //p' $built/callgrind.out) / blocks))
}

# Each ceiling is for allocating and freeing one block, the loop included. It leaves room for
# another compiler's choices, and in `zeroed` for another `memset`, but not for a call or a lock.
for path_and_ceiling in pair:29 mixed:46 aligned:29 batch:39 zeroed:46; do
    IFS=: read -r path ceiling <<<"$path_and_ceiling"
    count=$(per_block "$path")
    echo "$path: $count instructions, of at most $ceiling"
    # None at all means that callgrind did not find the function to count.
    ((0 < count && count <= ceiling)) || failed=1
done

# Ten times the blocks and holes must cost under twice as much for each call.
for path in small-holes large-holes; do
    few=$(per_block $path 3000)
    many=$(per_block $path 30000)
    echo "$path: $few instructions among 3,000 blocks, and $many among 30,000"
    ((0 < many && many < 2 * few)) || failed=1
done
exit $failed
