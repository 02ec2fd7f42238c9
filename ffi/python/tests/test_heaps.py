"""Separate heaps, and the figures for each thread and each size."""

import asyncio
import gc
import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ndalloc
import numpy as np
import pytest
from support import MIB, ROOT, SPARE, address, isolated, run_python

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
