# What suites and benchmarks call to get their tools. Source it from the repository's root.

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
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python ARGUMENT...: activates target/venv, and installs into it with `uv pip install`.
need_python() {
    if [ ! -x target/venv/bin/uv ]; then
        python3 -m venv target/venv
        target/venv/bin/pip install --quiet uv
    fi
    export VIRTUAL_ENV="$PWD/target/venv" PATH="$PWD/target/venv/bin:$PATH"
    uv pip install --quiet "$@"
}
