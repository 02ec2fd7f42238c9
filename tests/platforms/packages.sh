# What would be published: the crate, the sdist and every wheel.
source tests/installing.sh
rm -rf target/dist
ffi/python/package
dist=$PWD/target/dist
need_python auditwheel

echo "-- each wheel is for the system that its name says"
for tag in manylinux_2_17_x86_64 manylinux_2_17_aarch64; do
    # The tag must hold for the malloc library too, and nothing may need to be bundled.
    auditwheel show "$dist"/*$tag*.whl | tr -s '\n ' ' ' | grep -o "consistent with the following platform tag: \"$tag\""
done
need_debian file unzip
while read -r tag kind; do
    unzip -p "$dist"/*-abi3-$tag.whl 'ndalloc/_native*.[sp][oy]*' -x '*.pyi' >"$outside/module"
    file "$outside/module" | grep "$kind"
done <<'END'
macosx*_arm64 Mach-O 64-bit arm64
macosx*_x86_64 Mach-O 64-bit x86_64
musllinux*_x86_64 ELF 64-bit LSB shared object
win_amd64 PE32+ executable (DLL)
END

use_from_python "$dist"/*manylinux*x86_64.whl
use_from_python "git+file://$repository"
# An sdist's files look old, so the last build of ours would be taken for theirs.
cargo clean --quiet --release --package ndalloc --package ndalloc-abi
use_from_python "$dist"/*.tar.gz

echo "-- the crate, and its pages as docs.rs would build them"
cargo package --quiet --allow-dirty --package ndalloc
RUSTDOCFLAGS=-Dwarnings cargo doc --quiet --no-deps --package ndalloc --features allocator-api2,arrow,half,ndarray,track

echo "-- the workflow"
need_conda actionlint actionlint shellcheck
PATH=$matrix/actionlint/bin:$PATH actionlint
