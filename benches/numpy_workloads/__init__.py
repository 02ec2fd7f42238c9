"""Work for NumPy's allocator to do.

A workload is a function that makes its input, from a seed, and returns a job. The job does the
work, in a tenth of a second or two, and returns a number that must not depend on the allocator:

    job = WORKLOADS["real"]["pandas-filter"]()
    job()
"""

from collections.abc import Callable

from . import expressions, libraries

WORKLOADS: dict[str, dict[str, Callable[[], Callable[[], float]]]] = {
    "expressions": expressions.ALL,
    "real": libraries.ALL,
}
