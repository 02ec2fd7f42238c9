"""PyTorch's CPU tensors. `tests/matrix torch` runs these, as PyTorch is too large for CI."""

import asyncio
import gc
import warnings

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, RUN, outcome, output, write
from profiles import about, held
from support import MIB, isolated
from sweep import heap, limit, run_sweep, ways

torch = pytest.importorskip("torch")

GRADIENT = """
import ndalloc, torch
x = torch.ones(500, 500, requires_grad=True)
(x @ x).sum().backward()
assert (x.grad == 1000).all() and x.grad.data_ptr() % 64 == 0
print(ndalloc.owns(x.grad), ndalloc.reach()["torch"].served)
"""


def test_it_is_reached_before_its_import_after_its_use_and_under_malloc():
    assert output(*RUN, "-c", GRADIENT) == output(*RUN, "--malloc", "-c", GRADIENT) == "True True"
    printed = output(*PYTHON, "-c", f"{GRADIENT}ndalloc.install(){GRADIENT}")
    assert printed == "False False\nTrue True"


@isolated(NDALLOC_CHECK="1")
def test_tensors_outlive_every_switch():
    tensors = []
    for switch in [int, ndalloc.install, ndalloc.uninstall] * 3:
        switch()
        for tensor in tensors[::2]:
            length = len(tensor)
            assert torch.equal(tensor.resize_(length + 99)[:length], torch.arange(length))
            torch.arange(length + 99, out=tensor)
        del tensors[::3]
        tensors += [torch.arange(length) for length in (0, 1, 999, MIB)]
        assert ndalloc.owns(tensors[-1]) == (switch is ndalloc.install)
    del tensor, tensors
    ndalloc.check()


@isolated()
def test_training_gives_identical_results():
    def train():
        torch.manual_seed(1)
        model = torch.nn.Sequential(
            torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Flatten()
        )
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            model(torch.randn(8, 3, 32, 32)).square().mean().backward()
            optimizer.step()
        return model[0].weight

    stock = train()
    ndalloc.install()
    assert torch.equal(ours := train(), stock) and ndalloc.owns(ours) and not ndalloc.owns(stock)


@isolated()
def test_owns_takes_views_and_other_kinds_of_tensor():
    ndalloc.install()
    warnings.simplefilter("ignore")
    array, dense = np.ones(1000), torch.eye(100)
    for shared in torch.from_numpy(array), torch.from_dlpack(array):
        assert shared.data_ptr() == array.ctypes.data and ndalloc.owns(shared)
    assert all(map(ndalloc.owns, [dense[5:].T, dense.to_sparse(), dense.to_sparse_csr()]))
    assert not any(map(ndalloc.owns, [torch.empty(0), torch.empty(9, device="meta")]))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_and_shared_memory(tmp_path, method):
    source = f"""
        import ndalloc, torch

        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 16

            def __getitem__(self, index):
                row = torch.full((100_000,), index)
                return row, ndalloc.owns(row)

        if __name__ == "__main__":
            shared = torch.arange(1000).share_memory_()
            assert shared.is_shared() and not ndalloc.owns(shared) and shared.sum() == 499_500
            options = dict(batch_size=4, num_workers=1, multiprocessing_context={method!r})
            rows, owned = map(torch.cat, zip(*torch.utils.data.DataLoader(Rows(), **options)))
            print(rows.sum().item(), owned.all().item())
    """
    assert output(*RUN, write(tmp_path / "script.py", source)) == "12000000 True"


def test_its_own_profiler_sees_our_blocks():
    source = """if True:
        import ndalloc, torch
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            tensor = torch.empty(250_000)
        print(ndalloc.owns(tensor), max(event.cpu_memory_usage for event in profile.key_averages()))
    """
    assert outcome(*RUN, "-c", source)[:2] == (0, "True 1000000\n")


@isolated()
def test_memray_can_start_and_stop_around_live_tensors():
    import memray

    ndalloc.install()
    before = torch.ones(MIB), b"x" * (8 * MIB)
    with memray.Tracker(destination=memray.FileDestination("/dev/null", overwrite=True)):
        during = torch.ones(MIB), b"x" * (8 * MIB)
        assert ndalloc.owns(before[0]) and ndalloc.owns(during[0])
        del before
    del during


def operations():
    torch.manual_seed(1)
    data, convolution = torch.randn(8, 3, 128, 128), torch.nn.Conv2d(3, 8, 3)
    operations = {
        "arithmetic": lambda: data * 2 + data,
        "sort": lambda: data.sort().values,
        "unique": data.unique,
        "product": lambda: data @ data,
        "cat": lambda: torch.cat([data] * 4),
        "gradient": lambda: torch.autograd.grad(convolution(data).sum(), convolution.weight)[0],
    }
    return operations, data.clone, torch.equal


@ways("limit", "heap", "budget")
def test_a_limit_damages_nothing(cap, on_thread, options):
    run_sweep(operations, cap, on_thread, options)


@isolated()
def test_a_new_tensor_is_refused_and_one_that_grows_stays_whole():
    ndalloc.install()
    for cap in limit, heap:
        with cap(20 * MIB):
            with pytest.raises(RuntimeError, match=r"can't allocate .* 400000000 bytes.*ndalloc"):
                torch.empty(10**8)
            tensor = torch.ones(4)
            with pytest.raises(MemoryError, match="ndalloc"):
                tensor.resize_(10 * MIB)
        assert tensor.untyped_storage().nbytes() >= 4 * len(tensor) and tensor[:4].sum() == 4
        del tensor


@isolated()
def test_garbage_is_collected_before_a_tensor_is_refused():
    ndalloc.install()
    gc.set_threshold(10**9)
    with limit(50 * MIB):
        for _ in range(12):
            cycle = [torch.ones(4 * MIB)]
            cycle.append(cycle)


@isolated()
def test_a_heap_takes_the_tensors_of_its_own_task_with_no_install():
    heaps = [ndalloc.Heap() for _ in range(3)]

    async def serve(heap):
        with ndalloc.scope(heap):
            await asyncio.sleep(0)
            return torch.ones(1000), await asyncio.to_thread(torch.ones, MIB)

    async def serve_all():
        return await asyncio.gather(*map(serve, heaps))

    pairs = asyncio.run(serve_all())
    owners = [[all(map(heap.owns, pair)) for heap in heaps] for pair in pairs]
    assert owners == np.eye(3).tolist() and not ndalloc.owns(torch.ones(1000))
    del pairs
    gc.collect()
    assert not any(heap.stats().live_bytes for heap in heaps)


@isolated()
def test_an_unknown_release_is_left_alone():
    torch.__version__ = "3.0.0+cpu"
    ndalloc.install()
    line = ndalloc.reach()["torch"]
    assert not (ndalloc.owns(torch.ones(1000)) or line.served) and "3.0.0+cpu" in line.reason
    with pytest.warns(RuntimeWarning, match="will not be in this ndalloc.Heap"), heap(MIB):
        pass


@isolated()
def test_a_build_without_the_expected_functions_is_left_alone():
    torch._C.__file__ = ndalloc._native.__file__
    ndalloc.install()
    assert not ndalloc.owns(torch.ones(1000)) and "this build" in ndalloc.reach()["torch"].reason


@isolated()
def test_a_profile_has_the_size_of_a_tensor_from_its_request():
    ndalloc.install()
    torch.ones(MIB)
    with ndalloc.profile() as p:
        _tensor = torch.ones(20 * MIB)
    assert held(p, "_tensor =") == about(80, 0)
