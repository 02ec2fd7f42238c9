"""PyTensor, Awkward Array, and sharing arrays with PyArrow, none of which needs code of ours."""

import gc
import re

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, RUN, output, write
from support import MIB, ROOT, address, isolated


@pytest.mark.parametrize("linker", ["cvm", "numba"])
def test_pytensor_computes_in_our_heap(tmp_path, linker):
    source = f"""
        import numpy as np, pytensor, pytensor.tensor as pt, ndalloc

        x = pt.dmatrix()
        graph = (x * 2 + 1).dimshuffle(1, 0).reshape((-1,)) * 3
        function = pytensor.function([x], graph, mode=pytensor.Mode({linker!r}, "fast_run"))
        data = np.arange(20_000.0).reshape(100, 200)
        result = function(data)
        assert (result == (data * 2 + 1).T.reshape(-1) * 3).all()
        print(ndalloc.owns(result), type(result.base).__name__ == "_MemInfo")
    """
    flags = f"base_compiledir={ROOT / 'target/pytensor'},blas__ldflags="
    printed = output(*RUN, write(tmp_path / "script.py", source), PYTENSOR_FLAGS=flags)
    assert printed == f"True {linker == 'numba'}"


@isolated()
def test_awkward_gives_identical_results_from_our_heap():
    import awkward as ak

    def compute():
        rng = np.random.default_rng(1)
        counts = rng.poisson(5, 20_000)
        x = ak.unflatten(rng.normal(size=counts.sum()), counts)
        builder = ak.ArrayBuilder()
        for number in range(100):
            builder.real(number)
        return [
            x * x + 2 * x,
            x[x > 0][:, :2],
            ak.num(x),
            ak.sum(x, axis=1),
            ak.sort(x),
            ak.combinations(x[:100], 2),
            ak.Array([[1.5, 2.5], [], [None, 3.5]]),
            ak.from_json('[{"a": [1, 2], "b": "text"}]'),
            builder.snapshot(),
        ]

    stock = compute()
    ndalloc.install()
    for theirs, ours in zip(stock, compute(), strict=True):
        assert (ours.type, ours.to_list()) == (theirs.type, theirs.to_list())
        for array, owned in (theirs, False), (ours, True):
            assert all(ndalloc.owns(data) == owned for data in ak.to_buffers(array)[2].values())


@isolated()
def test_pyarrow_shares_our_buffers_and_keeps_them_alive():
    import pyarrow as pa

    ndalloc.install("pandas")
    for make in np.ones, ndalloc.zeros:
        array = make(MIB)
        shared = pa.array(array)
        assert shared.buffers()[1].address == pa.py_buffer(array).address == address(array)
        assert ndalloc.owns(shared.to_numpy(zero_copy_only=True))
        array[-1] = 7
        del array
        gc.collect()
        assert ndalloc.stats().live_bytes >= 8 * MIB and shared[-1].as_py() == 7
        del shared
        assert ndalloc.stats().live_bytes < MIB


def test_the_examples_in_the_manual_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/runtimes.md").read_text(), re.S)
    assert examples
    for example in examples:
        output(*PYTHON, write(tmp_path / "example.py", example))
