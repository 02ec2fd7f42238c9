"""Single calls, by group. Each is timed with Python's own call and loop included."""

from typing import Any

import numpy as np

SETUP = "a, b, c, m, n, cloud, ints, mask, places, x = operands"


def operands() -> tuple[Any, ...]:
    rng = np.random.default_rng(1)
    a, b, c, m, n, cloud = map(rng.random, [3, 3, 3, (3, 3), (3, 3), (20, 3)])
    return a, b, c, m, n, cloud, np.arange(8), a > b, np.array([2, 0]), np.float64(1.5)


def unusual() -> dict[str, Any]:
    return {
        "words": np.array(["ab", "cd", "ef"]),
        "objects": np.array([1, 2, 3], object),
        "days": np.arange(3).astype("M8[D]"),
        "records": np.zeros(3, "f8,i4"),
        "swapped": np.ones(3, ">f8"),
        "masked": np.ones(3).view(type("Subclass", (np.ndarray,), {})),
        "deep": np.ones((2,) * 5),
        "long": np.ones(5000),
    }


CALLS = {
    "common": {
        "empty": "np.empty(1)",
        "array-of-float": "np.array(1.0)",
        "zeros-with-dtype": "np.zeros((3, 3), dtype=np.float32)",
        "ones": "np.ones(3)",
        "zeros-like": "np.zeros_like(m)",
        "array-of-list": "np.array([1.0, 2.0, 3.0])",
        "array-of-lists": "np.array([[1, x], [0, 1]])",
        "array-with-dtype": "np.array([1, 2, 3], dtype=float)",
        "add-of-floats": "np.add(1.0, 2.0)",
        "plus": "a + b",
        "times-float": "a * 2.0",
        "scalar-times": "x * a",
        "ints-times-float": "ints * 0.5",
        "scalar-plus": "x + 1.0",
        "square": "a ** 2",
        "minus": "-a",
        "compare": "a < 0.5",
        "sqrt": "np.sqrt(a)",
        "maximum": "np.maximum(a, 0)",
        "broadcast-row": "m + a",
        "broadcast-cloud": "cloud - a",
        "in-place": "c += b",
        "in-place-scalar": "c *= 1.0",
        "matrix-vector": "m @ a",
        "matrix-matrix": "m @ n",
        "dot": "np.dot(a, b)",
        "dot-method": "m.dot(n)",
        "sum": "a.sum()",
        "sum-function": "np.sum(a)",
        "sum-axis": "cloud.sum(axis=1)",
        "max": "m.max()",
        "any": "mask.any()",
        "item": "a[1]",
        "row": "m[0]",
        "slice": "a[1:]",
        "column": "m[:, 1]",
        "by-mask": "a[mask]",
        "by-places": "cloud[places]",
        "set-item": "c[1] = 2.0",
        "set-row": "n[0] = a",
        "unpack": "p, q, r = a",
        "transpose": "m.T",
        "reshape": "m.reshape(9)",
        "copy": "a.copy()",
        "astype": "ints.astype(float)",
        "concatenate": "np.concatenate((a, b))",
        "where": "np.where(mask, a, 0.0)",
    },
    "left": {
        "empty-strings": "np.empty(3, 'S3')",
        "empty-long": "np.empty(5000)",
        "array-of-strings": "np.array(['a', 'b'])",
        "asarray-of-subclass": "np.asarray(masked)",
        "strings-item": "words[1]",
        "strings-slice": "words[1:]",
        "records-field": "records['f0']",
        "objects-plus": "objects + objects",
        "days-minus": "days - days",
        "swapped-plus": "swapped + swapped",
        "subclass-plus": "masked + masked",
        "deep-plus": "deep + deep",
        "long-plus": "long + long",
        "long-sum": "long.sum()",
        "add-with-dtype": "np.add(a, b, dtype=np.float32)",
        "columns-by-places": "m[:, places]",
        "cumsum": "a.cumsum()",
        "argsort": "a.argsort()",
        "swapaxes": "m.swapaxes(0, 1)",
    },
}

# The expression of the chart of speed against size.
EXPRESSION = "(u * v + u) * (u - v) + 2 * v"
SIZES = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000]
