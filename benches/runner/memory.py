"""Memory held at rest and at the peak, and what giving it back costs."""

import re
import sys
from collections.abc import Callable, Sequence

from . import arrays, rust
from .comparison import MIB, Allocator, Case, Comparison, Figure, Options, Role, Sample
from .shell import execute

RESTED = Figure("rested", "Resident above the start after 3 s of rest, MiB", MIB, 1)
LONG_RESTED = Figure("long-rested", "Resident above the start after 60 s of rest, MiB", MIB, 1)
PEAK = Figure("peak", "Peak above the start, as a multiple of the 200 MiB in use", 200 * MIB, 2)
START = [Figure("resident", "Resident, KiB", 1024), Figure("mapped", "Address space, MiB", MIB, 1)]
BURSTS = [
    Figure("peak", "Peak resident memory, MiB", MIB),
    Figure("rested", "Resident after the last rest, MiB", MIB),
]
STALLS = [
    Figure("usual-tail", "Slowest call in 10,000, in the median tenth of a second, µs", 1e-6, 1),
    Figure("worst-tail", "Slowest call in 10,000, in the worst tenth of a second, µs", 1e-6, 1),
    Figure("slowest", "Slowest call of all, µs", 1e-6),
    Figure("rested", "Resident above the start after those 3 s, MiB", MIB),
]

# Programs of their own: in the large one, the linker's layout moves resident memory by 300 KiB.
HELLO = [
    Allocator("system", binary=rust.BINARIES / "hello-system"),
    Allocator("ndalloc", Role.OURS, binary=rust.BINARIES / "hello-ndalloc"),
]
RESTING = ["all-sizes", "sleeping-allocators", "sleeping-freers", "survivors"]
NUMPY_RESTING = Case("numpy-arrays", "rest")
NUMPY_PEAK = Case("numpy-then-bytes", "peak")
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
    if _wants_numpy(options):
        arrays.build_allocators(options)


def _wants_numpy(options: Options) -> bool:
    return options.wants_case(NUMPY_RESTING) or options.wants_case(NUMPY_PEAK)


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
    if _wants_numpy(options):
        arrays.check_loaded(options)
    rested, wait = ([RESTED, LONG_RESTED], ["--long"]) if options.long else ([RESTED], [])
    in_rust = rust.ALLOCATORS, rust.measure
    in_numpy = arrays.ALLOCATORS, arrays.measure
    resting = [Case(name, "rest") for name in RESTING]
    peaks = [Case("five-phases", "peak"), Case("other-allocator", "peak")]
    return [
        *_on_both_page_sizes("At rest", resting, *in_rust, rested, wait),
        *_on_both_page_sizes("NumPy at rest", [NUMPY_RESTING], *in_numpy, rested, wait),
        *_on_both_page_sizes("Peak", peaks, *in_rust, [PEAK]),
        *_on_both_page_sizes("NumPy peak", [NUMPY_PEAK], *in_numpy, [PEAK]),
        Comparison("At the start", [Case("hello-world")], HELLO, _hello, START, repeats=21),
        Comparison("Over time", [Case("bursts")], *in_rust, BURSTS, 1, SIDE_BY_SIDE),
        Comparison("While 1 GiB is returned", [Case("slowest-call")], *in_rust, STALLS),
    ]
