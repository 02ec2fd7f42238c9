"""Time, peak memory and page faults of NumPy and the libraries built on it."""

import compileall
import re
import sys
import sysconfig
from pathlib import Path

from . import preload
from .comparison import Allocator, Case, Comparison, Options, Role, Sample
from .shell import ROOT, listed, prepare, reported

WORKLOADS = (sys.executable, "-m", "numpy_workloads")
LIBRARIES = "awkward", "pandas", "scikit-learn", "scipy"
# Spinning BLAS threads add noise, and no allocation.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}

INSTALLED = Allocator("ndalloc", Role.OURS)
NEVER_GIVES_BACK = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
ALLOCATORS = [
    Allocator("system"),
    *preload.PEERS,
    Allocator("glibc-keep", Role.REFERENCE, NEVER_GIVES_BACK),
    INSTALLED,
    preload.NDALLOC,
]


def install_package(*more: str) -> None:
    """Install this checkout's Python package, with more arguments for pip."""
    prepare("need_python", "--reinstall-package", "ndalloc", ROOT, *more)


def build_allocators(options: Options) -> None:
    prepare("need_python", "numpy")
    # Compiling it in each run would triple the start-up and add to the peak.
    compileall.compile_dir(
        Path(sysconfig.get_path("platlib"), "numpy"), rx=re.compile("/tests/"), quiet=1
    )
    preload.build(list(filter(options.wants, ALLOCATORS)))
    if options.wants(INSTALLED):
        install_package()


def build(options: Options) -> None:
    build_allocators(options)
    prepare("need_python", "--compile-bytecode", *LIBRARIES)


def command(case: Case, allocator: Allocator) -> list[str]:
    return [*WORKLOADS, case.name, *(["--install"] if allocator is INSTALLED else [])]


def measure(case: Case, allocator: Allocator) -> Sample:
    return reported(*command(case, allocator), env=ONE_THREAD | {**allocator.env})


def check_loaded(options: Options) -> None:
    for allocator in filter(options.wants, ALLOCATORS):
        preload.check_loaded(allocator, sys.executable)


def comparisons(options: Options) -> list[Comparison]:
    check_loaded(options)
    known = listed(*WORKLOADS)
    cases = [Case(name, group) for group, name in known if group not in ("threads", "memory")]
    return [Comparison("NumPy", cases, ALLOCATORS, measure)]
