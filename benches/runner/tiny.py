"""What making and dropping a tiny NumPy array costs, through ndalloc and without it."""

import sys

from tiny import PAIRS

from .arrays import ONE_THREAD, install_package
from .comparison import Case, Comparison, Options, Sample
from .shell import ROOT, SCRATCH, execute, prepare, reported
from .turns import in_turns

MODULE = SCRATCH / "tiny/tiny_module.so"
COMMAND = sys.executable, "-m", "tiny"
ENVIRONMENT = ONE_THREAD | {"PYTHONPATH": f"{ROOT / 'benches'}:{MODULE.parent}"}


def build(options: Options) -> None:
    prepare("need_debian", "valgrind")  # For its header.
    install_package("pybind11")
    MODULE.parent.mkdir(parents=True, exist_ok=True)
    includes = execute(sys.executable, "-m", "pybind11", "--includes").stdout.split()
    ours = execute(sys.executable, "-c", "import ndalloc; print(ndalloc.get_include())").stdout
    prepare(
        *("c++", "-std=c++17", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"),
        *(*includes, "-I", ours.strip(), ROOT / "benches/tiny/tiny_module.cpp", "-o", MODULE),
    )


def _run(case: Case) -> Sample:
    return reported(*COMMAND, case.name, env=ENVIRONMENT)


def comparisons(options: Options) -> list[Comparison]:
    cases = [Case(name, "tiny") for name in PAIRS]
    return [in_turns("Tiny arrays", cases, "stock", "ndalloc", _run)]
