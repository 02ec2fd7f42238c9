"""A `Buffer` against `ndarray` on mimalloc, and what each of its shortcuts gains alone."""

from .comparison import Case, Comparison, Options, Sample
from .rust import BINARIES, build_binaries
from .shell import listed, reported
from .turns import in_turns

BINARY = BINARIES / "buffers"
# By group: the title, the other side, and ours.
GROUPS = {
    "owned": ("Buffer against ArcArray", "ndarray", "ndalloc"),
    "borrowed": ("Buffer against ArrayView", "ndarray", "ndalloc"),
    "shortcuts": ("Buffer's shortcuts", "without", "with"),
}


def build(options: Options) -> None:
    build_binaries({"buffers", "mimalloc"})


def _run(case: Case) -> Sample:
    return reported(BINARY, case.name, env={})


def comparisons(options: Options) -> list[Comparison]:
    cases = [Case(name, group) for group, name in listed(BINARY)]
    return [
        in_turns(title, [case for case in cases if case.group == group], other, ours, _run)
        for group, (title, other, ours) in GROUPS.items()
    ]
