"""The command line."""

import argparse
import json
import sys
from pathlib import Path

from . import arrays, heaps, jobs, memory, musl, programs, runtimes, rust, threads
from .comparison import Options, run
from .shell import BenchError, machine
from .table import render

SUITES = {
    "rust": rust,
    "threads": threads,
    "memory": memory,
    "heaps": heaps,
    "numpy": arrays,
    "malloc": programs,
    "runtimes": runtimes,
    "jobs": jobs,
    "musl": musl,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="benches/run", description="Compare allocators.")
    suites = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        command = suites.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        add = command.add_argument
        add("-w", "--workloads", type=names, help="names or groups, as in 'real,pair*'")
        add("-a", "--allocators", type=names, help="names, as in 'system,ndalloc'")
        add("-r", "--repeats", type=positive, help="runs of each workload on each allocator")
        add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
        step = command.add_mutually_exclusive_group().add_argument
        step("--build-only", action="store_true", help="build and install, but run nothing")
        step("--no-build", action="store_true", help="run what was last built")
        if suite is rust:
            add("--before", type=Path, metavar="FILE", help="also run this older ndalloc binary")
        if suite in (threads, memory):
            add("--before", type=Path, metavar="FILE", help="also preload this older ndalloc")
        if suite is memory:
            add("--long", action="store_true", help="also measure after 60 s of rest")
    return parser.parse_args(namespace=Options())


def main(options: Options) -> None:
    suite = SUITES[options.suite]
    if not options.no_build:
        suite.build(options)
    if options.build_only:
        return
    comparisons = options.select(suite.comparisons(options))
    if options.json:
        options.json.touch()  # A bad path should fail now, and not after minutes of work.
    hardware, results = machine(), {}
    print(hardware, flush=True)
    for comparison in comparisons:
        results[comparison.name] = run(comparison)
        print(render(comparison, results[comparison.name]), flush=True)
    if options.json:
        saved = {
            "machine": hardware,
            "groups": {case.name: case.group for each in comparisons for case in each.cases},
            "results": results,
        }
        options.json.write_text(json.dumps(saved) + "\n")


try:
    main(parse_options())
except (BenchError, OSError) as error:
    sys.exit(f"benches/run: {error}")
except KeyboardInterrupt:
    sys.exit(130)
