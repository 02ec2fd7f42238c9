"""Whole programs in pandas, scikit-learn, xarray, scikit-image, Polars, PyArrow and PyTorch."""

import time

from . import preload
from .comparison import Allocator, Case, Comparison, Options, Role, Sample
from .shell import ROOT, execute, prepare

JOBS = ROOT / "benches/jobs"
# Apart from the other suites', since Numba holds NumPy's version back there.
PYTHON = ROOT / "target/venv-jobs/bin/python"
LIBRARIES = "pandas", "polars", "pyarrow", "scikit-image", "scikit-learn", "torch", "xarray"

RUN = Allocator("ndalloc", Role.OURS)
MALLOC = Allocator("ndalloc-malloc", Role.OURS)
PEERS = [preload.MIMALLOC, preload.JEMALLOC, preload.TCMALLOC]
ALLOCATORS = [Allocator("system"), *PEERS, RUN, MALLOC]

# What comes between `python` and the job. Its start-up counts as part of the job.
LAUNCHERS = {RUN.name: ["-m", "ndalloc", "run"], MALLOC.name: ["-m", "ndalloc", "run", "--malloc"]}


def build(options: Options) -> None:
    prepare("need_debian", "time")
    preload.build(list(filter(options.wants, PEERS)))
    prepare("need_python", "uv")
    uv = ROOT / "target/venv/bin/uv"
    prepare(uv, "venv", "--quiet", "--allow-existing", "--no-project", PYTHON.parents[1])
    install = uv, "pip", "install", "--quiet", "--python", PYTHON, "--compile-bytecode"
    prepare(*install, *LIBRARIES, "--reinstall-package", "ndalloc", ROOT)


def measure(case: Case, allocator: Allocator) -> Sample:
    # A process inherits its parent's `ru_maxrss`, so a parent as small as `time` has to ask.
    timer = ["time", "--format=%M %R %F", "env", "PYTHONHASHSEED=0"]
    settings = [f"{name}={value}" for name, value in allocator.env.items()]
    launcher = LAUNCHERS.get(allocator.name, [])
    start = time.perf_counter()
    done = execute(*timer, *settings, PYTHON, *launcher, JOBS / f"{case.name}.py")
    elapsed = time.perf_counter() - start
    kib, minor, major = map(int, done.stderr.splitlines()[-1].split())
    return {"time": elapsed, "peak": kib * 1024, "faults": minor + major, "result": done.stdout}


def comparisons(options: Options) -> list[Comparison]:
    for allocator in filter(options.wants, PEERS):
        preload.check_loaded(allocator, PYTHON)
    cases = [Case(job.stem, "jobs") for job in sorted(JOBS.glob("*.py"))]
    return [Comparison("Whole jobs", cases, ALLOCATORS, measure)]
