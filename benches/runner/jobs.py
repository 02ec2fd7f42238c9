"""Whole programs in pandas, scikit-learn, xarray, scikit-image, Polars, PyArrow and PyTorch."""

from . import preload
from .comparison import Allocator, Case, Comparison, Options, Role, Sample
from .shell import ROOT, make_environment, prepare, timed

JOBS = ROOT / "benches/jobs"
CASES = [Case(job.stem, "jobs") for job in sorted(JOBS.glob("*.py"))]
OBJECTS = [Case(f"objects/{job.stem}", "objects") for job in sorted(JOBS.glob("objects/*.py"))]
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
    preload.build(list(filter(options.wants, PEERS)))
    build_python()


def build_python(*more: str) -> None:
    prepare("need_debian", "time")
    make_environment(PYTHON, *LIBRARIES, *more)


def measure(case: Case, allocator: Allocator) -> Sample:
    launcher = LAUNCHERS.get(allocator.name, [])
    return timed(PYTHON, *launcher, JOBS / f"{case.name}.py", env=allocator.env)


def comparisons(options: Options) -> list[Comparison]:
    for allocator in filter(options.wants, PEERS):
        preload.check_loaded(allocator, PYTHON)
    return [
        Comparison("Whole jobs", CASES, ALLOCATORS, measure),
        Comparison("Jobs of Python's objects", OBJECTS, ALLOCATORS, measure),
    ]
