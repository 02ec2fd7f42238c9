"""What `ndalloc run` adds to the start of a Python script."""

import time
from pathlib import Path

from .arrays import ONE_THREAD
from .comparison import Allocator, Case, Comparison, Figure, Options, Role, Sample
from .shell import ROOT, SCRATCH, execute, make_environment

SCRIPTS = {"empty": "", "import-numpy": "import numpy\n"}

# Apart from the tests' environment, where other packages run code at every start of Python.
PYTHON = ROOT / "target/venv-startup/bin/python"
NDALLOC = PYTHON.with_name("ndalloc")
LAUNCHERS: dict[str, list[str | Path]] = {
    "python": [PYTHON],
    "ndalloc": [NDALLOC, "run"],
    "ndalloc-malloc": [NDALLOC, "run", "--malloc"],
    "python-m-ndalloc": [PYTHON, "-m", "ndalloc", "run"],
}
ALLOCATORS = [
    Allocator(name, Role.REFERENCE if name == "python" else Role.OURS) for name in LAUNCHERS
]

START = Figure("time", "From start to exit, ms", 1e-3, 1, ratios=True, speed=True)


def build(options: Options) -> None:
    make_environment(PYTHON, "numpy")


def script(name: str) -> Path:
    return SCRATCH / "startup" / f"{name}.py"


def measure(case: Case, allocator: Allocator) -> Sample:
    start = time.perf_counter()
    execute(*LAUNCHERS[allocator.name], script(case.name), env=ONE_THREAD)
    return {"time": time.perf_counter() - start}


def comparisons(options: Options) -> list[Comparison]:
    for name, source in SCRIPTS.items():
        script(name).parent.mkdir(parents=True, exist_ok=True)
        script(name).write_text(source)
    cases = [Case(name, "startup") for name in SCRIPTS]
    return [Comparison("Start-up", cases, ALLOCATORS, measure, [START], repeats=21)]
