"""Time the named workloads in one process, with ndalloc installed and uninstalled in turn.

From one process to the next, times differ by more than a small gain or loss; turns that last
milliseconds share the machine's moods. It suits only workloads that take no page faults, since the
two sides also share glibc's state.
"""

import sys
from statistics import quantiles
from timeit import timeit

import ndalloc

from .workloads import WORKLOADS

TURNS = 60
SECONDS_A_TURN = 0.002

workloads = {name: make for group in WORKLOADS.values() for name, make in group.items()}
for name in sys.argv[1:]:
    ndalloc.install()
    step = workloads[name]()
    step()
    count = 1 + int(SECONDS_A_TURN / timeit(step, number=1))
    ratios = []
    for _ in range(TURNS):
        times = []
        for switch in ndalloc.uninstall, ndalloc.install:
            switch()
            step()
            times.append(timeit(step, number=count))
        ratios.append(times[0] / times[1])
    low, middle, high = quantiles(ratios)
    print(f"{name}: {middle:.2f}x as fast with ndalloc (quartiles {low:.2f} and {high:.2f})")
