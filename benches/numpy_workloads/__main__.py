"""Run one workload and print its figures as JSON. With no name, list the workloads by group."""

import argparse
import json
import resource
import time
from collections.abc import Callable

import numpy as np

from . import WORKLOADS, memory, threads


def page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def timed(job: Callable[[], float]) -> dict[str, object]:
    faults, start = page_faults(), time.perf_counter()
    result = job()
    elapsed, faults = time.perf_counter() - start, page_faults() - faults
    # Vector code may sum in another order at another alignment, so the last digits can differ.
    digest = f"{result:.8g}"
    return {"time": elapsed, "peak": memory.status("VmHWM"), "faults": faults, "result": digest}


def main() -> None:
    groups = {name: group for group, names in WORKLOADS.items() for name in names}
    groups |= dict.fromkeys(memory.ALL, "memory") | dict.fromkeys(threads.ALL, "threads")
    parser = argparse.ArgumentParser(prog="numpy_workloads", description=__doc__)
    parser.add_argument("name", nargs="?", choices=groups)
    parser.add_argument("--install", action="store_true", help="call ndalloc.install() first")
    parser.add_argument("--long", action="store_true", help="also measure after 60 s of rest")
    parser.add_argument("--threads", type=int, default=2, help="for the group of that name")
    options = parser.parse_args()
    if options.install:
        import ndalloc

        ndalloc.install()
        assert ndalloc.owns(np.empty(1000))
    if options.name is None:
        print("\n".join(f"{group} {name}" for name, group in groups.items()))
    elif options.name in memory.ALL:
        print(json.dumps(memory.ALL[options.name](options.long)))
    elif options.name in threads.ALL:
        print(json.dumps(timed(threads.ALL[options.name](options.threads))))
    else:
        print(json.dumps(timed(WORKLOADS[groups[options.name]][options.name]())))


main()
