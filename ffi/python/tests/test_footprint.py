"""Ordinary programs stay about as small as on stock NumPy. tests/memory has many more cases."""

import mmap
import resource
import time
from pathlib import Path

import ndalloc
import numpy as np
from support import MIB, isolated, resident


def peak() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


@isolated()
def test_barely_used_empty_arrays_stay_small() -> None:
    ndalloc.install()
    before = resident()
    arrays = [np.empty(size, np.uint8) for size in (300_000, 3 * MIB) * 150]
    for number, array in enumerate(arrays):
        array[0 if number % 4 < 2 else -1] = 1
    # Stock NumPy touches at most two pages for each.
    assert peak() - before <= 2 * len(arrays) * 2 * mmap.PAGESIZE + 32 * MIB


@isolated()
def test_sparse_zeros_take_few_faults_after_a_dense_array() -> None:
    ndalloc.install()
    for size in 100_000, 400_000, 3 * MIB, 50 * MIB:
        np.ones(size, np.uint8)
        faults = []
        for _ in range(30):
            faults.append(page_faults())
            array = np.zeros(size, np.uint8)
            assert array[size // 3] == 0
            array[size // 3] = 1
            del array
        assert page_faults() - faults[-20] <= 20 * 4, size


@isolated()
def test_a_huge_array_is_resized_without_a_copy() -> None:
    ndalloc.install()
    before = resident()
    np.ones(150 * MIB, np.uint8)
    table, neighbour = np.ones(110 * MIB, np.uint8), np.ones(33 * MIB, np.uint8)
    # NumPy fills the new part with zeros.
    table.resize(130 * MIB, refcheck=False)
    assert table[: 110 * MIB].min() == 1
    assert peak() - before <= table.nbytes + neighbour.nbytes + 32 * MIB


# The cache must not go merely because it is idle. Each step waits for it, since how soon it gives
# way is for the benchmarks.
@isolated(NDALLOC_IDLE_MS="1h")
def test_the_cache_gives_way_to_bytes() -> None:
    ndalloc.install()
    limit = resident() + 1.15 * 160 * MIB
    np.ones(160 * MIB, np.uint8)
    texts = []
    for _ in range(20):
        texts.append(b"x" * (8 * MIB))
        for _ in range(500):
            if resident() <= limit:
                break
            time.sleep(0.02)
        assert resident() <= limit
