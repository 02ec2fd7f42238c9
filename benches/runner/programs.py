"""Time, peak memory and page faults of C and C++ programs, with `malloc` replaced."""

import shutil
import sys
from pathlib import Path

from . import preload
from .comparison import Allocator, Case, Comparison, Options, Sample
from .shell import ROOT, SCRATCH, prepare, timed

JOBS = ROOT / "benches/programs"
INPUT = SCRATCH / "input"

# Debian links Redis with jemalloc, so the C library has to be put first too.
ALLOCATORS = [
    preload.preloaded("system", preload.DEBIAN / "libc.so.6"),
    *preload.PEERS,
    preload.NDALLOC,
]

# Each workload's program, and the command that puts it to work.
COMMANDS: dict[str, tuple[str | Path, list[str | Path]]] = {
    "git": ("git", ["git", "-C", INPUT / "history.git", "log", "--patch", "--stat", "--word-diff"]),
    "g++": ("g++", ["g++", "-std=c++17", "-O1", "-S", "-o", "-", JOBS / "containers.cpp"]),
    "sqlite3": ("sqlite3", ["sqlite3", "-bail", ":memory:", f".read '{JOBS / 'orders.sql'}'"]),
    "redis": (INPUT / "redis-server", ["bash", JOBS / "redis.sh", INPUT]),
    "node": ("node", ["node", JOBS / "messages.js"]),
    "cpython": (sys.executable, [sys.executable, JOBS / "syntax_trees.py"]),
    "perl": ("perl", ["perl", JOBS / "concordance.pl", INPUT / "text.txt"]),
    "jq": ("jq", ["jq", "--from-file", JOBS / "totals.jq", INPUT / "orders.json"]),
}


def build(options: Options) -> None:
    packages = {"node": "nodejs", "redis-cli": "redis-tools"}
    tools = ["git", "g++", "sqlite3", "redis-cli", "node", "perl", "jq", "time"]
    prepare("need_debian", *(packages.get(t, t) for t in tools if not shutil.which(t)))
    preload.build(list(filter(options.wants, ALLOCATORS)))
    prepare("rm", "-rf", INPUT)
    prepare(sys.executable, JOBS / "make_input.py", INPUT)
    # One binary is both. The package that only adds this link also starts a system service.
    prepare(
        "ln", "-s", shutil.which("redis-check-rdb") or "redis-check-rdb", INPUT / "redis-server"
    )


def measure(case: Case, allocator: Allocator) -> Sample:
    return timed(*COMMANDS[case.name][1], env={"PYTHONMALLOC": "malloc", **allocator.env})


def comparisons(options: Options) -> list[Comparison]:
    cases = [Case(name, "programs") for name in COMMANDS]
    for case in filter(options.wants_case, cases):
        for allocator in filter(options.wants, ALLOCATORS):
            preload.check_loaded(allocator, COMMANDS[case.name][0])
    return [Comparison("Preloaded", cases, ALLOCATORS, measure)]
