"""PyTensor, Awkward Array, PyArrow and PyTorch, none of which needs code of ours."""

import gc
import importlib.util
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

    ndalloc.install()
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


def test_pyarrow_s_pool_is_ours_under_malloc_unless_another_is_chosen():
    source = """if True:
        import ndalloc, numpy as np, pyarrow as pa, pyarrow.compute as pc
        table = pa.table({"key": [n % 100 for n in range(10_000)], "one": [1] * 10_000})
        doubled = pc.multiply(table["one"], 2).chunk(0)
        totals = table.group_by("key").aggregate([("one", "sum")])["one_sum"].chunk(0)
        assert totals.to_pylist() == [100] * 100
        print(*(ndalloc.owns(np.frombuffer(each.buffers()[1])) for each in (doubled, totals)))
    """
    assert output(*RUN, "--malloc", "-c", source) == "True True"
    assert output(*RUN, "-c", source) == "False False"
    chosen = output(*RUN, "--malloc", "-c", source, ARROW_DEFAULT_MEMORY_POOL="mimalloc")
    assert chosen == "False False"


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="`tests/matrix torch` runs it")
def test_torch_shares_our_arrays_and_its_tensors_are_ours_under_malloc():
    source = """if True:
        import ndalloc, numpy as np, torch
        array = np.ones(1000)
        assert ndalloc.owns(array)
        for shared in torch.from_numpy(array), torch.from_dlpack(array):
            assert shared.data_ptr() == array.ctypes.data
        x = torch.ones(500, 500, requires_grad=True)
        (x @ x).sum().backward()
        assert (x.grad == 1000).all() and x.grad.data_ptr() % 64 == 0
        print(ndalloc.owns(x.grad.numpy()))
    """
    assert output(*RUN, "-c", source) == "False"
    assert output(*RUN, "--malloc", "-c", source) == "True"


def test_the_examples_in_the_manual_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/runtimes.md").read_text(), re.S)
    assert examples
    for example in examples:
        output(*PYTHON, write(tmp_path / "example.py", example))
