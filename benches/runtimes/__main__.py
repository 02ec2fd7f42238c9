"""Run the named workloads and print their figures as JSON. With no names, list the workloads."""

import json
import resource
import sys
import time
from statistics import median

from .workloads import WORKLOADS, Step

SECONDS = 0.2
STEPS = 1000


def timed(step: Step) -> dict[str, object]:
    """The time and page faults of `STEPS` typical steps, once it has been compiled and run."""
    result, times = str(step()), []
    step()
    before = resource.getrusage(resource.RUSAGE_SELF)
    end = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end or len(times) < 5:
        step()
        times.append(time.perf_counter() - start)
    after = resource.getrusage(resource.RUSAGE_SELF)
    faults = (after.ru_minflt - before.ru_minflt) / len(times)
    return {"time": STEPS * median(times), "faults": STEPS * faults, "result": result}


groups = {name: group for group, names in WORKLOADS.items() for name in names}
if len(sys.argv) == 1:
    print("\n".join(f"{group} {name}" for name, group in groups.items()))
else:
    print(json.dumps({name: timed(WORKLOADS[groups[name]][name]()) for name in sys.argv[1:]}))
