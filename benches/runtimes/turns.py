"""Time the named workload with ndalloc installed and uninstalled in turn, and print that as JSON.

It suits only workloads that take no page faults, since the two sides share glibc's state.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from timeit import timeit

import ndalloc
from turns import take_turns

from .workloads import WORKLOADS

TURNS = 60
SECONDS_A_TURN = 0.002


def seconds(switch: Callable[[], object]) -> float:
    switch()
    step()
    return timeit(step, number=count) / count


workloads = {name: make for group in WORKLOADS.values() for name, make in group.items()}
ndalloc.install()
step = workloads[sys.argv[1]]()
step()
count = 1 + int(SECONDS_A_TURN / timeit(step, number=1))
sides = partial(seconds, ndalloc.install), partial(seconds, ndalloc.uninstall)
print(json.dumps(take_turns(*sides, TURNS)))
