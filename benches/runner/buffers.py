"""A `Buffer` against `ndarray` on mimalloc, and what each of its shortcuts gains alone."""

from .comparison import Case, Comparison, Options, Sample
from .rust import BINARIES, build_binaries
from .shell import ROOT, execute, prepare, reported
from .turns import in_turns

BINARY = BINARIES / "buffers"
ENV = {"LIBNDALLOC": str(ROOT / "target/release/libndalloc.so")}
# By group: the title, the other side, and ours.
GROUPS = {
    "owned": ("Buffer against ArcArray", "ndarray", "ndalloc"),
    "borrowed": ("Buffer against ArrayView", "ndarray", "ndalloc"),
    "elements": ("Buffer's elements against ndarray's", "ndarray", "ndalloc"),
    "c": ("The C library against ndarray", "ndarray", "ndalloc"),
    "shortcuts": ("Buffer's shortcuts", "without", "with"),
}


def build(options: Options) -> None:
    build_binaries({"buffers", "mimalloc"})
    prepare("cargo", "build", "--release", "-p", "ndalloc-c")


def _run(case: Case) -> Sample:
    return reported(BINARY, case.name, env=ENV)


def comparisons(options: Options) -> list[Comparison]:
    pairs = map(str.split, execute(BINARY, env=ENV).stdout.splitlines())
    cases = [Case(name, group) for group, name in pairs]
    return [
        in_turns(title, [case for case in cases if case.group == group], other, ours, _run)
        for group, (title, other, ours) in GROUPS.items()
    ]
