"""Arrays on several threads at once, for free-threaded CPython."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def tiles(threads: int) -> Callable[[], float]:
    """Smooth and score 250 tiles of 8 KiB to 2 MiB, each in expressions that make temporaries."""
    assert not sys._is_gil_enabled(), "this needs free-threaded CPython"
    rng = np.random.default_rng(1)
    signal = rng.random(2**18)
    lengths = (2 ** rng.uniform(10, 18, 250)).astype(int).tolist()

    def score(length: int) -> float:
        tile = signal[:length]
        for _ in range(3):
            smooth = (tile[2:] + tile[:-2]) * 0.25 + tile[1:-1] * 0.5
            tile = np.maximum(smooth - smooth.mean(), 0.0) + smooth * smooth
        return float(tile.sum())

    def job() -> float:
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(score, lengths))

    return job


ALL = {"numpy-threads": tiles}
