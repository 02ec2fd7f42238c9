"""Time, peak memory and page faults as Rust's global allocator."""

from dataclasses import replace
from pathlib import Path

from .comparison import Allocator, Case, Comparison, Options, Role, Sample
from .shell import ROOT, listed, prepare, reported

CRATE = ROOT / "benches/compare"
BINARIES = CRATE / "target/release"
JEMALLOC_TUNING = "background_thread:true,dirty_decay_ms:1000,muzzy_decay_ms:0"

ALLOCATORS = [
    Allocator("system", binary=BINARIES / "system"),
    Allocator("mimalloc", binary=BINARIES / "mimalloc"),
    Allocator("jemalloc", binary=BINARIES / "jemalloc"),
    Allocator(
        "jemalloc-tuned", env={"_RJEM_MALLOC_CONF": JEMALLOC_TUNING}, binary=BINARIES / "jemalloc"
    ),
    Allocator("snmalloc", binary=BINARIES / "snmalloc"),
    Allocator("ndalloc", Role.OURS, binary=BINARIES / "ndalloc"),
]
BARE_LIST = Allocator("bare-list", Role.REFERENCE, binary=BINARIES / "bare-list")
# It would only grow on these: it moves no block between threads, and writes every zero.
BEYOND_BARE_LIST = {"producer-consumer", "short-threads", "64-threads", "zeroed-sparse"}


def build(options: Options, *more: str) -> None:
    # The system's binary lists the workloads.
    wanted = {a.binary.name for a in [*ALLOCATORS, BARE_LIST] if options.wants(a)}
    build_binaries({"system", *more, *wanted})


def build_binaries(binaries: set[str]) -> None:
    features = binaries & {"jemalloc", "mimalloc", "snmalloc"}
    wanted = (f"--bin={binary}" for binary in binaries)
    build_package("ndalloc-compare", f"--features={','.join(features)}", *wanted)


def build_package(package: str, *options: str, target: Path = BINARIES.parent) -> None:
    """One package at a time, or Cargo would give each the features that the others ask for."""
    where = "--manifest-path", CRATE / "Cargo.toml", "--target-dir", target
    prepare("cargo", "build", "--release", *where, "-p", package, *options)


def measure(case: Case, allocator: Allocator) -> Sample:
    return reported(allocator.binary, case.name, env=allocator.env)


def comparisons(options: Options) -> list[Comparison]:
    known = listed(BINARIES / "system")
    cases = [Case(name, group) for group, name in known if group not in ("threads", "memory")]
    suited = [case.name for case in cases if case.name not in BEYOND_BARE_LIST]
    allocators = [*ALLOCATORS, replace(BARE_LIST, only=suited)]
    if options.before:
        allocators.append(Allocator("before", Role.REFERENCE, binary=options.before.resolve()))
    return [Comparison("Rust", cases, allocators, measure)]
