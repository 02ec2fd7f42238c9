# The wheel with Numba, PyTensor, Awkward Array, PyArrow, pandas and Dask. `tests/matrix` has arrow-rs and PyTorch.
source ffi/python/tests/wheel.sh
build_wheel

# Apart from the other suites', since these libraries hold NumPy's version back.
venv=target/venv-runtimes
uv venv --quiet --allow-existing --no-project --python python $venv
uv pip install --quiet --python $venv --group runtimes --reinstall-package ndalloc "$wheel"
$venv/bin/pytest -q --numprocesses auto --maxprocesses 4 ffi/python/tests/runtimes \
    --ignore ffi/python/tests/runtimes/test_torch.py
