# What the C and malloc suites share. Source it from the repository's root; it builds the libraries and
# moves to a scratch directory outside the checkout.

root=$PWD
built=$(realpath -m "${CARGO_TARGET_DIR:-target}/release")
cargo build --quiet --release --workspace --exclude ndalloc-python --exclude ndalloc-profile
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

warnings=(-Wall -Wextra -Wpedantic -Wshadow -Werror)
# Without -fno-builtin the compiler removes allocations, and assumes their results.
compile() { cc -std=c99 -D_GNU_SOURCE -O1 -g -fno-builtin -pthread "${warnings[@]}" -I"$root/ffi/c/tests" "$@"; }

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# same WHAT EXPECTED ACTUAL
same() {
    [ -n "$2" ] || fail "$1: nothing to compare with"
    diff -u --label expected --label actual <(echo "$2") <(echo "$3") || fail "$1"
}

exports() { nm --dynamic --defined-only --format=just-symbols "$1" | sort; }

# check_examples PAGE: saves each code block that follows a line ending in `NAME`: as the file NAME, runs
# the other sh blocks as one script, and looks in its output for what each "# prints:" comment promises.
check_examples() (
    cd "$(mktemp -d -p .)"
    awk '/^```/ { inside = !inside; shell = $0 == "```sh"; if (!inside) file = ""; next }
         inside { if (file) print > file; else if (shell) print; next }
         NF { file = match($0, /`[A-Za-z_]+\.[a-z]+`:$/) ? substr($0, RSTART + 1, RLENGTH - 3) : "" }' \
        "$root/$1" | sed 's|^ffi/c/install|"$root/ffi/c/install" --from "$built"|' >page.sh
    HOME=$PWD root=$root built=$built bash -euo pipefail page.sh >page.log
    promised=$(sed -n 's/.*# prints: //p' page.sh)
    same "output of the examples in $1" "$promised" "$(grep -xF "$promised" page.log)"
)
