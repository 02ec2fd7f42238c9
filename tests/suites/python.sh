# The Python package, installed from its wheel: our tests, a part of NumPy's, and then the same wheel
# on the oldest and on a recent CPython and NumPy.
need_debian chromium chromium-driver golang-go
source ffi/python/tests/wheel.sh
build_wheel
need_python --group test --reinstall-package ndalloc "$wheel"

# also_on PYTHON NUMPY: the tests that depend on those versions. uv finds or fetches the interpreter.
also_on() {
    local venv=target/venv-$1
    uv venv --quiet --clear --no-project --python "$1" "$venv"
    uv pip install --quiet --python "$venv/bin/python" pytest "$2" "$wheel"
    "$venv/bin/pytest" -q -p no:cacheprovider \
        ffi/python/tests/test_{install,handler,constructors,from_scalar,small,small_differential,preloaded,profile,reach}.py \
        ffi/python/tests/test_memory.py::test_fork_does_not_warn_of_the_helper_thread
}

other_versions() {
    if command -v pyenv >/dev/null; then
        PYENV_VERSION=$(pyenv versions --bare | paste -sd:)
        export PYENV_VERSION
    fi
    also_on 3.10 'numpy==1.26.*'
    also_on 3.13 'numpy==2.6.*'
    python ffi/python/tests/numpy_suite.py --quick
}

other_versions >target/python-versions.log 2>&1 &
others=$!
status=0
pytest -q ffi/python/tests || status=$?
wait "$others" || status=$?
cat target/python-versions.log
exit "$status"
