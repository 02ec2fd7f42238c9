# Installing the project as a user would, outside the checkout. Source it after tests/setup.sh.
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

# A repository of the files as they are now, committed or not.
repository=$outside/repository
git init --quiet "$repository"
git --git-dir "$repository/.git" --work-tree . add --all
git -C "$repository" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
    commit --quiet --message snapshot

# use_from_rust SOURCE: builds and runs a program that depends on `ndalloc = { SOURCE }`.
use_from_rust() {
    echo "cargo: $1"
    local program
    program=$(mktemp -d -p "$outside")
    mkdir "$program/src"
    printf '[package]\nname = "user"\nedition = "2024"\n[dependencies]\nndalloc = { %s }\n' "$1" \
        >"$program/Cargo.toml"
    cat >"$program/src/main.rs" <<'END'
#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

fn main() {
    let words: Vec<String> = (0..100_000).map(|number| number.to_string()).collect();
    assert_eq!(words[99_999], "99999");
    assert!(ndalloc::stats().live_bytes > size_of_val(&words[..]));
}
END
    # The crate promises to need no C compiler.
    (cd "$program" && CC=false CXX=false cargo run --quiet)
}

# use_from_python REQUIREMENT: installs it with pip in a new environment, and runs a program on it.
use_from_python() {
    echo "pip: $1"
    uv venv --quiet --clear --no-project --python python "$outside/venv"
    uv pip install --quiet --python "$outside/venv/bin/python" pip numpy
    (
        cd "$outside"
        # A wheel needs no compiler.
        [[ $1 != *.whl ]] || PATH=$outside/venv/bin
        venv/bin/python -m pip install --quiet --disable-pip-version-check --no-cache-dir \
            --force-reinstall --no-deps "$1"
        venv/bin/python -I - <<'END'
import pathlib, sys
import numpy as np
import ndalloc

package = pathlib.Path(ndalloc.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").is_file() and (package / "_native.pyi").is_file()
for header in "ndalloc_python.h", "ndalloc.h", "ndalloc.hpp":
    assert "#include" in pathlib.Path(ndalloc.get_include(), header).read_text(), header
ndalloc.install()
array = np.arange(1_000_000) + ndalloc.zeros(1)
assert ndalloc.owns(array) and array.sum() == 499_999_500_000
END
        # This needs the start-up file and the malloc library.
        venv/bin/ndalloc run --malloc -c 'import numpy as np, ndalloc
assert ndalloc.owns(np.ones(1000)) and ndalloc.owns(np.frombuffer(bytes(8000)))'
    )
}
