"""Times making and dropping a tiny array. Each time includes the Python call and loop."""

import platform
import timeit
from statistics import median

import ndalloc
import numpy as np
import tiny_module

ROUNDS = 51
CALLS = 50_000
NAMES = {"np": np, "ndalloc": ndalloc, **vars(tiny_module)}
PAIRS = [
    ("ndalloc.empty(1)", "np.empty(1)"),
    ("ndalloc.zeros((2, 3), dtype=np.int32)", "np.zeros((2, 3), dtype=np.int32)"),
    ("ndalloc.empty(1000)", "np.empty(1000)"),
    ("ndalloc.empty([1], 'S3')", "np.empty([1], 'S3')"),
    ("ndalloc.from_scalar(1.0)", "np.array(1.0)"),
    ("ndalloc.from_scalar(1.0, writeable=False)", "np.array(1.0)"),
    ("three_by_ndarray_empty()", "three_by_array_t()"),
    ("three_by_buffer()", "three_by_array_t()"),
]


def main() -> None:
    print(f"CPython {platform.python_version()}, NumPy {np.__version__}\n")
    print("| ndalloc | ns | stock | ns | speed-up |\n|---|---|---|---|---|")
    for pair in PAIRS:
        timers = [timeit.Timer(call, globals=NAMES) for call in pair]
        rounds = [[timer.timeit(CALLS) / CALLS * 1e9 for timer in timers] for _ in range(ROUNDS)]
        ours, stock = (median(times) for times in zip(*rounds, strict=True))
        ratio = median(theirs / mine for mine, theirs in rounds)
        print(f"| `{pair[0]}` | {ours:.0f} | `{pair[1]}` | {stock:.0f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
