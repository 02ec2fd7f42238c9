"""`python -m small NAME...` times each workload or group, and prints the figures as JSON.

With no name, it lists them. It never imports ndalloc: start it with `ndalloc run` to use that.
"""

import hashlib
import json
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from timeit import Timer
from typing import Any

import numpy as np

from . import calls, libraries, programs

ROUNDS = 5
ROUND_SECONDS = 0.004


def time_call(statement: str, **more: Any) -> dict[str, Any]:
    names = {"np": np, "operands": calls.operands(), **calls.unusual(), **more}
    timer = Timer(statement, calls.SETUP, globals=names)
    count = max(1, round(ROUND_SECONDS / min(timer.repeat(3, 1))))
    return {"time": min(timer.repeat(ROUNDS, count)) / count}


def time_size(size: int) -> dict[str, Any]:
    return time_call(calls.EXPRESSION, u=np.full(size, 1.5), v=np.full(size, 0.5))


def time_program(prepare: Callable[[], Callable[[], Any]]) -> dict[str, Any]:
    """The better of two runs, without imports."""
    work, times = prepare(), []
    for _ in range(2):
        start = perf_counter()
        result = work()
        times.append(perf_counter() - start)
    return {"time": min(times), "result": hashlib.sha256(np.array(result).tobytes()).hexdigest()}


def name_of(function: Callable[[], Any]) -> str:
    return function.__name__.replace("_", "-")


WORKLOADS = {
    **{
        group: {name: partial(time_call, statement) for name, statement in each.items()}
        for group, each in calls.CALLS.items()
    },
    "sizes": {f"size-{size}": partial(time_size, size) for size in calls.SIZES},
    "plain": {
        name_of(one): partial(time_program, lambda one=one: one) for one in programs.PROGRAMS
    },
    "libraries": {name_of(one): partial(time_program, one) for one in libraries.PROGRAMS},
}

figures = {}
for group, workloads in WORKLOADS.items():
    for name, measure in workloads.items():
        if not sys.argv[1:]:
            print(group, name)
        elif {group, name} & set(sys.argv[1:]):
            figures[name] = measure()
if figures:
    print(json.dumps(figures))
