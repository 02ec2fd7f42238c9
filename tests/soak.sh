# The preloaded library under everything that could make it hang, on this machine's glibc and on 2.41.
# This is a part of tests/matrix. SOAK_SECONDS sets how long each run lasts.
seconds=${SOAK_SECONDS:-60}

# Debian 13's glibc, from the mirror that this machine uses. It is unpacked, and never installed.
newer=$matrix/glibc-trixie
if [ ! -d "$newer/usr" ]; then
    mkdir -p "$newer/lists/partial"
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$newer/sources.list"
    apart=(-qq -o "Dir::Etc::SourceList=$newer/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$newer/lists"
        -o "Dir::Cache=$newer/cache" -o Dir::State::Status=/dev/null -o APT::Sandbox::User="$(id -un)")
    apt-get "${apart[@]}" update
    (cd "$newer" && apt-get "${apart[@]}" download libc6 libgcc-s1 && for file in ./*.deb; do dpkg-deb --extract "$file" .; done)
fi
libraries=$newer/usr/lib/x86_64-linux-gnu

source ffi/c/tests/common.sh
tests=$root/ffi/malloc/tests
preloaded() { LD_PRELOAD=$built/libndalloc_malloc.so "$@"; }
compile -shared -fPIC -DSIZE=4096 "$root/ffi/c/tests/tls.c" -o tls-small.so
compile -shared -fPIC -DSIZE='(16 << 20)' "$root/ffi/c/tests/tls.c" -o tls-big.so
for library in deep early registers; do
    compile -shared -fPIC "$tests/$library.c" -o $library.so
done

# soak LINKER-OPTION...
soak() {
    compile "$tests/soak.c" -o soak -ldl -lgcc_s "$@"
    NDALLOC_IDLE_MS=5 preloaded ./soak "$seconds"
    NDALLOC_CHECK=1 preloaded ./soak $((seconds / 4 + 1))
}
soak
on_newer=(-Wl,--dynamic-linker="$libraries/ld-linux-x86-64.so.2",--disable-new-dtags,-rpath,"$libraries")
soak "${on_newer[@]}" | tee log
grep -qE '^glibc 2\.(4[1-9]|[5-9][0-9]):' log || fail "the newer glibc was not the one that ran"

echo "-- the malloc suite's tests of threads and forks, on the newer glibc"
compile "$tests/forks.c" -o forks ./early.so "${on_newer[@]}"
for program in threads starting privileges reentry; do
    compile -rdynamic -DTHREAD_LOCAL_BYTES=1042000 "$tests/$program.c" -o $program -lgcc_s "${on_newer[@]}"
done
for program in forks threads starting reentry; do
    preloaded ./$program
done
NDALLOC_CHECK=1 preloaded ./reentry
NDALLOC_IDLE_MS=1h preloaded ./privileges
preloaded ./privileges rest
