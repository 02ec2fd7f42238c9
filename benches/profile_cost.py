"""How much longer NumPy workloads take under each memory profiler, its start and end included.

Runs with and without a profiler take turns in one process. ndalloc.profile() is held against
ndalloc.install(), so that the faster allocator hides none of its cost. The others run on NumPy's
own allocator, as their users would run them.
"""

import argparse
import os
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from statistics import geometric_mean, median

import ndalloc
from runner.shell import machine
from tabulate import tabulate

Profiler = Callable[[], AbstractContextManager[object]]


@contextmanager
def traced(frames: int) -> Iterator[None]:
    tracemalloc.start(frames)
    yield
    tracemalloc.stop()


def recorded() -> AbstractContextManager[object]:
    # Once it is imported, ndalloc takes its slow path, which would hide some of our cost.
    import memray

    nowhere = memray.FileDestination(os.devnull, overwrite=True, compress_on_exit=False)
    return memray.Tracker(destination=nowhere)


# With one frame, its default, tracemalloc names a library's line. It takes more for the user's.
PROFILERS: dict[str, Profiler] = {
    "ndalloc.profile": ndalloc.profile,
    "memray": recorded,
    "tracemalloc": partial(traced, 1),
    "tracemalloc, 25 frames": partial(traced, 25),
}


def seconds(job: Callable[[], float], profiler: Profiler) -> float:
    start = time.perf_counter()
    with profiler():
        job()
    return time.perf_counter() - start


def slowdown(job: Callable[[], float], profiler: Profiler, pairs: int) -> float:
    (ndalloc.install if profiler is ndalloc.profile else ndalloc.uninstall)()
    job()
    ratios = []
    for pair in range(pairs):
        order = (profiler, nullcontext) if pair % 2 else (nullcontext, profiler)
        times = {each: seconds(job, each) for each in order}
        ratios.append(times[profiler] / times[nullcontext])
    return median(ratios)


def main() -> None:
    # Spinning BLAS threads add noise, and no allocation. This must come before NumPy's import.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    from numpy_workloads import WORKLOADS

    known = WORKLOADS["real"] | WORKLOADS["expressions"]
    parser = argparse.ArgumentParser(prog="benches/profile", description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=known, default=WORKLOADS["real"])
    parser.add_argument("-p", "--profilers", nargs="+", choices=PROFILERS, default=PROFILERS)
    parser.add_argument("-r", "--pairs", type=int, choices=range(1, 100), default=9, metavar="N")
    options = parser.parse_args()

    jobs = {name: known[name]() for name in options.workloads}
    rows = {name: [] for name in jobs}
    for each in options.profilers:
        for name, job in jobs.items():
            rows[name].append(slowdown(job, PROFILERS[each], options.pairs))
    rows["**geometric mean**"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    print(f"{machine()}\n\nTime with the profiler over time without, median of {options.pairs}\n")
    table = [[name, *row] for name, row in rows.items()]
    print(tabulate(table, ["", *options.profilers], "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
