"""Numba, PyTensor, Awkward Array, PyArrow and Dask, under python and under `ndalloc run`."""

import sys

from .arrays import ONE_THREAD, install_package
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
    shared,
)
from .shell import listed, reported
from .turns import in_turns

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

SMALL = [Case(f"turns/awkward-{step}", "turns") for step in ("index", "num", "sum", "construct")]

SPILLED = Figure("spilled", "Spilled to disk, MiB", MIB)
KEPT = Figure("kept", "Growth of unmanaged memory 3 s after the job, MiB", MIB)


def build(options: Options) -> None:
    libraries = "awkward", "distributed", "numba", "pyarrow", "pytensor"
    install_package("--compile-bytecode", *libraries)


def _in_turns(case: Case) -> Sample:
    name = case.name.removeprefix("turns/")
    return reported(sys.executable, "-m", "runtimes.turns", name, env=ONE_THREAD)


def _measure_cluster(case: Case, allocator: Allocator) -> Sample:
    plugin = ["--plugin"] if allocator is PLUGIN else []
    launcher = LAUNCHERS[allocator.name]
    return reported(sys.executable, *launcher, "-m", "runtimes.cluster", *plugin, env=ONE_THREAD)


def comparisons(options: Options) -> list[Comparison]:
    cases = [Case(name, group) for group, name in listed(sys.executable, "-m", "runtimes")]
    arrow = [case for case in cases if case.group == "pyarrow"]
    arrays = [case for case in cases if case not in arrow]

    @shared
    def steps(case: Case, allocator: Allocator) -> dict[tuple[str, str], Sample]:
        """A group shares a process: loading a library takes longer than its workloads do."""
        names = [c.name for c in cases if c.group == case.group and options.wants_case(c)]
        command = sys.executable, *LAUNCHERS[allocator.name], "-m", "runtimes", *names
        samples = reported(*command, env=ONE_THREAD)
        return {(name, allocator.name): sample for name, sample in samples.items()}

    return [
        Comparison("1,000 steps", arrays, [SYSTEM, RUN], steps, (TIME, FAULTS)),
        Comparison("1,000 steps of PyArrow", arrow, [SYSTEM, MALLOC], steps, (TIME, FAULTS)),
        in_turns("Small steps of Awkward Array", SMALL, SYSTEM.name, RUN.name, _in_turns),
        Comparison(
            "Dask",
            [Case("dask", "cluster")],
            [SYSTEM, RUN, PLUGIN],
            _measure_cluster,
            (TIME, SPILLED, KEPT),
        ),
    ]
