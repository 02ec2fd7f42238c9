"""Memory held at rest and at the peak, and what giving it back costs."""

import re
import sys
from collections.abc import Callable, Sequence

from . import arrays, footprint, preload, rust
from .comparison import MIB, Allocator, Case, Comparison, Figure, Options, Role, Sample
from .shell import SCRATCH, compile_program, execute, prepare


def _both(key: str, title: str, unit: float = MIB, decimals: int = 1) -> list[Figure]:
    """A figure as RSS, and as what the kernel holds: see footprint.py."""
    return [
        Figure(key, f"Resident {title}", unit, decimals),
        Figure(f"{key}-held", f"Held by the kernel {title}", unit, decimals),
    ]


RESTED = _both("rested", "above the start after 3 s of rest, MiB")
LONG_RESTED = _both("long-rested", "above the start after 60 s of rest, MiB")
PEAK = _both("peak", "at the peak, above the start, over the 200 MiB in use", 200 * MIB, 2)
PEAK_AND_RESTED = [*_both("peak", "at the peak, above the start, MiB"), *RESTED]
ROUND = [
    Figure("time", "CPU time of a round, µs", 1e-6, 1, ratios=True, speed=True),
    Figure("peak", "Peak resident memory, MiB", MIB),
]
FORK = [
    Figure("time", "CPU time of the fork, ms", 1e-3, 1, ratios=True, speed=True),
    *_both("child", "in the child, MiB", MIB, 0),
]
SLOWEST = [
    Figure("slowest", "CPU time of the slowest call, µs", 1e-6),
    Figure("peak", "Peak resident memory, MiB", MIB),
]
START = [Figure("resident", "Resident, KiB", 1024), Figure("mapped", "Address space, MiB", MIB, 1)]
BURSTS = [
    *_both("peak", "at the peak, MiB", MIB, 0),
    *_both("rested", "after the last rest, MiB", MIB, 0),
]
STALLS = [
    Figure("usual-tail", "Slowest call in 10,000, in the median tenth of a second, µs", 1e-6, 1),
    Figure("worst-tail", "Slowest call in 10,000, in the worst tenth of a second, µs", 1e-6, 1),
    Figure("slowest", "Slowest call of all, µs", 1e-6),
    *_both("rested", "above the start after those 3 s, MiB", MIB, 0),
]

# Programs of their own: in the large one, the linker's layout moves resident memory by 300 KiB.
HELLO = [
    Allocator("system", binary=rust.BINARIES / "hello-system"),
    Allocator("ndalloc", Role.OURS, binary=rust.BINARIES / "hello-ndalloc"),
]
RESTING = ["all-sizes", "sleeping-allocators", "sleeping-freers", "survivors"]
NUMPY_RESTING = [Case("numpy-arrays", "rest")]
NUMPY_PEAKS = [Case("numpy-then-bytes", "peak"), Case("numpy-then-polars", "peak")]
NUMPY_BARELY_USED = [Case("numpy-empty", "barely-used")]


def _sparse(name: str) -> list[Case]:
    sizes = "64k", "256k", "1m", "8m", "64m", "1g"
    return [Case(f"{name}{when}/{n}", "sparse") for when in ("", "-after-dense") for n in sizes]


NUMPY_SPARSE = _sparse("zeros")

PROGRAM = SCRATCH / "memory"
SYSTEM = Allocator("system")
PRELOADED = [SYSTEM, *preload.PEERS, preload.NDALLOC]
C_FOOTPRINTS = [
    Case("few-survivors", "rest"),
    *(Case(name, "barely-used") for name in ("receive-buffers", "stacks", "small-buffers")),
    *(Case(name, "cliffs") for name in ("huge-growth", "locked", "sleeping-threads")),
]
C_SPARSE = _sparse("calloc")
C_FORKS = [Case("fork-scattered", "fork"), Case("fork-runs", "fork")]
C_STALLS = [
    Case(f"evict-{what}/{size}", "stalls")
    for what in ("then-grow", "a-little")
    for size in ("1500", "20k", "200k")
]

# A process may keep 1 GiB, so this bounds the memory that the comparison needs.
SIDE_BY_SIDE = 8
# Starts a program with huge pages refused (41 is PR_SET_THP_DISABLE), which outlasts `exec`.
WITHOUT_HUGE_PAGES = (
    *(sys.executable, "-c"),
    "import ctypes, os, sys\n"
    "assert ctypes.CDLL(None).prctl(41, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0\n"
    "os.execv(sys.argv[1], sys.argv[1:])",
)


def build(options: Options) -> None:
    rust.build(options, *(allocator.binary.name for allocator in HELLO))
    if _wants_c(options):
        preload.build(list(filter(options.wants, PRELOADED)))
        compile_program(PROGRAM)
    if _wants_numpy(options):
        arrays.build_allocators(options)
        prepare("need_python", "--compile-bytecode", "polars")


def _wants_c(options: Options) -> bool:
    return any(map(options.wants_case, C_FOOTPRINTS + C_SPARSE + C_FORKS + C_STALLS))


def _wants_numpy(options: Options) -> bool:
    cases = NUMPY_RESTING + NUMPY_PEAKS + NUMPY_BARELY_USED + NUMPY_SPARSE
    return any(map(options.wants_case, cases))


def _in_rust(case: Case, allocator: Allocator, *more: str, launcher: Sequence[str] = ()) -> Sample:
    return footprint.observed(*launcher, allocator.binary, case.name, *more, env=allocator.env)


def _in_numpy(case: Case, allocator: Allocator, *more: str, launcher: Sequence[str] = ()) -> Sample:
    command = *launcher, *arrays.command(case, allocator), *more
    return footprint.observed(*command, env={**arrays.ONE_THREAD, **allocator.env})


def _in_c(case: Case, allocator: Allocator) -> Sample:
    return footprint.observed(PROGRAM, *case.name.split("/"), env=allocator.env)


def _in_container(case: Case, allocator: Allocator) -> Sample:
    """With the cache limit that is the default in a container of 1 GiB."""
    env = {**allocator.env, "NDALLOC_CACHE_LIMIT": "128MiB"}
    return footprint.observed(PROGRAM, *case.name.split("/"), env=env)


def _bursts(case: Case, allocator: Allocator) -> Sample:
    sample = _in_rust(case, allocator)
    return sample | {"peak-held": max(sample["peak"], *(held for *_, held in sample["series"]))}


def _hello(_case: Case, allocator: Allocator) -> Sample:
    kib = dict(re.findall(r"(\w+):\s*(\d+) kB", execute(allocator.binary).stdout))
    return {"resident": int(kib["VmRSS"]) * 1024, "mapped": int(kib["VmSize"]) * 1024}


def _on_both_page_sizes(
    name: str,
    cases: Sequence[Case],
    allocators: Sequence[Allocator],
    measure: Callable[..., Sample],
    figures: Sequence[Figure],
    arguments: Sequence[str] = (),
) -> list[Comparison]:
    def on(pages: str, launcher: Sequence[str]) -> Comparison:
        def sample(case: Case, allocator: Allocator) -> Sample:
            return measure(case, allocator, *arguments, launcher=launcher)

        return Comparison(f"{name}, {pages}", cases, allocators, sample, figures, 1, SIDE_BY_SIDE)

    return [on("small pages", WITHOUT_HUGE_PAGES), on("default pages", ())]


def comparisons(options: Options) -> list[Comparison]:
    footprint.check_readable()
    before = preload.before(options)
    if _wants_c(options) or _wants_numpy(options):
        for allocator in filter(options.wants, PRELOADED + before):
            preload.check_loaded(allocator, sys.executable)
    rested, wait = (RESTED + LONG_RESTED, ["--long"]) if options.long else (RESTED, [])
    in_rust = rust.ALLOCATORS, _in_rust
    in_numpy = arrays.ALLOCATORS + before, _in_numpy
    in_c = PRELOADED + before, _in_c
    # What is timed runs alone, so it has only glibc beside it, to keep the suite short.
    few = [SYSTEM, preload.NDALLOC, *before]
    resting = [Case(name, "rest") for name in RESTING]
    peaks = [Case("five-phases", "peak"), Case("other-allocator", "peak")]
    together = {"repeats": 1, "side_by_side": SIDE_BY_SIDE}
    return [
        *_on_both_page_sizes("At rest", resting, *in_rust, rested, wait),
        *_on_both_page_sizes("NumPy at rest", NUMPY_RESTING, *in_numpy, rested, wait),
        *_on_both_page_sizes("Peak", peaks, *in_rust, PEAK),
        *_on_both_page_sizes("NumPy peak", NUMPY_PEAKS, *in_numpy, PEAK),
        Comparison("C programs", C_FOOTPRINTS, *in_c, PEAK_AND_RESTED, **together),
        Comparison("Empty arrays", NUMPY_BARELY_USED, *in_numpy, PEAK_AND_RESTED, **together),
        Comparison("Sparse calloc", C_SPARSE, few, _in_c, ROUND),
        Comparison("Sparse zeros", NUMPY_SPARSE, [*few, arrays.INSTALLED], _in_numpy, ROUND, 1),
        Comparison("Fork after many frees", C_FORKS, few, _in_c, FORK),
        Comparison("Slowest call in a container", C_STALLS, few, _in_container, SLOWEST),
        Comparison("At the start", [Case("hello-world")], HELLO, _hello, START, repeats=21),
        Comparison("Over time", [Case("bursts")], rust.ALLOCATORS, _bursts, BURSTS, **together),
        Comparison("While 1 GiB is returned", [Case("slowest-call")], *in_rust, STALLS),
    ]
