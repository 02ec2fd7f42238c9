"""A released wheel (the guest), in a process that has today's library preloaded (the host)."""

import ctypes
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ndalloc
import numpy as np
import pytest

MIB = 1 << 20
SIZES = [int(1.3**power) for power in range(66)]

host = ctypes.CDLL(None)
host.malloc_usable_size.argtypes = [ctypes.c_void_p]
host.malloc_usable_size.restype = ctypes.c_size_t


@pytest.fixture(autouse=True)
def settings() -> Iterator[None]:
    ndalloc.set_idle_time(None)
    yield
    ndalloc.uninstall()
    ndalloc.set_limit(None)


def resident() -> int:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024


def test_the_guest_knows_the_hosts_blocks() -> None:
    assert all(ndalloc.owns(np.empty(size, np.uint8)) for size in SIZES)


def test_the_host_knows_the_guests_blocks() -> None:
    ndalloc.install()
    for size in SIZES:
        array = np.empty(size, np.uint8)
        assert host.malloc_usable_size(array.ctypes.data) >= size


def test_the_figures_cover_both() -> None:
    before = ndalloc.stats().live_bytes
    blocks = bytearray(30 * MIB), ndalloc.empty(50 * MIB, np.uint8)
    assert 79 * MIB < ndalloc.stats().live_bytes - before < 100 * MIB
    del blocks
    assert ndalloc.stats().live_bytes < before + MIB
    assert ndalloc.stats().peak_live_bytes > before + 79 * MIB
    ndalloc.reset_peak()
    assert ndalloc.stats().peak_live_bytes < before + 30 * MIB


def test_the_guests_limit_binds_both() -> None:
    ndalloc.set_limit(ndalloc.stats().live_bytes + 64 * MIB)
    hosts = bytearray(40 * MIB)
    with pytest.raises(MemoryError):
        ndalloc.empty(40 * MIB, np.uint8)
    with pytest.raises(MemoryError):
        bytearray(40 * MIB)
    del hosts
    assert ndalloc.empty(40 * MIB, np.uint8).nbytes == 40 * MIB


@pytest.mark.parametrize("by_guest", [True, False])
def test_each_trims_what_the_other_left(by_guest: bool) -> None:
    if not by_guest:
        ndalloc.install()
    arrays = [np.ones(100_000, np.uint8) for _ in range(400)]
    del arrays
    before = resident()
    assert ndalloc.trim() > 30 * MIB if by_guest else host.malloc_trim(0) == 1
    assert resident() < before - 30 * MIB


def test_threads_resize_and_free_arrays_of_both() -> None:
    def make(seed: int) -> list[np.ndarray]:
        sizes = random.Random(seed).choices(SIZES[:56], k=100)
        return [zeros(size, np.uint8) for size in sizes for zeros in (np.zeros, ndalloc.zeros)]

    def use(arrays: list[np.ndarray]) -> None:
        for array in arrays:
            assert not array.any()
            array[:] = 7
            size = array.size
            if array.flags.owndata:
                array.resize(3 * size, refcheck=False)
            assert (array[:size] == 7).all() and not array[size:].any()
        arrays.clear()

    before = ndalloc.stats().live_bytes
    with ThreadPoolExecutor(4) as pool:
        for switch in ndalloc.install, ndalloc.uninstall:
            made = list(pool.map(make, range(8)))
            switch()
            list(pool.map(use, made + list(pool.map(make, range(8)))))
    assert ndalloc.stats().live_bytes < before + MIB
