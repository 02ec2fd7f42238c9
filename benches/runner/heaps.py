"""Time and peak memory of separate heaps, beside the process's heap and mimalloc's heaps."""

from .comparison import PEAK, TIME, Allocator, Case, Comparison, Options, Role, Sample
from .rust import BINARIES, build_binaries
from .shell import listed, reported

BINARY = BINARIES / "heaps"


def build(options: Options) -> None:
    build_binaries({"heaps", "mimalloc"})


def measure(case: Case, allocator: Allocator) -> Sample:
    return reported(BINARY, allocator.name, case.name, env={})


def comparisons(options: Options) -> list[Comparison]:
    cases = [Case(name, group) for group, name in listed(BINARY)]
    blocks = [case for case in cases if case.group == "blocks"]
    heaps = [case for case in cases if case.group == "heaps"]
    rivals = [Allocator("mimalloc-heap"), Allocator("ndalloc-heap", Role.OURS)]
    whole = Allocator("ndalloc", Role.REFERENCE)
    return [
        Comparison("Blocks of one heap", blocks, [whole, *rivals], measure, (TIME, PEAK)),
        Comparison("Making and ending heaps", heaps, rivals, measure, (TIME, PEAK)),
    ]
