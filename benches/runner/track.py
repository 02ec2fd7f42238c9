"""What tracking costs in Rust, against a build without it, and what a profile of `malloc` costs."""

import shutil

from . import preload, programs
from .comparison import TIME, Allocator, Case, Comparison, Options, Role, Sample
from .rust import BINARIES, build_package
from .shell import SCRATCH, listed, reported

OUT, IN = BINARIES / "track-out", BINARIES / "track-in"
MODES = [
    Allocator("out", binary=OUT),
    Allocator("unused", Role.OURS, binary=IN),
    Allocator("profile", Role.OURS, {"TOOL": "profile"}, IN),
    Allocator("budget", Role.OURS, {"TOOL": "budget"}, IN),
    Allocator("hook", Role.REFERENCE, {"TOOL": "hook"}, IN),
    Allocator("checked", Role.REFERENCE, {"NDALLOC_CHECK": "1"}, IN),
]
PRELOADED = [
    Allocator("off", env=preload.NDALLOC.env),
    Allocator("on", Role.OURS, {**preload.NDALLOC.env, "NDALLOC_PROFILE": f"{SCRATCH}/heap.pb.gz"}),
]
PROGRAMS = [Case(name, "programs") for name in programs.COMMANDS]
LOOPS = [Case(name, "loops") for name in ("box", "buffer", "request", "empty-request")]


def build(options: Options) -> None:
    if any(map(options.wants_case, PROGRAMS)):
        programs.build(options)
        preload.build([preload.NDALLOC])
    build_rust()


def build_rust() -> None:
    for binary, features in (OUT, ""), (IN, "track"):
        build_package("track", f"--features={features}")
        shutil.copy(BINARIES / "track", binary)


def _measure(case: Case, mode: Allocator) -> Sample:
    return reported(mode.binary, case.name, env=mode.env)


def comparisons(options: Options) -> list[Comparison]:
    real = [Case(name, group) for group, name in listed(OUT) if group == "real"]
    return [
        Comparison("Tracking", real + LOOPS, MODES, _measure, [TIME], repeats=9),
        Comparison("NDALLOC_PROFILE", PROGRAMS, PRELOADED, programs.measure, [TIME], repeats=9),
    ]
