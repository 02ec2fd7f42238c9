"""`python -m profilers PROFILER WORKLOAD...` times NumPy workloads with and without a profiler.

The two take turns, and the profiler's start and end count. It prints the figures as JSON.
"""

import json
import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import ndalloc
from numpy_workloads import WORKLOADS
from turns import take_turns

TURNS = 7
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
    "ndalloc-profile": ndalloc.profile,
    "memray": recorded,
    "tracemalloc-1": partial(traced, 1),
    "tracemalloc-25": partial(traced, 25),
}


def seconds(job: Callable[[], float], profiler: Profiler) -> float:
    start = time.perf_counter()
    with profiler():
        job()
    return time.perf_counter() - start


def cost(job: Callable[[], float], profiler: Profiler) -> dict[str, float]:
    job()
    return take_turns(partial(seconds, job, profiler), partial(seconds, job, nullcontext), TURNS)


chosen, known = PROFILERS[sys.argv[1]], WORKLOADS["real"] | WORKLOADS["expressions"]
if chosen is ndalloc.profile:
    ndalloc.install()
print(json.dumps({name: cost(known[name](), chosen) for name in sys.argv[2:]}))
