"""How much memory stays behind arrays. Sizes are in bytes above what the process started with."""

import random
import time
from pathlib import Path

import numpy as np

MIB = 2**20


def status(field: str) -> int:
    """A size from the kernel. Unlike `ru_maxrss`, VmHWM does not carry over from the parent."""
    text = Path("/proc/self/status").read_text()
    return int(text.split(f"{field}:")[1].split()[0]) * 1024


def deleted_arrays(long: bool) -> dict[str, int]:
    """Delete 1 GiB in arrays of 1 KiB to 16 MiB, each doubling equally likely, and rest."""
    rng, arrays, total = random.Random(1), [], 0
    start = status("VmRSS")
    while total < 1024 * MIB:
        arrays.append(np.ones(int(2 ** rng.uniform(10, 24)), np.uint8))
        total += arrays[-1].nbytes
    del arrays
    time.sleep(3)
    figures = {"rested": status("VmRSS") - start}
    if long:
        time.sleep(57)
        figures["long-rested"] = status("VmRSS") - start
    return figures


def array_then_bytes(_long: bool) -> dict[str, int]:
    """Drop an array of 200 MiB, then make a `bytes` as large, which no NumPy handler sees."""
    start = status("VmRSS")
    size = np.ones(200 * MIB, np.uint8).nbytes
    assert len(b"x" * size) == size
    return {"peak": status("VmHWM") - start}


ALL = {"numpy-arrays": deleted_arrays, "numpy-then-bytes": array_then_bytes}
