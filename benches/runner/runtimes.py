"""Numba, PyTensor, Awkward Array, PyArrow and Dask, under python and under `ndalloc run`."""

import sys
from collections import defaultdict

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
MALLOC = Allocator("ndalloc-malloc", Role.OURS)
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


class _Steps:
    """Measures a group of workloads in one process: loading a library takes longer than they do."""

    def __init__(self, cases: list[Case]) -> None:
        self.cases = cases
        self.taken: dict[tuple[str, str], list[Sample]] = defaultdict(list)

    def __call__(self, case: Case, allocator: Allocator) -> Sample:
        if not self.taken[case.name, allocator.name]:
            names = [each.name for each in self.cases if each.group == case.group]
            command = sys.executable, *LAUNCHERS[allocator.name], "-m", "runtimes", *names
            for name, sample in reported(*command, env=ONE_THREAD).items():
                self.taken[name, allocator.name].append(sample)
        return self.taken[case.name, allocator.name].pop()


def _measure_cluster(case: Case, allocator: Allocator) -> Sample:
    plugin = ["--plugin"] if allocator is PLUGIN else []
    launcher = LAUNCHERS[allocator.name]
    return reported(sys.executable, *launcher, "-m", "runtimes.cluster", *plugin, env=ONE_THREAD)


def comparisons(options: Options) -> list[Comparison]:
    listed = map(str.split, execute(sys.executable, "-m", "runtimes").stdout.splitlines())
    cases = [Case(name, group) for group, name in listed]
    arrow = [case for case in cases if case.group == "pyarrow"]
    arrays = [case for case in cases if case not in arrow]
    steps = _Steps(list(filter(options.wants_case, cases)))
    return [
        Comparison("1,000 steps", arrays, [SYSTEM, RUN], steps, (TIME, FAULTS)),
        Comparison("1,000 steps of PyArrow", arrow, [SYSTEM, MALLOC], steps, (TIME, FAULTS)),
        Comparison(
            "Dask",
            [Case("dask", "cluster")],
            [SYSTEM, RUN, PLUGIN],
            _measure_cluster,
            (TIME, SPILLED, KEPT),
        ),
    ]
