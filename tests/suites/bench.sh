# Guards the speed of `NdAlloc` by instruction count, which no load on the machine can change.
if [ "$(uname -m)" != x86_64 ]; then
    echo "skipped: the ceilings are for x86-64"
    exit 77
fi
benches/run instructions -w paths,holes
