"""Expressions and fills in NumPy alone."""

from collections.abc import Callable
from functools import partial

import numpy as np

Job = Callable[[], float]


def repeat(count: int, step: Job) -> Job:
    """A job of `count` steps, after one to warm up: libraries import and cache on first use."""
    step()
    return lambda: float(sum(step() for _ in range(count)))


def expression(size: int, count: int) -> Job:
    a, b, c = np.random.default_rng(1).random((3, size))
    return repeat(count, lambda: ((a * b + c) * (a - b) + 2 * c)[-1])


def dense_zeros(size: int, count: int) -> Job:
    """Accumulate into every element."""
    values = np.random.default_rng(1).random(size)

    def step() -> float:
        total = np.zeros(size)
        total += values
        return float(total[-1])

    return repeat(count, step)


def sparse_zeros() -> Job:
    """Use 50 elements out of 100 million."""
    places = np.random.default_rng(1).integers(10**8, size=50)

    def step() -> float:
        table = np.zeros(10**8)
        table[places] += 1
        return float(table[places].sum())

    return repeat(15, step)


def fills() -> Job:
    """Set up the arrays of a simulation on a million points."""

    def step() -> float:
        arrays = np.ones(10**6), np.full(10**6, 0.5), np.arange(10**6), np.linspace(0, 1, 10**6)
        return float(sum(array[-1] for array in arrays))

    return repeat(20, step)


def concatenate() -> Job:
    """Grow an array to 16 MB by appending to it."""
    chunk = np.random.default_rng(1).random(10_000)

    def step() -> float:
        grown = chunk
        for _ in range(200):
            grown = np.concatenate([grown, chunk])
        return float(grown.sum())

    return repeat(1, step)


ALL: dict[str, Callable[[], Job]] = {
    "expression-10": partial(expression, 10, 30_000),
    "expression-1k": partial(expression, 10**3, 20_000),
    "expression-10k": partial(expression, 10**4, 5_000),
    "expression-100k": partial(expression, 10**5, 300),
    "expression-1m": partial(expression, 10**6, 25),
    "expression-10m": partial(expression, 10**7, 2),
    "zeros-dense-100k": partial(dense_zeros, 10**5, 2_000),
    "zeros-dense-10m": partial(dense_zeros, 10**7, 8),
    "zeros-sparse": sparse_zeros,
    "fills": fills,
    "concatenate": concatenate,
}
