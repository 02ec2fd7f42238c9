"""What a call costs with 1, 2 and 8 threads at every size, and two real jobs on threads."""

import sys
from dataclasses import replace

from . import arrays, preload, rust
from .comparison import Allocator, Case, Comparison, Figure, Options, Role, Sample, warm_huge_pages
from .shell import ROOT, SCRATCH, compile_program, prepare, reported

PROGRAM = SCRATCH / "threads"
THREADS = (1, 2, 8)
MILLISECONDS = 30

WIDE_BANDS = ["8-1k", "1k-32k", "33k-256k", "256k-1m", "1m-8m"]
BANDS = {
    "replace": ["8-128", "128-4k", "4k-32k", "40000", "33k-256k", "256k-1m", "1m-4m", "4m-8m"],
    "realloc": WIDE_BANDS,
    "calloc": WIDE_BANDS,
    "handoff": WIDE_BANDS,
    "vector": ["33k-256k"],
}
STEPS = [Case(f"{pattern}/{band}", pattern) for pattern in BANDS for band in BANDS[pattern]]
STEP_FIGURES = [
    *(
        Figure(f"ns-{n}", f"CPU time of a step, ns, threads: {n}", 1, 1, True, True)
        for n in THREADS
    ),
    *(Figure(f"cost-{n}", f"A step with {n} threads, over one with 1", 1, 2) for n in THREADS[1:]),
]
RAYON = [Case(f"rayon-ndarray/{count}", "rayon") for count in THREADS]
NUMPY = [Case(f"numpy-threads/{count}", "numpy") for count in THREADS]

PRELOADED = [
    Allocator("system"),
    preload.JEMALLOC,
    preload.TCMALLOC,
    preload.MIMALLOC,
    preload.NDALLOC,
]
GLOBAL_ALLOCATOR = Allocator("ndalloc", Role.OURS, binary=rust.BINARIES / "ndalloc")

# The same interpreter as in tests/matrix.
CONDA = ROOT / "target/matrix/python-3.14t"
FREE_THREADED = SCRATCH / "free-threaded"
PYTHON = FREE_THREADED / "bin/python"


def build(options: Options) -> None:
    preload.build(list(filter(options.wants, PRELOADED)))
    compile_program(PROGRAM)
    if any(map(options.wants_case, RAYON)):
        rust.build_binaries({"system", "ndalloc"})
    if any(map(options.wants_case, NUMPY)):
        _build_python(options)


def _build_python(options: Options) -> None:
    if not (CONDA / "bin").exists():
        create = ("micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge")
        prepare(*create, "--prefix", CONDA, "python-freethreading=3.14")
    if not PYTHON.exists():
        prepare(CONDA / "bin/python", "-m", "venv", "--without-pip", FREE_THREADED)
    install = (sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", PYTHON)
    prepare(*install, "--compile-bytecode", "numpy")
    if options.wants(arrays.INSTALLED):
        # Apart from the build for the usual CPython, or each would undo the other.
        target = f"CARGO_TARGET_DIR={SCRATCH / 'free-threaded-target'}"
        prepare("env", target, *install, "--reinstall-package", "ndalloc", ROOT)


def _measure_steps(case: Case, allocator: Allocator) -> Sample:
    if case.name.endswith(("-4m", "-8m")):  # The smaller bands find their pages while warming up.
        warm_huge_pages()
    command = PROGRAM, *case.name.split("/")
    ns = {
        n: reported(*command, f"{n}", f"{MILLISECONDS}", env=allocator.env)["ns"] for n in THREADS
    }
    return {f"ns-{n}": ns[n] for n in ns} | {f"cost-{n}": ns[n] / ns[1] for n in ns}


def _measure_rayon(case: Case, allocator: Allocator) -> Sample:
    name, threads = case.name.split("/")
    return reported(allocator.binary, name, env={**allocator.env, "RAYON_NUM_THREADS": threads})


def _measure_numpy(case: Case, allocator: Allocator) -> Sample:
    name, threads = case.name.split("/")
    install = ["--install"] if allocator is arrays.INSTALLED else []
    command = PYTHON, "-m", "numpy_workloads", name, "--threads", threads, *install
    return reported(*command, env={**arrays.ONE_THREAD, **allocator.env})


def comparisons(options: Options) -> list[Comparison]:
    preloaded = [*PRELOADED, *preload.before(options)]
    for allocator in filter(options.wants, preloaded):
        preload.check_loaded(allocator, sys.executable)
    in_rust = [replace(allocator, binary=rust.BINARIES / "system") for allocator in preloaded]
    return [
        Comparison("Steps on threads", STEPS, preloaded, _measure_steps, STEP_FIGURES),
        Comparison("Rayon over ndarray", RAYON, [*in_rust, GLOBAL_ALLOCATOR], _measure_rayon),
        Comparison("Free-threaded NumPy", NUMPY, [*preloaded, arrays.INSTALLED], _measure_numpy),
    ]
