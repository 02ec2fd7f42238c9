"""Budgets: what they count, whom they stop, and the pytest marker."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import io
import json
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, RUN, outcome, output, write
from support import MIB, has_arenas, isolated, not_on_windows, only_with_glibc
from sweep import run_sweep
from test_limit import Cycle, numpy_operations, on_each_thread

near = functools.partial(pytest.approx, abs=MIB, rel=0.05)


def mebibytes(count):
    return np.ones(count * MIB, np.uint8)


@isolated()
def test_with_no_size_it_measures_and_a_free_anywhere_credits_it():
    with ndalloc.budget() as budget:
        kept = [mebibytes(10), *(np.ones(100) for _ in range(10_000))]
        mebibytes(30)
    mebibytes(50)
    assert budget.limit is None and ndalloc.is_installed()
    held = 10 * MIB + 10_000 * 800
    assert held - MIB < budget.live_bytes < held + 3 * MIB
    assert budget.peak_bytes == near(budget.live_bytes + 30 * MIB)
    assert budget.peak_bytes - MIB < budget.allocated_bytes < budget.peak_bytes + 3 * MIB
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kept.clear).result()
    assert budget.live_bytes < 3 * MIB


@isolated()
def test_the_error_names_the_budget_and_the_block_can_go_on():
    with ndalloc.budget("20MiB", "tenant-7") as budget:
        kept = mebibytes(15)
        with pytest.raises(ndalloc.OverBudget, match=r'"tenant-7" of 20.0 MiB') as caught:
            kept + 1
        assert mebibytes(2).all() and kept.all()
    assert budget.peak_bytes < 20 * MIB and "tenant-7" in repr(budget)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), MemoryError)


@has_arenas
@isolated()
def test_python_s_own_objects_are_counted_and_stopped():
    text = json.dumps([{"number": number} for number in range(300_000)])
    rows = []
    greedy = [
        lambda: [rows.append({"a": number}) for number in range(10**7)],
        lambda: [rows.append(bytes(1000)) for _ in range(10**6)],
        lambda: json.loads(text),
        lambda: b"x" * (1 << 36),
    ]

    def job():
        for work in greedy:
            rows.clear()
            with pytest.raises(ndalloc.OverBudget), ndalloc.budget("10MiB") as budget:
                work()
            assert budget.peak_bytes < 100 * MIB
        # No call follows the operator, so only the block's end can raise.
        size = 6 * MIB
        with pytest.raises(ndalloc.OverBudget), ndalloc.budget("10MiB"):
            _pair = b"x" * size, b"y" * size
        assert len(b"x" * (3 * size)) == 3 * size

    on_each_thread(job)


@isolated()
def test_garbage_does_not_count_against_it():
    gc.set_threshold(10**9)
    for make in mebibytes, lambda count: b"x" * (count * MIB):
        with ndalloc.budget("30MiB"):
            for _ in range(10):
                Cycle(make(8))


def test_it_damages_nothing():
    run_sweep(numpy_operations, "budget", False, [])


@isolated()
def test_budgets_nest():
    with ndalloc.budget("20MiB", "outer") as outer:
        with ndalloc.budget("50MiB", "inner") as inner:
            _kept = mebibytes(15)
            with pytest.raises(ndalloc.OverBudget, match="outer"):
                mebibytes(15)
        _more = mebibytes(3)
    assert (inner.live_bytes, outer.live_bytes) == near((15 * MIB, 18 * MIB))


@isolated()
def test_only_the_greedy_task_fails_and_threads_follow_the_context():
    @ndalloc.budget("20MiB")
    async def request(count):
        kept = []
        for _ in range(3):
            kept += [await asyncio.to_thread(mebibytes, count), b"x" * (count * MIB)]
            await asyncio.sleep(0)
        return count

    async def serve():
        return await asyncio.gather(*map(request, [2, 8, 2, 1]), return_exceptions=True)

    def job():
        first, greedy, *others = asyncio.run(serve())
        assert [first, *others] == [2, 2, 1]
        assert isinstance(greedy, ndalloc.OverBudget) and "request" in str(greedy)

    on_each_thread(job)


@isolated()
def test_it_is_found_among_many_variables_and_ends_for_every_copy_of_the_context():
    for number in range(200):
        contextvars.ContextVar(str(number)).set(number)
    with ndalloc.budget("5MiB"):
        copy = contextvars.copy_context()
        with pytest.raises(ndalloc.OverBudget):
            copy.run(mebibytes, 10)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(contextvars.Context().run, mebibytes, 10).result().all()
    assert copy.run(mebibytes, 10).all()


@isolated()
def test_threads_can_share_one():
    tenant, both_hold = ndalloc.budget("25MiB"), threading.Barrier(2)

    def request(_):
        with tenant:
            _kept = mebibytes(10)
            both_hold.wait()
            with pytest.raises(ndalloc.OverBudget):
                mebibytes(10)
            both_hold.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(request, range(2)))
    assert tenant.peak_bytes == near(20 * MIB)


@isolated()
def test_a_generator_s_block_ends_only_itself():
    tenant = ndalloc.budget("5MiB")

    def stream():
        with tenant:
            yield

    rows, first = stream(), contextvars.Context()
    first.run(next, rows)
    with tenant:
        rows.close()
        with pytest.raises(ndalloc.OverBudget):
            mebibytes(10)
    assert first.run(mebibytes, 10).all()
    with pytest.raises(TypeError, match="generator"):
        tenant(stream)


@only_with_glibc
def test_it_covers_malloc_under_malloc():
    source = """if True:
        import ctypes, ndalloc
        malloc, blocks = ctypes.CDLL(None).malloc, []
        malloc.restype = ctypes.c_void_p
        try:
            with ndalloc.budget("20MiB") as budget:
                while True:
                    blocks.append(malloc(3000))
        except ndalloc.OverBudget:
            print(all(blocks), 18 < len(blocks) * 3000 / 2**20 < 26)
    """
    assert output(*RUN, "--malloc", "-c", source) == "True True"


def test_the_marker_fails_a_test_that_passes_its_budget_and_names_the_line(tmp_path):
    source = """
        import numpy as np, pytest

        @pytest.mark.memory_budget("24MiB")
        @pytest.mark.parametrize("size", [10, 40])
        def test_it(size):
            small = np.ones(1000)
            large = np.ones(size << 20, "u1")
    """
    write(tmp_path / "test_it.py", source)
    status, printed, _ = outcome(*PYTHON, "-m", "pytest", "--strict-markers", cwd=tmp_path)
    assert status == 1 and "1 failed, 1 passed" in printed and "test_it[40]" in printed
    assert "over its budget of 24.0 MiB" in printed and "test_it.py:8" in printed


@isolated()
def test_a_buffer_that_grows_past_the_cap_keeps_its_contents():
    with ndalloc.budget():
        log, text = io.BytesIO(), "a" * (20 * MIB)
    for _ in range(20):
        log.write(bytes(MIB))
    with contextlib.suppress(ndalloc.OverBudget), ndalloc.budget("10MiB"):
        log.getvalue()
    with contextlib.suppress(ndalloc.OverBudget), ndalloc.budget("10MiB"):
        text += "b" * 100_000
    assert len(log.getvalue()) == 20 * MIB <= len(text)


@has_arenas
@isolated()
def test_a_buffer_that_begins_empty_is_counted():
    with ndalloc.budget() as budget:
        text = io.StringIO("a")
        text.write("a" * (5 * MIB))
    assert budget.live_bytes >= 20 * MIB


@has_arenas
@isolated()
def test_an_error_that_was_swallowed_comes_again_at_the_end():
    size = 8 * MIB
    with pytest.raises(ndalloc.OverBudget), ndalloc.budget("10MiB"):
        kept = []
        with contextlib.suppress(MemoryError):
            kept.extend(map(bytes, [size, size]))
            time.sleep(0.01)


@isolated()
def test_a_thread_gets_one_error_and_none_after_its_block():
    def request(array, size):
        with contextlib.suppress(ndalloc.OverBudget), ndalloc.budget("10MiB"):
            _kept = b"x" * size, b"y" * size
            array *= 1.5
        for _ in range(10):
            time.sleep(0.001)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(request, np.ones(2 * MIB), 6 * MIB).result()


@not_on_windows
@isolated("-W", "ignore")
def test_a_forked_child_leaves_the_budget_behind():
    with ndalloc.budget("10MiB"):
        if not (child := os.fork()):
            os._exit(len(mebibytes(50)) != 50 * MIB)
    assert os.waitpid(child, 0)[1] == 0
