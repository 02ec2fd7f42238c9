"""Instruction counts, which no load can change. It fails if one is over its ceiling."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tiny import COUNTED, COUNTED_CALLS

from . import rust, tiny, track
from .comparison import Allocator, Case, Comparison, Figure, Options, Results, Role, Sample, shared
from .shell import ROOT, BenchError, execute, prepare

# Tests with another compiler choose another folder.
PROGRAMS = ROOT / os.environ.get("CARGO_TARGET_DIR", rust.BINARIES.parent) / "release"
PROBES = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"

# Each ceiling is for allocating and freeing one block on x86-64, the loop included. It leaves room
# for another compiler's choices, and in `zeroed` for another `memset`, but not for a call or lock.
CEILINGS = {"pair": 29, "mixed": 46, "aligned": 29, "batch": 39, "zeroed": 46}
BLOCKS = 100_000
PATHS = [Case(name, "paths") for name in CEILINGS]
HOLES = [Case(name, "holes") for name in ("small-holes", "large-holes")]
FEW, MANY = Allocator("3000"), Allocator("30000")

# In the order in which tests/track/probe.rs makes them. Only Rust has `reallocate_sized`.
CALLS = [
    Case(f"{entry_point}/{call}", "entry-points")
    for entry_point in ("native", "malloc")
    for call in (
        *("allocate", "allocate_zeroed", "free", "free_or", "free_sized"),
        *("reallocate", "reallocate_sized", "usable_size"),
    )
    if entry_point == "native" or call != "reallocate_sized"
]
PROBE_CALLS = 1000
OUT = Allocator("out", binary=PROBES / "probe-out")
UNUSED = Allocator("unused", binary=PROBES / "probe-in")

NUMPY = [Case(name, "numpy") for name in COUNTED]


class Count(NamedTuple):
    instructions: int
    # Conditional ones.
    branches: int


def callgrind(
    option: str, *command: str | Path, env: Mapping[str, str]
) -> tuple[list[Count], list[str]]:
    """The counts of each part that callgrind wrote out, and the lines that the program printed."""
    with tempfile.TemporaryDirectory() as folder:
        tool = "valgrind", "--quiet", "--tool=callgrind", "--branch-sim=yes", *option.split()
        printed = execute(*tool, f"--callgrind-out-file={folder}/part", *command, env=env).stdout
        parts = sorted(Path(folder).glob("part.*"), key=lambda part: int(part.suffix[1:]))
        totals = [
            re.findall(r"(?m)^totals: (.*)", part.read_text())[0]
            for part in (*parts, Path(folder, "part"))
        ]
    # Zeros at the end of a line are left out.
    return [Count(*map(int, f"{line} 0".split()[:2])) for line in totals], printed.splitlines()


def build(options: Options) -> None:
    prepare("need_debian", "valgrind")
    if any(map(options.wants_case, PATHS + HOLES)):
        rust.build_package("instructions", target=PROGRAMS.parent)
    if any(map(options.wants_case, CALLS)):
        _build_probe(OUT.binary, "internal")
        _build_probe(UNUSED.binary, "preloaded")
    if any(map(options.wants_case, track.LOOPS[:2])):
        track.build_rust()
    if any(map(options.wants_case, NUMPY)):
        tiny.build(options)


def _build_probe(probe: Path, features: str) -> None:
    """Only ndalloc itself is optimised, which is all that the probe runs."""
    prepare(
        *("env", "CARGO_INCREMENTAL=0", "cargo", "rustc", "--quiet", "-p", "ndalloc", "--lib"),
        *("--features", features, "--", "-O", "-Cdebuginfo=0", "-Cdebug-assertions=off"),
    )
    prepare(
        *("rustc", "-O", "--edition", "2024", "tests/track/probe.rs", "-o", probe),
        *("--cfg", f'feature="{features}"'),
        *("--extern", f"ndalloc={PROBES / 'libndalloc.rlib'}", "-L", PROBES / "deps"),
    )


def _per_block(case: Case, allocator: Allocator) -> Sample:
    held = [allocator.name] if case in HOLES else []
    command = PROGRAMS / "instructions", case.name, f"{BLOCKS}", *held
    (count,), _ = callgrind(
        "--toggle-collect=*::counted", *command, env={"NDALLOC_IDLE_MS": "never"}
    )
    if count.instructions < BLOCKS:
        raise BenchError(f"{case.name}: callgrind did not find the function to count")
    return {"instructions": count.instructions // BLOCKS}


def _check_paths(results: Results) -> Iterator[str]:
    for name, row in results.items():
        if (count := row["ndalloc"][0]["instructions"]) > CEILINGS[name]:
            yield f"{name} takes {count} instructions, and may take {CEILINGS[name]}"


def _both(
    results: Results, one: Allocator, other: Allocator
) -> Iterator[tuple[str, Sample, Sample]]:
    for name, row in results.items():
        if one.name in row and other.name in row:
            yield name, row[one.name][0], row[other.name][0]


def _check_holes(results: Results) -> Iterator[str]:
    for name, few, many in _both(results, FEW, MANY):
        if many["instructions"] >= 2 * few["instructions"]:
            yield f"{name}: ten times the blocks and holes must cost under twice as much a call"


def _per_call(_case: Case, build: Allocator) -> dict[tuple[str, str], Sample]:
    option = "--toggle-collect=probe::counted --dump-before=getppid"
    (*counts, _at_exit), printed = callgrind(option, build.binary, env={})
    names = [line.lower().replace(" ", "/") for line in printed]
    if names != [case.name for case in CALLS]:
        raise BenchError(f"the probe made other calls than expected: {', '.join(names)}")
    if min(count.instructions for count in counts) <= 5 * PROBE_CALLS:
        raise BenchError("callgrind did not count every call of the probe")
    return {(name, build.name): count._asdict() for name, count in zip(names, counts, strict=True)}


def _check_calls(results: Results) -> Iterator[str]:
    """Unused, tracking costs no branch: only the load of a bound, and the thread's count."""
    for name, out, unused in _both(results, OUT, UNUSED):
        allowed = {"branches": 0, "instructions": 2}
        if name.startswith("malloc/"):
            # It is compared with the native entry point, which takes two more to find its stacks.
            allowed["instructions"] -= 2
        for key, more in allowed.items():
            if unused[key] > out[key] + more * PROBE_CALLS:
                yield f"{name}: tracking may add {more} to the {key} of a call"


def _per_round(case: Case, mode: Allocator) -> Sample:
    """The loop lies between two calls to getrusage."""
    option = "--dump-before=getrusage"
    (_, loop, _), (printed,) = callgrind(option, mode.binary, case.name, env=mode.env)
    return {"instructions": loop.instructions / json.loads(printed)["rounds"]}


@cache
def _in_numpy(*arguments: str) -> dict[str, float]:
    env = tiny.ENVIRONMENT | {"PYTHONHASHSEED": "0"}
    (loop, *counts, _), _ = callgrind(
        "--instr-atstart=no", *tiny.COMMAND, "count", *arguments, env=env
    )
    return {
        name: (count.instructions - loop.instructions) / COUNTED_CALLS
        for name, count in zip(COUNTED, counts, strict=True)
    }


def _per_numpy_call(case: Case, allocator: Allocator) -> Sample:
    install = ["--install"] if allocator.role is Role.OURS else []
    return {"instructions": _in_numpy(*install)[case.name]}


def comparisons(options: Options) -> list[Comparison]:
    ours = Allocator("ndalloc", Role.OURS)
    block = [Figure("instructions", "Instructions to allocate and free a block", 1)]
    call = [Figure(key, f"{key.title()} of a call", PROBE_CALLS, 1) for key in Count._fields]
    python = [Figure("instructions", "Instructions of a call, less Python's loop", 1)]
    held, builds, numpy = [FEW, MANY], [OUT, UNUSED], [Allocator("stock"), ours]
    return [
        Comparison("Fast paths", PATHS, [ours], _per_block, block, 1, check=_check_paths),
        Comparison("Among this many blocks", HOLES, held, _per_block, block, 1, check=_check_holes),
        Comparison("Entry points", CALLS, builds, shared(_per_call), call, 1, check=_check_calls),
        # A hook or checked mode would take minutes.
        Comparison("With tracking", track.LOOPS[:2], track.MODES[:4], _per_round, block, 1),
        Comparison("NumPy's own calls", NUMPY, numpy, _per_numpy_call, python, 1),
    ]
