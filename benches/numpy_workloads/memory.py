"""How much memory stays behind arrays. Sizes are in bytes above what the process started with."""

import os
import random
import time
from functools import partial
from pathlib import Path

import numpy as np

MIB = 2**20


def status(field: str) -> int:
    """A size from the kernel. Unlike `ru_maxrss`, VmHWM does not carry over from the parent."""
    text = Path("/proc/self/status").read_text()
    return int(text.split(f"{field}:")[1].split()[0]) * 1024


def mark(name: str) -> None:
    """Have the runner measure this process from outside, and wait for its line of input."""
    os.write(1, f"mark {name} {os.getpid()}\n".encode())
    os.read(0, 1)


def deleted_arrays(long: bool) -> dict[str, int]:
    """Delete 1 GiB in arrays of 1 KiB to 16 MiB, each doubling equally likely, and rest."""
    rng, arrays, total = random.Random(1), [], 0
    mark("start")
    while total < 1024 * MIB:
        arrays.append(np.ones(int(2 ** rng.uniform(10, 24)), np.uint8))
        total += arrays[-1].nbytes
    del arrays
    time.sleep(3)
    mark("rested")
    if long:
        time.sleep(57)
        mark("long-rested")
    return {}


def array_then_bytes(_long: bool) -> dict[str, int]:
    """Drop an array of 200 MiB, then make a `bytes` as large, which no NumPy handler sees."""
    start = status("VmRSS")
    mark("start")
    size = np.ones(200 * MIB, np.uint8).nbytes
    text = b"x" * size
    mark("peak")
    assert len(text) == size
    return {"peak": status("VmHWM") - start}


def numpy_then_polars(_long: bool) -> dict[str, int]:
    """Work on 200 MiB of arrays, drop them, and then on as much in Polars, which has jemalloc."""
    import polars as pl

    start = status("VmRSS")
    mark("start")
    rows = 200 * MIB // 8 // 3
    columns = [np.arange(0, rows * n, n) for n in (1, 2, 3)]
    expected = int(sum(column.sum() for column in columns))
    mark("peak")
    del columns
    frame = pl.select(pl.int_range(0, rows * n, n).alias(str(n)) for n in (1, 2, 3))
    mark("peak")
    assert sum(frame.sum().row(0)) == expected
    return {"peak": status("VmHWM") - start}


def barely_used_arrays(_long: bool) -> dict[str, int]:
    """Write the first 16 KiB of 300 empty arrays of 3 MiB, which NumPy keeps on small pages."""
    start = status("VmRSS")
    mark("start")
    arrays = [np.empty(3 * MIB, np.uint8) for _ in range(300)]
    for array in arrays:
        array[: 16 * 1024] = 1
    mark("peak")
    time.sleep(3)
    mark("rested")
    return {"peak": status("VmHWM") - start}


def sparse_zeros(size: int, after_dense: bool, _long: bool) -> dict[str, float]:
    """Time a loop that makes zeros, and writes 1 byte for each 256 KiB but at most 20."""
    places = np.random.default_rng(1).integers(size, size=(1000, np.clip(size >> 18, 1, 20)))
    if after_dense:
        np.ones(size, np.uint8)
    rounds, start = 0, time.thread_time()
    while (seconds := time.thread_time() - start) < 0.05:
        for _ in range(10):
            np.zeros(size, np.uint8)[places[rounds % len(places)]] = 1
            rounds += 1
    return {"time": seconds / rounds, "peak": status("VmHWM")}


SIZES = {"64k": MIB // 16, "256k": MIB // 4, "1m": MIB, "8m": 8 * MIB, "64m": 64 * MIB, "1g": 2**30}
ALL = {
    "numpy-arrays": deleted_arrays,
    "numpy-then-bytes": array_then_bytes,
    "numpy-then-polars": numpy_then_polars,
    "numpy-empty": barely_used_arrays,
    **{f"zeros/{name}": partial(sparse_zeros, size, False) for name, size in SIZES.items()},
    **{
        f"zeros-after-dense/{name}": partial(sparse_zeros, size, True)
        for name, size in SIZES.items()
    },
}
