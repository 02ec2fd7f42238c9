# Guards the fast paths of `NdAlloc` by instruction count, which no load on the machine can change.
if [ "$(uname -m)" != x86_64 ]; then
    echo "skipped: the ceilings are for x86-64"
    exit
fi
need_debian valgrind
built=benches/compare/target
cargo build --quiet --release --manifest-path benches/compare/Cargo.toml --target-dir $built -p instructions

blocks=100000
failed=0
# Each ceiling is for allocating and freeing one block, the loop included. It leaves room for
# another compiler's choices, and in `zeroed` for another `memset`, but not for a call or a lock.
for path_and_ceiling in pair:29 mixed:46 aligned:29 batch:39 zeroed:46; do
    IFS=: read -r path ceiling <<<"$path_and_ceiling"
    valgrind --quiet --tool=callgrind --toggle-collect='*::counted' \
        --callgrind-out-file=$built/callgrind.out $built/release/instructions "$path" $blocks
    count=$(($(sed -n 's/^totals: //p' $built/callgrind.out) / blocks))
    echo "$path: $count instructions, of at most $ceiling"
    # None at all means that callgrind did not find the function to count.
    ((0 < count && count <= ceiling)) || failed=1
done
exit $failed
