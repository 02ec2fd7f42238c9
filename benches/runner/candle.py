"""Time and peak memory of the tensor library candle on each allocator. Its build takes minutes."""

from .comparison import Allocator, Case, Comparison, Options, Role
from .rust import measure
from .shell import ROOT, listed, prepare

CRATE = ROOT / "benches/candle"
BINARIES = CRATE / "target/release"

ALLOCATORS = [
    Allocator("system", binary=BINARIES / "system"),
    Allocator("mimalloc", binary=BINARIES / "mimalloc"),
    Allocator("ndalloc", Role.OURS, binary=BINARIES / "ndalloc"),
]


def build(options: Options) -> None:
    where = "--manifest-path", CRATE / "Cargo.toml", "--target-dir", BINARIES.parent
    prepare("cargo", "build", "--release", *where)


def comparisons(options: Options) -> list[Comparison]:
    cases = [Case(name, group) for group, name in listed(BINARIES / "system")]
    return [Comparison("candle", cases, ALLOCATORS, measure)]
