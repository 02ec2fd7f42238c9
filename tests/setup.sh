# What suites and benchmarks call to get their tools. Source it from the repository's root.

# Python packages are the newest that were out on this date, so that a later release cannot break the
# tests. `tests/matrix newest` tries today's; move the date when that passes.
export UV_EXCLUDE_NEWER=${UV_EXCLUDE_NEWER:-2027-01-01T00:00:00Z}

# alone NAME COMMAND...: suites run side by side, but must install one at a time.
alone() {
    mkdir -p target
    flock "target/$1.lock" "${@:2}"
}

# need_debian PACKAGE...: installs those that are missing.
need_debian() {
    local missing=() package sudo=
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -eq 0 ] && return
    if ! command -v apt-get >/dev/null; then
        echo "note: this needs what Debian calls ${missing[*]}" >&2
        return
    fi
    [ "$(id -u)" -eq 0 ] || sudo=sudo
    alone apt $sudo apt-get update -qq
    alone apt $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python ARGUMENT...: activates target/venv, and installs into it with `uv pip install`.
need_python() {
    alone venv sh -c '[ -x target/venv/bin/uv ] || { python3 -m venv target/venv && target/venv/bin/pip install --quiet uv==0.14.0; }'
    export VIRTUAL_ENV="$PWD/target/venv" PATH="$PWD/target/venv/bin:$PATH"
    uv pip install --quiet "$@"
}
