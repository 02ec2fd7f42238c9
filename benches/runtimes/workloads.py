"""A workload makes its input, from a seed, and returns one step of work.

The step returns something whose text must not depend on the allocator.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

Step = Callable[[], object]

COLUMNS = 128
# Rows of doubles, by the size of one temporary.
SIZES = {"8k": 8, "100k": 100, "256k": 256, "1m": 1024, "8m": 8192}


@cache
def pytensor_function(linker: str) -> Any:
    """Elementwise steps between dimshuffles and reshapes, which keep them from being fused."""
    import pytensor
    import pytensor.tensor as pt

    x, weights = pt.dmatrix(), pt.dvector()
    scaled = x * weights.dimshuffle("x", 0) + 1
    pairs = scaled.reshape((-1, 2, COLUMNS // 2))
    mixed = (pairs * pairs.dimshuffle(0, 2, 1)[:, :2, :1] - 2).reshape(x.shape)
    blocks = (mixed * scaled + x).reshape((2, -1, COLUMNS))
    joined = (blocks * blocks[::-1] + 3).reshape(x.shape)
    outputs = [joined * mixed - scaled, joined + mixed * x]
    return pytensor.function([x, weights], outputs, mode=pytensor.Mode(linker, "fast_run"))


def pytensor_graph(linker: str, rows: int) -> Step:
    rng = np.random.default_rng(1)
    x, weights = rng.random((rows, COLUMNS)), rng.random(COLUMNS)
    function = pytensor_function(linker)
    return lambda: [f"{output[-1, -1]:.8g}" for output in function(x, weights)]


def numba_stencil(rows: int) -> Step:
    """Heat spreads along a rod; each step makes a gradient, a flow and a new state."""
    import numba

    @numba.njit(cache=True)
    def spread(heat: Any) -> Any:
        for _ in range(4):
            flow = np.diff(heat) * 0.25
            heat = heat.copy()
            heat[:-1] += flow
            heat[1:] -= flow
        return heat[0]

    heat = np.random.default_rng(1).random(rows * COLUMNS)
    return lambda: f"{spread(heat):.8g}"


def awkward_large() -> Step:
    import awkward as ak

    rng = np.random.default_rng(1)
    counts = rng.poisson(5, 100_000)
    x, y = (ak.unflatten(rng.normal(size=counts.sum()), counts) for _ in range(2))
    return lambda: ((x * y + x) * (x - y) + 2 * y)[:3].to_list()


def awkward_small(operation: str) -> Step:
    import awkward as ak

    lists = [[1.5, 2.5, 3.5], [], [4.5, 5.5]]
    array = ak.Array(lists)
    steps: dict[str, Step] = {
        "index": lambda: array[[2, 0], 1:],
        "num": lambda: ak.num(array),
        "sum": lambda: ak.sum(array, axis=1),
        "construct": lambda: ak.Array(lists),
    }
    return steps[operation]


def pyarrow_query() -> Step:
    import pyarrow as pa
    import pyarrow.compute as pc

    rng = np.random.default_rng(1)
    table = pa.table({"key": rng.integers(1000, size=10**6), "price": rng.random(10**6)})

    def step() -> object:
        taxed = table.append_column("taxed", pc.add(pc.multiply(table["price"], 1.2), 3))
        kept = taxed.filter(pc.greater(taxed["taxed"], 3.5))
        totals = kept.group_by("key", use_threads=False).aggregate([("taxed", "sum")])
        return f"{pc.sum(totals['taxed_sum']).as_py():.8g}"

    return step


# By group, then by name. A group shares a process, so its workloads go from small to large: glibc
# keeps more once it has freed a large block.
WORKLOADS: dict[str, dict[str, Callable[[], Step]]] = {
    "numba": {f"numba-{size}": partial(numba_stencil, rows) for size, rows in SIZES.items()},
    **{
        group: {
            f"{group}-{size}": partial(pytensor_graph, linker, rows) for size, rows in SIZES.items()
        }
        for group, linker in [("pytensor-c", "cvm"), ("pytensor-numba", "numba")]
    },
    "awkward": {
        **{
            f"awkward-{operation}": partial(awkward_small, operation)
            for operation in ("index", "num", "sum", "construct")
        },
        "awkward-large": awkward_large,
    },
    "pyarrow": {"pyarrow-query": pyarrow_query},
}
