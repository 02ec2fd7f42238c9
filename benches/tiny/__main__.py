"""`python -m tiny NAME` times a pair, Python's call and loop included, and prints that as JSON.

`python -m tiny count [--install]` has callgrind write out a count for an empty loop, and then one
for each counted call.
"""

import json
import sys
from functools import partial
from timeit import Timer

import ndalloc
import numpy as np
import tiny_module
from turns import take_turns

from . import COUNTED, COUNTED_CALLS, PAIRS

TURNS = 51
CALLS = 50_000
NAMES = {"np": np, "ndalloc": ndalloc, **vars(tiny_module)}
NAMES |= {"subarray": np.dtype((float, 2)), "Int8DType": np.dtypes.Int8DType}


def seconds(timer: Timer) -> float:
    return timer.timeit(CALLS) / CALLS


def count() -> None:
    NAMES["ten"] = np.ones(10)
    for statement in "pass", *COUNTED.values():
        timer = Timer(statement, globals=NAMES)
        timer.timeit(COUNTED_CALLS)
        tiny_module.start_counting()
        timer.timeit(COUNTED_CALLS)
        tiny_module.stop_counting(statement)


if "--install" in sys.argv:
    ndalloc.install()
if sys.argv[1] == "count":
    count()
else:
    sides = (partial(seconds, Timer(call, globals=NAMES)) for call in PAIRS[sys.argv[1]])
    print(json.dumps(take_turns(*sides, TURNS)))
