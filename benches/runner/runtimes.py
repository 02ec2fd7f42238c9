"""Numba, PyTensor, Awkward Array, PyArrow and Dask, under python and under `ndalloc run`."""

import sys

from .arrays import ONE_THREAD
from .comparison import (
    FAULTS,
    MIB,
    TIME,
    Allocator,
    Case,
    Comparison,
    Figure,
    Options,
    Role,
    Sample,
)
from .shell import ROOT, execute, prepare, reported

SYSTEM = Allocator("system")
RUN = Allocator("ndalloc", Role.OURS)
MALLOC = Allocator("ndalloc-malloc", Role.OURS, only=["pyarrow-query"])
PLUGIN = Allocator("ndalloc-plugin", Role.OURS)

# What comes between `python` and the workload.
LAUNCHERS = {
    SYSTEM.name: [],
    RUN.name: ["-m", "ndalloc", "run"],
    MALLOC.name: ["-m", "ndalloc", "run", "--malloc"],
    PLUGIN.name: [],
}

SPILLED = Figure("spilled", "Spilled to disk, MiB", MIB)
KEPT = Figure("kept", "Growth of unmanaged memory 3 s after the job, MiB", MIB)


def build(options: Options) -> None:
    libraries = "awkward", "distributed", "numba", "pyarrow", "pytensor"
    prepare("need_python", "--compile-bytecode", *libraries)
    prepare("need_python", "--reinstall-package", "ndalloc", ROOT)


def _measure(case: Case, allocator: Allocator) -> Sample:
    launcher = LAUNCHERS[allocator.name]
    return reported(sys.executable, *launcher, "-m", "runtimes", case.name, env=ONE_THREAD)


def _measure_cluster(case: Case, allocator: Allocator) -> Sample:
    plugin = ["--plugin"] if allocator is PLUGIN else []
    launcher = LAUNCHERS[allocator.name]
    return reported(sys.executable, *launcher, "-m", "runtimes.cluster", *plugin, env=ONE_THREAD)


def comparisons(options: Options) -> list[Comparison]:
    listed = map(str.split, execute(sys.executable, "-m", "runtimes").stdout.splitlines())
    cases = [Case(name, group) for group, name in listed]
    return [
        Comparison("1,000 steps", cases, [SYSTEM, RUN, MALLOC], _measure, (TIME, FAULTS)),
        Comparison(
            "Dask", [Case("dask")], [SYSTEM, RUN, PLUGIN], _measure_cluster, (TIME, SPILLED, KEPT)
        ),
    ]
