"""Separate heaps, and the figures for each thread and each size."""

import asyncio
import contextvars
import gc
import itertools
import mmap
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ndalloc
import numpy as np
import pytest
from support import MIB, ROOT, SPARE, address, isolated, multiarray, run_python

PRELOADED = {"LD_PRELOAD": str(Path(ndalloc.__file__).with_name("libndalloc_malloc.so"))}


def test_a_full_heap_refuses_and_hurts_no_other(installed):
    full, other = ndalloc.Heap(limit="1MiB"), ndalloc.Heap(MIB)
    with ndalloc.scope(full):
        kept = np.ones(100_000)
        with pytest.raises(MemoryError):
            kept + 1
        with pytest.raises(MemoryError):
            kept.resize(200_000, refcheck=False)
        with ndalloc.scope(other):
            elsewhere = kept + 1
        with ndalloc.scope():
            outside = kept + 2
    assert [full.owns(array) for array in (kept, kept[5:], elsewhere, outside)] == [1, 1, 0, 0]
    assert other.owns(elsewhere) and (kept == 1).all()
    assert repr(full) == "<ndalloc.Heap: 784.0 KiB live, limit 1.0 MiB>"

    full.set_limit(None)
    kept.resize(200_000, refcheck=False)
    assert full.limit is None and full.owns(kept) and kept.sum() == 100_000


@pytest.mark.parametrize("make", [ndalloc.empty, ndalloc.zeros])
def test_the_fast_constructors_obey_the_scope(make):
    heap = ndalloc.Heap(MIB)
    with ndalloc.scope(heap):
        assert all(heap.owns(make(shape)) for shape in (3, (100, 100), [5]))
        with pytest.raises(MemoryError):
            make(MIB)
    outside = make(1000)
    assert ndalloc.owns(outside) and not heap.owns(outside)


def test_figures_follow_the_heaps_own_arrays():
    heap = ndalloc.Heap()
    with ndalloc.scope(heap):
        array = np.zeros(8 * MIB - SPARE, np.uint8)
    assert heap.stats().live_bytes == 8 * MIB and address(array) % 64 == 0
    del array
    assert heap.stats().peak_live_bytes >= 8 * MIB
    heap.reset_peak()
    heap.trim()
    stats = heap.stats()
    assert (stats.live_bytes, stats.cached_bytes, stats.peak_live_bytes) == (0, 0, 0)


@isolated()
def test_a_heap_lasts_as_long_as_its_last_array_and_no_longer():
    with ndalloc.scope(ndalloc.Heap()):
        view = np.arange(MIB)[::2]
    gc.collect()
    with ndalloc.scope(ndalloc.Heap()):
        np.full(MIB, -1)
    assert view.sum() == MIB // 2 * (MIB // 2 - 1)
    del view
    assert ndalloc.stats().live_bytes == 0


def test_each_task_and_thread_has_its_own_scope():
    heaps = [ndalloc.Heap() for _ in range(4)]

    async def serve(heap):
        with ndalloc.scope(heap):
            await asyncio.sleep(0)
            return await asyncio.to_thread(np.ones, 1000)

    async def serve_all():
        return await asyncio.gather(*map(serve, heaps))

    owners = [[heap.owns(array) for heap in heaps] for array in asyncio.run(serve_all())]
    assert owners == np.eye(4).tolist()


def test_a_buffer_cannot_go_while_an_array_lies_in_it():
    memory = mmap.mmap(-1, MIB)
    with ndalloc.scope(ndalloc.Heap(buffer=memory)):
        array = np.frombuffer(b"in the buffer" * 100, np.uint8).copy()
        with pytest.raises(MemoryError):
            np.empty(MIB, np.uint8)
    assert memory.find(b"in the buffer" * 100) >= 0
    with pytest.raises(BufferError):
        memory.close()
    del array
    memory.close()


def test_memory_takes_one_heap_at_a_time():
    memory = memoryview(bytearray(4 * MIB))
    with ndalloc.scope(ndalloc.Heap(buffer=memory[MIB : 2 * MIB])):
        array = np.ones(1000)
    for part in memory, memory[: MIB + 1], memory[2 * MIB - 1 :], memory[MIB + 9 : 2 * MIB - 9]:
        with pytest.raises(ValueError, match="still uses"):
            ndalloc.Heap(buffer=part)
    ndalloc.Heap(buffer=memory[:MIB]), ndalloc.Heap(buffer=memory[2 * MIB :])
    del array
    ndalloc.Heap(buffer=memory)


class Derived(np.ndarray):
    pass


def test_no_pointer_to_an_object_lies_in_a_buffer():
    pickled = pickle.dumps(np.array([str(number) for number in range(1000)], object))
    heap = ndalloc.Heap(buffer=(memory := bytearray(4 * MIB)))
    with ndalloc.scope(heap):
        plain = [np.zeros(1000), np.empty(1000, "U3"), np.arange(1000).copy(), ndalloc.zeros(999)]
        objects = [
            np.empty(1000, object),
            np.zeros(1000, [("number", "f8"), ("anything", "O")]),
            plain[2][:].astype(object),
            np.fromiter(range(1000), object),
            (plain[2][::2], Derived(1000, object))[1],
            ndalloc.empty(1000, object),
            pickle.loads(pickled),
        ]
        objects[0].resize(2000, refcheck=False)
    assert all(map(heap.owns, plain)) and not any(map(heap.owns, objects))
    memory[:] = b"\xff" * len(memory)
    assert objects[2].sum() == 499_500 and objects[-1][-1] == "999"


def stream(heap):
    with ndalloc.scope(heap):
        while True:
            yield np.ones(1000)


def test_a_scope_that_ends_in_another_context_ends_only_itself():
    outer, inner, other = (ndalloc.Heap() for _ in range(3))
    rows, first = stream(inner), contextvars.copy_context()
    first.run(ndalloc.scope(outer).__enter__)
    before = first.run(next, rows)
    with ndalloc.scope(other):
        rows.close()
        assert other.owns(np.ones(1000))
    after = first.run(np.ones, 1000)
    after.resize(100_000, refcheck=False)
    assert inner.owns(before) and outer.owns(after) and after.sum() == 1000
    del before, after
    assert inner.stats().live_bytes == outer.stats().live_bytes == 0


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_scopes_can_end_in_any_order(order):
    heaps, handler = [ndalloc.Heap() for _ in order], multiarray.get_handler_name()
    streams = dict(enumerate(map(stream, heaps)))
    for rows in streams.values():
        next(rows)
    for number in order:
        assert heaps[max(streams)].owns(np.ones(1000))
        streams.pop(number).close()
    assert multiarray.get_handler_name() == handler


def test_zeros_are_zero_in_a_used_buffer():
    with ndalloc.scope(ndalloc.Heap(buffer=bytearray(b"x" * MIB))):
        assert not any(np.zeros(length).any() for length in (1, 1000, 50_000))


@pytest.mark.parametrize(
    ("buffer", "error", "words"),
    [
        (bytes(MIB), ValueError, "writable"),
        (np.zeros(MIB, np.uint8)[::2], ValueError, "contiguous"),
        (np.empty(100_000, object), ValueError, "of bytes"),
        (bytearray(100), ValueError, "at least 65536"),
        (bytearray(), ValueError, "at least 65536"),
        (MIB, TypeError, "bytes-like"),
    ],
    ids=["read-only", "strided", "objects", "small", "empty", "number"],
)
def test_an_unfit_buffer_is_refused(buffer, error, words):
    with pytest.raises(error, match=words):
        ndalloc.Heap(buffer=buffer)


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="lots"):
        ndalloc.Heap("lots")
    with pytest.raises(TypeError, match=r"ndalloc\.Heap"):
        ndalloc.scope("1GiB")
    with pytest.raises(TypeError, match="ndarray"):
        ndalloc.Heap().owns([1])


@pytest.mark.parametrize("variables", [{}, PRELOADED, {"NDALLOC_CHECK": "1"}], ids=str)
def test_arrays_are_capped_and_outlive_the_interpreters_end(variables):
    source = """
        import ndalloc, numpy as np, pytest
        arrays = []
        for heap in ndalloc.Heap("8MiB"), ndalloc.Heap(buffer=bytearray(8 << 20)):
            with ndalloc.scope(heap), pytest.raises(MemoryError):
                for length in range(1, 10_000):
                    arrays.append(np.full(length, length))
            assert 6 << 20 < heap.stats().live_bytes <= 8 << 20 and heap.owns(arrays[-1])
        assert all((array == array.size).all() for array in arrays)
        ndalloc.scope(heap).__enter__()
    """
    run_python(source, **variables)


def test_the_shared_memory_example():
    command = [sys.executable, ROOT / "ffi/python/examples/shared_memory.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.stdout, result.stderr) == ("[4999950000.0, 9999900000.0, 14999850000.0]\n", "")


def test_a_thread_is_charged_for_its_own_arrays(installed):
    def charge(count):
        before = ndalloc.thread_stats()
        for _ in range(count):
            np.empty(1024 - SPARE, np.uint8)
        after = ndalloc.thread_stats()
        return (
            after.allocated_bytes - before.allocated_bytes,
            after.freed_bytes - before.freed_bytes,
        )

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(charge, [1000, 3000])) == [(1024_000,) * 2, (3072_000,) * 2]


@isolated(NDALLOC_IDLE_MS="never")
def test_sizes_show_fragmentation():
    with ndalloc.scope():
        arrays = [np.empty(2048 - SPARE, np.uint8) for _ in range(4000)][::4]
    (row,) = (row for row in ndalloc.stats_by_size() if row.live_bytes)
    assert (row.size, row.live_bytes) == (2048, len(arrays) * 2048)
    assert row.free_bytes >= 3 * row.live_bytes
