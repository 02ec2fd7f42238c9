"""What a comparison is, and how it is run."""

import argparse
import mmap
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .shell import BenchError

# One process's figures, in seconds, bytes or counts. Its "result" must not depend on the allocator.
Sample = dict[str, Any]
# By workload, then by allocator.
Results = dict[str, dict[str, list[Sample]]]


class Role(Enum):
    OURS = auto()
    PEER = auto()
    # Shown, but never the best peer: nobody could ship it.
    REFERENCE = auto()


@dataclass(frozen=True)
class Allocator:
    name: str
    role: Role = Role.PEER
    env: Mapping[str, str] = field(default_factory=dict)
    # The Rust binary that links it.
    binary: Path = Path()
    # The workloads that it can run, if not all.
    only: Sequence[str] = ()


@dataclass(frozen=True)
class Case:
    name: str
    group: str = ""


@dataclass(frozen=True)
class Figure:
    """One number of a sample. Less is better wherever there are ratios."""

    key: str
    title: str
    unit: float
    decimals: int = 0
    # Whether to add ratios and their geometric means, which suits only figures far from zero.
    ratios: bool = False
    # Whether it is a time, whose ratios are turned over to give speeds.
    speed: bool = False
    # Whether to add geometric means to a figure that is a ratio already.
    means: bool = False


MIB = 2**20
TIME = Figure("time", "Time, ms", 1e-3, ratios=True, speed=True)
PEAK = Figure("peak", "Peak resident memory, MiB", MIB, 1, ratios=True)
FAULTS = Figure("faults", "Page faults", 1)


@dataclass(frozen=True)
class Comparison:
    name: str
    cases: Sequence[Case]
    allocators: Sequence[Allocator]
    measure: Callable[[Case, Allocator], Sample]
    figures: Sequence[Figure] = (TIME, PEAK, FAULTS)
    repeats: int = 3
    # Processes at once. More than one only where nothing is timed.
    side_by_side: int = 1
    # Says what is wrong with the results, if they have to meet a bound.
    check: Callable[[Results], Iterable[str]] = lambda _results: ()


def shared(
    take: Callable[[Case, Allocator], Mapping[tuple[str, str], Sample]],
) -> Callable[[Case, Allocator], Sample]:
    """A `measure` for when one process gives several samples, by workload and allocator."""
    taken: dict[tuple[str, str], list[Sample]] = defaultdict(list)

    def measure(case: Case, allocator: Allocator) -> Sample:
        if not taken[case.name, allocator.name]:
            for key, sample in take(case, allocator).items():
                taken[key].append(sample)
        return taken[case.name, allocator.name].pop()

    return measure


class Options(argparse.Namespace):
    suite: str
    workloads: list[str] | None
    allocators: list[str] | None
    repeats: int | None
    json: Path | None
    build_only: bool
    no_build: bool
    before: Path | None = None
    long: bool = False

    def wants(self, allocator: Allocator) -> bool:
        return _matches(self.allocators, allocator.name)

    def wants_case(self, case: Case) -> bool:
        return _matches(self.workloads, case.name, case.group)

    def select(self, comparisons: Sequence[Comparison]) -> list[Comparison]:
        """Narrow the comparisons to what was asked for."""
        cases = [case for each in comparisons for case in each.cases]
        _check(self.workloads, "workload", [name for c in cases for name in (c.group, c.name)])
        _check(self.allocators, "allocator", [a.name for c in comparisons for a in c.allocators])
        narrowed = (
            replace(
                each,
                cases=list(filter(self.wants_case, each.cases)),
                allocators=list(filter(self.wants, each.allocators)),
                repeats=self.repeats or each.repeats,
            )
            for each in comparisons
        )
        selected = [each for each in narrowed if _runs(each)]
        if not selected:
            raise BenchError("none of these allocators runs any of these workloads")
        return selected


def _matches(patterns: list[str] | None, *names: str) -> bool:
    return not patterns or any(fnmatchcase(name, p) for name in names if name for p in patterns)


def _check(patterns: list[str] | None, kind: str, names: list[str]) -> None:
    for pattern in patterns or ():
        if not _matches([pattern], *names):
            known = ", ".join(dict.fromkeys(filter(None, names)))
            raise BenchError(f"no {kind} matches {pattern!r}; there are: {known}")


def _runs(comparison: Comparison) -> list[tuple[Case, Allocator]]:
    """Rivals run next to each other and take turns to go first, so that drift hits all alike."""
    runs = []
    for case in comparison.cases:
        rivals = [a for a in comparison.allocators if not a.only or case.name in a.only]
        for _ in range(comparison.repeats):
            runs += [(case, allocator) for allocator in rivals]
            rivals = rivals[1:] + rivals[:1]
    return runs


def warm_huge_pages(count: int = 256) -> None:
    """Touch and free the huge pages that the kernel will hand out next.

    A virtual machine gives free memory back to its host within seconds, and the next touch of it
    can cost 50 times as much. That would fall, at random, on the allocators that use huge pages.
    """
    size = 2 * MIB
    with mmap.mmap(-1, count * size, mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):  # The kernel has no huge pages.
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[::size] = bytes(count)


def run(comparison: Comparison) -> Results:
    """Take every sample, and check that all computed the same."""

    def measure(each: tuple[Case, Allocator]) -> Sample:
        if TIME in comparison.figures:
            warm_huge_pages()
        return comparison.measure(*each)

    runs = _runs(comparison)
    results: Results = {}
    pool = ThreadPoolExecutor(comparison.side_by_side)
    try:
        samples = pool.map(measure, runs)
        progress = tqdm(samples, comparison.name, len(runs), False, sys.stderr, disable=None)
        for sample, (case, allocator) in zip(progress, runs, strict=True):
            row = results.setdefault(case.name, {})
            row.setdefault(allocator.name, []).append(sample)
            first, (expected, *_) = next(iter(row.items()))
            if sample.get("result") != expected.get("result"):
                raise BenchError(
                    f"{case.name} computed {expected['result']} on {first}, "
                    f"but {sample['result']} on {allocator.name}"
                )
    finally:
        pool.shutdown(cancel_futures=True)
    return results
