"""NumPy on small arrays: single calls, whole programs, and one expression at every size."""

from pathlib import Path

from . import preload
from .arrays import ONE_THREAD
from .comparison import TIME, Allocator, Case, Comparison, Figure, Options, Sample, shared
from .jobs import LAUNCHERS, MALLOC, RUN
from .shell import ROOT, listed, make_environment, reported
from .turns import NANOSECONDS

PYTHON = ROOT / "target/venv-small/bin/python"
# PyTensor holds NumPy's version back, so it has an environment of its own.
PYTENSOR = Case("pytensor-graph", "libraries")
PYTENSOR_PYTHON = ROOT / "target/venv-small-pytensor/bin/python"
ALLOCATORS = [Allocator("system"), preload.MIMALLOC, RUN, MALLOC]

# Each comparison's name, figure and groups.
TABLES: list[tuple[str, Figure, list[str]]] = [
    ("Common calls", NANOSECONDS, ["common"]),
    ("Calls left to NumPy", NANOSECONDS, ["left"]),
    ("Small programs", TIME, ["plain", "libraries"]),
    ("By size", NANOSECONDS, ["sizes"]),
]


def build(options: Options) -> None:
    preload.build(list(filter(options.wants, [preload.MIMALLOC])))
    make_environment(PYTHON, "awkward", "scikit-learn", "scipy")
    if options.wants_case(PYTENSOR):
        make_environment(PYTENSOR_PYTHON, "pytensor")


def _python(case: Case) -> Path:
    return PYTENSOR_PYTHON if case == PYTENSOR else PYTHON


def _take(case: Case, allocator: Allocator) -> dict[tuple[str, str], Sample]:
    """A program runs alone, and a group of calls shares a process."""
    name = case.group if case.group in ("common", "left") else case.name
    command = _python(case), *LAUNCHERS.get(allocator.name, []), "-m", "small", name
    figures = reported(*command, env=ONE_THREAD | {**allocator.env})
    return {(name, allocator.name): sample for name, sample in figures.items()}


def comparisons(options: Options) -> list[Comparison]:
    if options.wants(preload.MIMALLOC):
        preload.check_loaded(preload.MIMALLOC, PYTHON)
    cases = [Case(name, group) for group, name in listed(PYTHON, "-m", "small")]
    return [
        Comparison(
            name,
            [case for case in cases if case.group in groups],
            ALLOCATORS,
            shared(_take),
            [figure],
        )
        for name, figure, groups in TABLES
    ]
