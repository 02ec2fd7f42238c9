"""The patterns on which C and C++ allocators are usually compared, with each one preloaded."""

import sys
from dataclasses import replace

from . import preload
from .comparison import Allocator, Case, Comparison, Options, Role, Sample
from .shell import SCRATCH, compile_program, listed, reported

PROGRAM = SCRATCH / "patterns"
BARE_LIBRARY = SCRATCH / "bare_list"
PEERS = [Allocator("system"), preload.MIMALLOC, preload.JEMALLOC, preload.TCMALLOC]


def build(options: Options) -> None:
    preload.build(list(filter(options.wants, [*PEERS, preload.NDALLOC])))
    compile_program(PROGRAM, "-std=c++17", "-fno-allocation-dce")
    compile_program(BARE_LIBRARY, "-shared", "-fPIC")


def measure(case: Case, allocator: Allocator) -> Sample:
    return reported(PROGRAM, case.name, env=allocator.env)


def comparisons(options: Options) -> list[Comparison]:
    cases = [Case(name, group) for group, name in listed(PROGRAM)]
    allocators = [*PEERS, preload.NDALLOC, *preload.before(options)]
    for allocator in filter(options.wants, allocators):
        preload.check_loaded(allocator, sys.executable)
    # It would grow without end if one thread freed what another allocates.
    own = [case.name for case in cases if case.group == "own"]
    bare_list = replace(preload.preloaded("bare-list", BARE_LIBRARY, Role.REFERENCE), only=own)
    return [Comparison("C and C++ patterns", cases, [*allocators, bare_list], measure)]
