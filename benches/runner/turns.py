"""Comparisons of two sides that one process times in turns, for differences of a few percent."""

from collections.abc import Callable, Sequence

from .comparison import Allocator, Case, Comparison, Figure, Role, Sample, shared

NANOSECONDS = Figure("time", "Time of a call, ns", 1e-9, 1, ratios=True, speed=True)


def in_turns(
    name: str, cases: Sequence[Case], other: str, ours: str, run: Callable[[Case], Sample]
) -> Comparison:
    """`run` gives the seconds of each side, as "other" and "ours"."""

    def both(case: Case, _allocator: Allocator) -> dict[tuple[str, str], Sample]:
        times = run(case)
        return {
            (case.name, other): {"time": times["other"]},
            (case.name, ours): {"time": times["ours"]},
        }

    sides = Allocator(other), Allocator(ours, Role.OURS)
    return Comparison(name, cases, sides, shared(both), [NANOSECONDS], repeats=1)
